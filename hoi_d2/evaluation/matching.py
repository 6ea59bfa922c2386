"""Matching detections to ground truth, for all photos and classes at once."""

from collections.abc import Callable, Iterator

import numpy as np

from hoi_d2.evaluation.table import Table
from hoi_d2.structures import NO_OBJECT, box_iou

MIN_OVERLAP = 0.5
_BLOCK = 1 << 18

IoU = Callable[[np.ndarray, np.ndarray], np.ndarray]
Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes equally long arrays of detection rows and truth rows, and gives the overlap of each."""


def candidates(keys: np.ndarray, truth_keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """
    Yield every (detection row, truth row) with equal keys, in ascending order. They come in blocks
    to limit memory, and one detection's candidates are never split between blocks.
    """
    order = np.argsort(truth_keys, kind="stable")
    groups, starts, sizes = np.unique(truth_keys[order], return_index=True, return_counts=True)
    rows = np.flatnonzero(np.isin(keys, groups))
    group = np.searchsorted(groups, keys[rows])
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes[group]) // _BLOCK)) + 1
    for block_rows, block in zip(np.split(rows, cuts), np.split(group, cuts), strict=True):
        if len(block):
            counts = sizes[block]
            offsets = np.repeat(starts[block] - np.cumsum(counts) + counts, counts)
            yield np.repeat(block_rows, counts), order[offsets + np.arange(len(offsets))]


def best_match(
    keys: np.ndarray, truth_keys: np.ndarray, overlap: Overlap
) -> tuple[np.ndarray, np.ndarray]:
    """
    For each detection, the truth row with its key that it overlaps most, and that overlap. Ties
    go to the earliest row, even at an overlap of 0. If no row has the key, the result is -1 and 0.
    """
    targets, best = np.full(len(keys), -1), np.zeros(len(keys))
    for rows, truth_rows in candidates(keys, truth_keys):
        values = overlap(rows, truth_rows)
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        best[rows[starts]] = np.maximum.reduceat(values, starts)
        winners = np.where(values == best[rows], truth_rows, len(truth_keys))
        targets[rows[starts]] = np.minimum.reduceat(winners, starts)
    return targets, best


def first_claims(scores: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """
    The mask of true positives, given that detection `rows[i]` fits the truth `targets[i]`.
    Each truth goes to its best-scoring detection, or to the earliest of equals.
    """
    order = np.lexsort((-scores[rows], targets))
    hits = np.zeros(len(scores), dtype=bool)
    hits[rows[order[np.diff(targets[order], prepend=-1) != 0]]] = True
    return hits


def best_of_each(table: Table, groups: np.ndarray) -> Table:
    """Keep the best-scoring interaction of each group. `groups` is (T,) and not negative."""
    return table.select(first_claims(table.scores, np.arange(len(table)), groups))


def pair_overlap(found: Table, truth: Table, iou: IoU = box_iou) -> Overlap:
    """The smaller of the person and the object IoU. Two absent objects agree fully."""

    def overlap(rows: np.ndarray, truth_rows: np.ndarray) -> np.ndarray:
        people = iou(found.boxes[found.subjects[rows]], truth.boxes[truth.subjects[truth_rows]])
        ours, theirs = found.objects[rows], truth.objects[truth_rows]
        things = iou(found.boxes[ours], truth.boxes[theirs])
        return np.minimum(people, np.where((ours == NO_OBJECT) & (theirs == NO_OBJECT), 1, things))

    return overlap


def match_pairs(
    found: Table, truth: Table, iou: IoU = box_iou, min_overlap: float = MIN_OVERLAP
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `found` that fit a pair with their label, and the truth row each fits best."""
    targets, overlaps = best_match(found.keys, truth.keys, pair_overlap(found, truth, iou))
    rows = np.flatnonzero(overlaps >= min_overlap)
    return rows, targets[rows]


def nearest_box(
    found: Table, boxes: np.ndarray, truth: Table, allowed: np.ndarray, iou: IoU = box_iou
) -> tuple[np.ndarray, np.ndarray]:
    """
    For each box of `found`, the annotated box of its photo that it overlaps most, and that overlap.

    Args:
        boxes: the box rows of `found` to look up. All other rows get -1 and 0.
        allowed: a mask of the boxes of `truth` to choose from.
    """
    photos = np.full(len(found.boxes), -1)
    photos[boxes] = found.box_photos[boxes]
    choices = np.flatnonzero(allowed)
    targets, overlaps = best_match(
        photos,
        truth.box_photos[choices],
        lambda rows, others: iou(found.boxes[rows], truth.boxes[choices[others]]),
    )
    return np.append(choices, -1)[targets], overlaps
