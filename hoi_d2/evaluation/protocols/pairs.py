"""The protocols with one class for each action: pair mAP, and HOI-A's."""

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import vcoco_tasks, vcoco_vocabulary
from hoi_d2.evaluation.matching import (
    MIN_OVERLAP,
    candidates,
    first_claims,
    match_pairs,
    nearest_box,
    pair_overlap,
)
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import NO_OBJECT


class PairProtocol(Protocol):
    """HICO-DET's matching for each action, whatever the object's class, with all-point AP."""

    title = "Pair mAP"
    section = "pairs"
    absent_is_zero = False

    def __init__(self, annotations: Annotations) -> None:
        super().__init__(annotations)
        names = [str(action) for action in self.vocabulary.actions]
        groups = {"map": np.arange(len(names))}
        task = Task("All actions", self.section, names, groups, absent_is_zero=self.absent_is_zero)
        self.tasks = {"default": task}
        if names and (self.vocabulary.ids_in(vcoco_vocabulary())[1] >= 0).all():
            self.title = "V-COCO pair mAP (not the official role AP)"
            self.ignored_actions = vcoco_tasks()
        self._can_lack_object = np.zeros(len(names), dtype=bool)
        for record in annotations.records:
            self._can_lack_object[record.actions[record.objects == NO_OBJECT]] = True

    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        found, rows, targets = self._match(truth, found)
        hits = first_claims(found.scores, rows, targets)
        if truth.unlabelled.any():
            judged = ~self._on_unlabelled(truth, found)
            judged[rows] = True
            found, hits = found.select(judged), hits[judged]
        return {"default": Verdicts(found, hits, truth)}

    def _match(self, truth: Table, found: Table) -> tuple[Table, np.ndarray, np.ndarray]:
        """The detections that count, the rows of those that fit, and the truth rows they fit."""
        # A detection without an object counts only if its action is annotated that way somewhere.
        found = found.select((found.objects != NO_OBJECT) | self._can_lack_object[found.labels])
        return found, *match_pairs(found, truth)

    def _on_unlabelled(self, truth: Table, found: Table) -> np.ndarray:
        """Which detections have an unlabelled person as subject, or an unlabelled object."""
        is_person = truth.classes == self.vocabulary.person
        people, overlaps = nearest_box(found, found.subjects, truth, is_person)
        by_subject = (overlaps >= MIN_OVERLAP) & truth.unlabelled[people]
        things, overlaps = nearest_box(found, found.objects, truth, truth.classes != NO_OBJECT)
        # A person's flag says that their own actions are unlabelled, so it is ignored on objects.
        by_object = (overlaps >= MIN_OVERLAP) & (truth.unlabelled & ~is_person)[things]
        return by_subject[found.subjects] | by_object[found.objects]


class HoiaProtocol(PairProtocol):
    """
    The class of both boxes counts, and a detection claims every annotated pair that it fits.
    One without an object is a false positive. The mean is over all verbs, annotated or not.
    """

    title = "HOI-A"
    section = "hoia"
    absent_is_zero = True
    scores_object_class = True

    def _match(self, truth: Table, found: Table) -> tuple[Table, np.ndarray, np.ndarray]:
        overlap = pair_overlap(found, truth)
        classes, truth_classes = (
            table.classes[np.stack([table.subjects, table.objects], 1)] for table in (found, truth)
        )
        fitting = [np.zeros((2, 0), dtype=np.int64)]
        for rows, targets in candidates(found.keys, truth.keys):
            same_classes = (classes[rows] == truth_classes[targets]).all(axis=1)
            fits = same_classes & (overlap(rows, targets) >= MIN_OVERLAP)
            fitting.append(np.stack([rows[fits], targets[fits]]))
        rows, targets = np.concatenate(fitting, axis=1)
        return found, rows, targets
