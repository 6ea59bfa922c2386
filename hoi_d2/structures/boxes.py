"""Continuous (x1, y1, x2, y2) boxes held in numpy arrays."""

import numpy as np

from hoi_d2.errors import HOIError

# What to add to an inclusive box to make it continuous.
FROM_ONE_BASED = np.array([-1.0, -1.0, 0.0, 0.0])
FROM_ZERO_BASED = np.array([0.0, 0.0, 1.0, 1.0])


def check_corners(boxes: np.ndarray) -> None:
    """Refuse (N, 4) boxes that seem to be in another convention."""
    if len(rows := np.flatnonzero((boxes[:, 2:] < boxes[:, :2]).any(axis=1))):
        raise HOIError(
            f"box {rows[0]} is {boxes[rows[0]].tolist()}, which ends before it starts. "
            "Boxes are x1, y1, x2, y2, not x, y, width, height"
        )


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """IoU of two (..., 4) arrays, which broadcast. Empty and NaN boxes overlap nothing."""
    x1, y1, x2, y2 = (first[..., side] for side in range(4))
    u1, v1, u2, v2 = (second[..., side] for side in range(4))
    width = np.minimum(x2, u2) - np.maximum(x1, u1)
    height = np.minimum(y2, v2) - np.maximum(y1, v1)
    shared = width * height
    union = (x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=(width > 0) & (height > 0))


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) IoU table of (N, 4) and (M, 4) boxes."""
    return box_iou(first[:, None], second[None])


def nesting(first: np.ndarray, second: np.ndarray, share: float = 0.7) -> np.ndarray:
    """(N, M) True where this share of the smaller of two boxes lies within the other."""
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)]
    overlaps = pairwise_iou(first, second)
    shared = overlaps * np.add.outer(*areas) / (1 + overlaps)
    return (shared > 0) & (shared >= share * np.minimum.outer(*areas))
