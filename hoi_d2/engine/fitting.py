"""The logistic regression behind the small fitted parts of a model."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor


def regress(
    evidence: Tensor,
    is_true: Tensor,
    shares: Tensor | None = None,
    prior: Sequence[float] | float = 0.0,
    ridge: Sequence[float] | float = 1.0,
) -> Tensor:
    """
    The (F,) weights for (N, F) evidence.

    Args:
        shares: (N,) how much each row counts.
        prior, ridge: the weights that hold without evidence, and how firmly.
    """
    inputs, targets = evidence.double().numpy(), is_true.double().numpy()
    counts = np.ones(len(targets)) if shares is None else shares.double().numpy()
    start = np.broadcast_to(np.array(prior, dtype=np.float64), inputs.shape[1])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = inputs @ weights, np.array(ridge) * (weights - start)
        misfit = counts @ (np.logaddexp(0, logits) - targets * logits)
        slope = (counts * (special.expit(logits) - targets)) @ inputs
        return misfit + pull @ (weights - start) / 2, slope + pull

    return torch.tensor(optimize.minimize(loss, start, jac=True, method="L-BFGS-B").x).float()
