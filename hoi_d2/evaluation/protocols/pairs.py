"""The protocols with one class for each action: pair mAP, and HOI-A's."""

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import vcoco_tasks, vcoco_vocabulary
from hoi_d2.evaluation.matching import (
    MIN_OVERLAP,
    best_match,
    candidates,
    first_claims,
    nearest_person,
    pair_overlap,
    photo_keys,
)
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import NO_OBJECT


class PairProtocol(Protocol):
    """HICO-DET's matching for each action, whatever the object's class, with all-point AP."""

    title = "Pair mAP"
    section = "pairs"

    def __init__(self, annotations: Annotations) -> None:
        super().__init__(annotations)
        names = [str(action) for action in self.vocabulary.actions]
        task = Task("All actions", self.section, names, {"map": np.arange(len(names))})
        self.tasks = {"default": task}
        if names and (self.vocabulary.ids_in(vcoco_vocabulary())[1] >= 0).all():
            self.title = "V-COCO pair mAP (not the official role AP)"
            self.excused = vcoco_tasks()
        self._can_lack_object = np.zeros(len(names), dtype=bool)
        for record in annotations.records:
            self._can_lack_object[record.actions[record.objects == NO_OBJECT]] = True

    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        # Annotations that never leave out an action's object cannot judge a guess that does.
        found = found.select((found.objects != NO_OBJECT) | self._can_lack_object[found.actions])
        if truth.unlabelled.any():
            people, overlaps = nearest_person(found, truth, self.vocabulary.person)
            unjudged = (overlaps >= MIN_OVERLAP) & truth.unlabelled[people]
            found = found.select(~unjudged[found.subjects])
        keys = photo_keys(found.photos, found.actions), photo_keys(truth.photos, truth.actions)
        hits = first_claims(found.scores, *self._fits(truth, found, *keys))
        return {"default": Verdicts(found, found.actions, hits, truth, truth.actions)}

    def _fits(
        self, truth: Table, found: Table, keys: np.ndarray, truth_keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        targets, overlaps = best_match(keys, truth_keys, pair_overlap(found, truth))
        rows = np.flatnonzero(overlaps >= MIN_OVERLAP)
        return rows, targets[rows]


class HoiaProtocol(PairProtocol):
    """The object's class counts, and a detection claims every annotated pair that it fits."""

    title = "HOI-A"
    section = "hoia"
    scores_object_class = True

    def _fits(
        self, truth: Table, found: Table, keys: np.ndarray, truth_keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        overlap = pair_overlap(found, truth)
        classes, truth_classes = found.object_classes, truth.object_classes
        fitting = [np.zeros((2, 0), dtype=np.int64)]
        for rows, targets in candidates(keys, truth_keys):
            fits = (overlap(rows, targets) >= MIN_OVERLAP) & (
                classes[rows] == truth_classes[targets]
            )
            fitting.append(np.stack([rows[fits], targets[fits]]))
        rows, targets = np.concatenate(fitting, axis=1)
        return rows, targets
