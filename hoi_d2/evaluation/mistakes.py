"""Why each false positive is one."""

from enum import IntEnum

import numpy as np

from hoi_d2.evaluation.matching import (
    MIN_OVERLAP,
    Overlap,
    best_match,
    nearest_person,
    pair_overlap,
    photo_keys,
)
from hoi_d2.evaluation.protocols import Protocol, Verdicts
from hoi_d2.structures import NO_OBJECT, box_iou


class Cause(IntEnum):
    PERSON_BOX = 0
    OBJECT_BOX = 1
    BOTH_BOXES = 2
    PAIRING = 3
    VERB = 4
    DUPLICATE = 5
    MISSED = 6
    NOT_ANNOTATED = 7
    NONE = 8


def _fits(keys: np.ndarray, truth_keys: np.ndarray, overlap: Overlap) -> np.ndarray:
    return best_match(keys, truth_keys, overlap)[1] >= MIN_OVERLAP


def causes(verdicts: Verdicts, protocol: Protocol) -> np.ndarray:
    """The `Cause` of each detection, which is NONE for a hit."""
    found, truth = verdicts.found, verdicts.truth
    same_class = (
        photo_keys(found.photos, verdicts.labels),
        photo_keys(truth.photos, verdicts.truth_labels),
    )
    weight = int(protocol.scores_object_class)
    object_keys = photo_keys(found.photos, weight * found.object_classes)
    pair_keys = photo_keys(truth.photos, weight * truth.object_classes)
    box_keys = photo_keys(truth.box_photos, weight * truth.classes[:-1])

    def subjects(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return box_iou(found.boxes[found.subjects[rows]], truth.boxes[truth.subjects[others]])

    def objects(rows: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return box_iou(found.boxes[found.objects[rows]], truth.boxes[boxes])

    pairs = pair_overlap(found, truth)
    person = (
        nearest_person(found, truth, protocol.vocabulary.person)[1][found.subjects] >= MIN_OVERLAP
    )
    thing = _fits(object_keys, box_keys, objects)
    no_object = found.objects == NO_OBJECT
    person_does_it = _fits(*same_class, subjects)
    # The first that applies is the cause.
    tests = [
        (verdicts.hits, Cause.NONE),
        (_fits(*same_class, pairs), Cause.DUPLICATE),
        (~person & (thing | no_object), Cause.PERSON_BOX),
        (~person, Cause.BOTH_BOXES),
        (person_does_it & thing, Cause.PAIRING),
        (person_does_it, Cause.OBJECT_BOX),
        (no_object | _fits(object_keys, pair_keys, pairs), Cause.VERB),
        (~thing, Cause.OBJECT_BOX),
    ]
    conditions, choices = zip(*tests, strict=True)
    return np.select(conditions, choices, default=Cause.PAIRING).astype(np.int8)


def missed(verdicts: Verdicts) -> np.ndarray:
    """The mask of annotated pairs that no detection of their class fits."""
    found, truth = verdicts.found, verdicts.truth
    return ~_fits(
        photo_keys(truth.photos, verdicts.truth_labels),
        photo_keys(found.photos, verdicts.labels),
        pair_overlap(truth, found),
    )
