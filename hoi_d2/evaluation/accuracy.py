"""The verb accuracy of a model that is given the annotated boxes."""

from collections.abc import Iterable

import numpy as np

from hoi_d2.evaluation.matching import (
    MIN_OVERLAP,
    best_match,
    first_claims,
    pair_overlap,
    photo_keys,
)
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import NO_OBJECT


def top_verb_accuracy(chunks: Iterable[tuple[Table, Table]]) -> float:
    """
    The share of annotated pairs whose best-scoring verb is among their labels, in points.

    HICO-DET draws a pair once for each verb and the model sees the drawings merged, so those that
    fall on one predicted pair count as one. A pair that the model gave no verb counts as wrong.
    """
    right = total = 0
    for truth, found in chunks:
        truth = truth.select(truth.objects != NO_OBJECT)
        top = found.select(first_claims(found.scores, np.arange(len(found)), _pair_ids(found)))
        targets, overlaps = best_match(
            photo_keys(truth.photos, truth.object_classes),
            photo_keys(top.photos, top.object_classes),
            pair_overlap(truth, top),
        )
        matched = overlaps >= MIN_OVERLAP
        targets = targets[matched]
        right += len(np.unique(targets[top.actions[targets] == truth.actions[matched]]))
        total += len(np.unique(targets)) + len(np.unique(_pair_ids(truth)[~matched]))
    return 100 * right / max(total, 1)


def _pair_ids(table: Table) -> np.ndarray:
    return table.subjects * len(table.boxes) + table.objects + 1
