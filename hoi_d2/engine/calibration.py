"""Making scores behave like probabilities."""

import numpy as np
from scipy import optimize, special

from hoi_d2.evaluation import Evaluation

# Holds the fit near "no change" when a validation set is tiny or perfectly separated.
PRIOR_WEIGHT = 1.0


def fit_calibration(evaluation: Evaluation) -> tuple[float, float]:
    """Platt scaling: the slope and offset on a score's logit that best predict a hit."""
    protocol = evaluation.protocol
    verdicts = [
        next(iter(protocol.judge(truth, found).values()))
        for truth, found in evaluation.alignment.chunks(protocol.vocabulary)
    ]
    scores = np.concatenate([part.found.scores for part in verdicts]).clip(1e-6, 1 - 1e-6)
    logits, hits = special.logit(scores), np.concatenate([part.hits for part in verdicts])

    def loss(parameters: np.ndarray) -> float:
        calibrated = parameters[0] * logits + parameters[1]
        misfit = np.logaddexp(0, calibrated).sum() - calibrated[hits].sum()
        return misfit + PRIOR_WEIGHT * np.square(parameters - (1, 0)).sum()

    # A positive slope keeps the ranking, and with it every AP.
    slope, offset = optimize.minimize(loss, (1, 0), bounds=[(0.1, 10), (None, None)]).x
    return float(slope), float(offset)
