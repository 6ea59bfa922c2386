"""Making scores behave like probabilities."""

import numpy as np
import torch
from scipy import optimize, special

from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.evaluation import Evaluation
from hoi_d2.inference.model_folder import save_weights
from hoi_d2.inference.weights import load_weights
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE

# Holds the fit near "no change" when a validation set is tiny or perfectly separated.
PRIOR_WEIGHT = 1.0


def judged_detections(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (N,) class, score and hit of each detection that counts in the main task."""
    protocol, columns = evaluation.protocol, []
    for chunk in evaluation.alignment.chunks(protocol.vocabulary):
        found, hits, _ = next(iter(protocol.judge(*chunk).values()))
        columns.append((found.labels, found.scores, hits))
    labels, scores, hits = map(np.concatenate, zip(*columns, strict=True))
    return labels, scores, hits


def fit_calibration(evaluation: Evaluation) -> tuple[float, float]:
    """Platt scaling: the slope and offset on a score's logit that best predict a hit."""
    _, scores, hits = judged_detections(evaluation)
    logits = special.logit(scores.clip(1e-6, 1 - 1e-6))

    def loss(parameters: np.ndarray) -> float:
        calibrated = parameters[0] * logits + parameters[1]
        misfit = np.logaddexp(0, calibrated).sum() - calibrated[hits].sum()
        return misfit + PRIOR_WEIGHT * np.square(parameters - (1, 0)).sum()

    # A positive slope keeps the ranking, and with it every AP.
    slope, offset = optimize.minimize(loss, (1, 0), bounds=[(0.1, 10), (None, None)]).x
    return float(slope), float(offset)


def calibrate(trainer: HOITrainer) -> None:
    """Calibrate the weights that a finished run kept, on its first test set."""
    model, folder = trainer.model, trainer.cfg.OUTPUT_DIR
    test_set = trainer.test_sets[0]
    load_weights(model, f"{folder}/{WEIGHTS_FILE}")
    model.roi_heads.calibration.copy_(torch.tensor([1.0, 0.0]))
    test_set.evaluate(model)
    model.roi_heads.calibration.copy_(torch.tensor(fit_calibration(test_set.evaluator.evaluation)))
    save_weights(folder, model)
    test_set.evaluate(model)
