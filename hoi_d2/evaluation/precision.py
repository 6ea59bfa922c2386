"""Ranking, precision and average precision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# The official code computes its recalls as these products, so its 0.3, 0.6 and 0.7 are slightly
# above those numbers. UPT's port has 0.6 and 0.7 exact.
OFFICIAL_RECALLS = tuple(step * 0.1 for step in range(11))
UPT_RECALLS = (*OFFICIAL_RECALLS[:6], 0.6, 0.7, *OFFICIAL_RECALLS[8:])


def rank(scores: np.ndarray) -> np.ndarray:
    """Rows by descending score. Equal scores keep their order."""
    # Numpy's stable sort is several times slower than these two unstable ones. The second puts
    # equal scores back in row order, by sorting (number of the distinct score, row) as one integer.
    order = np.argsort(-scores)
    ties = np.cumsum(np.diff(scores[order], prepend=np.inf) != 0)
    return np.sort(ties << 32 | order) & 0xFFFFFFFF


def rank_by_class(labels: np.ndarray, scores: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """For each class in turn, its rows from the best score down."""
    grouped = np.argsort(labels.astype(np.min_scalar_type(classes), copy=False), kind="stable")
    counts = np.bincount(labels, minlength=classes).tolist()
    for end, count in zip(np.cumsum(counts).tolist(), counts, strict=True):
        rows = grouped[end - count : end]
        yield rows[rank(scores[rows])]


@dataclass(frozen=True, eq=False)
class Curve:
    """
    One class's precision-recall curve. Only the hits are kept, since precision peaks at them.

    Attributes:
        hits: (H,) true positives so far, at each hit.
        ranks: (H,) detections so far, at each hit.
        positives: the number of annotated pairs.
    """

    hits: np.ndarray
    ranks: np.ndarray
    positives: int

    @classmethod
    def of(cls, ranked_hits: np.ndarray, positives: int) -> "Curve":
        ranks = np.flatnonzero(ranked_hits) + 1
        return cls(np.arange(1, len(ranks) + 1), ranks, positives)

    @property
    def recall(self) -> float:
        return float(self.hits[-1] / self.positives) if len(self.hits) else 0.0

    @property
    def envelope(self) -> np.ndarray:
        """(H,) at each hit, the best precision at that recall or beyond."""
        return np.maximum.accumulate((self.hits / self.ranks)[::-1])[::-1]

    def weights(self, recalls: Sequence[float] | None) -> np.ndarray:
        """(H,) each hit's share in the AP: at the given recalls, or over the whole area."""
        if not len(self.hits):
            return np.zeros(0)
        if recalls is None:
            return np.diff(self.hits, prepend=0) / self.positives
        first_to_reach = np.searchsorted(self.hits / self.positives, recalls)
        return np.bincount(first_to_reach, minlength=len(self.hits) + 1)[:-1] / len(recalls)

    def average_precision(self, recalls: Sequence[float] | None = None) -> float:
        return float((self.weights(recalls) * self.envelope).sum())
