"""HICO-DET's official protocol, and the Python ports that papers have reported with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.matching import (
    MIN_OVERLAP,
    best_match,
    first_claims,
    pair_overlap,
    photo_keys,
)
from hoi_d2.evaluation.precision import OFFICIAL_RECALLS, UPT_RECALLS
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.table import UNKNOWN_CLASS, Table
from hoi_d2.structures import NO_OBJECT, box_iou
from hoi_d2.structures.boxes import FROM_ONE_BASED


@dataclass(frozen=True)
class Rules:
    """
    Attributes:
        most_per_photo: how many of a photo's best detections are kept.
        skips_empty_photos: detections on photos without a pair are not false positives.
        misreads_boxes: continuous float32 boxes are taken for 1-based inclusive ones.
        ignores_slivers: boxes that share a strip at most one pixel thick do not overlap.
        strict: an overlap of exactly 0.5 is no match.
        precision: the type in which IoU is computed.
    """

    most_per_photo: int | None = None
    skips_empty_photos: bool = False
    misreads_boxes: bool = False
    ignores_slivers: bool = False
    strict: bool = False
    precision: type = np.float64
    recalls: Sequence[float] = OFFICIAL_RECALLS
    keeps_absent: bool = True

    def iou(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        values = box_iou(*(boxes.astype(self.precision, copy=False) for boxes in (first, second)))
        if self.ignores_slivers:
            shared = np.minimum(first, second)[:, 2:] - np.maximum(first, second)[:, :2]
            values[(shared <= 1).any(axis=1)] = 0
        return values


_PPDM = Rules(skips_empty_photos=True, ignores_slivers=True, keeps_absent=False)
VARIANTS = {
    "official": Rules(),
    "qpic": replace(_PPDM, most_per_photo=100, misreads_boxes=True),
    "ppdm": _PPDM,
    "upt": Rules(skips_empty_photos=True, strict=True, precision=np.float32, recalls=UPT_RECALLS),
}


class HicoProtocol(Protocol):
    scores_object_class = True

    def __init__(self, annotations: Annotations, variant: str = "official") -> None:
        super().__init__(annotations)
        if variant not in VARIANTS:
            raise HOIError(f"The variant {variant!r} is not one of {', '.join(VARIANTS)}.")
        self.rules = VARIANTS[variant]
        self.title = f"HICO-DET, {variant if variant == 'official' else variant.upper()} rules"

        actions, objects = self.vocabulary.actions, (*self.vocabulary.objects, "")
        names = [
            f"{actions[verb]} {objects[thing]}" for verb, thing in self.vocabulary.combinations
        ]
        everything = np.arange(len(names))
        groups = {"full": everything}
        for name, others, members in (
            ("rare", "non_rare", annotations.rare),
            ("unseen", "seen", annotations.unseen),
        ):
            if len(members):
                groups |= {name: np.unique(members), others: np.setdiff1d(everything, members)}
        task = Task("Default", "hico", names, groups, self.rules.recalls, self.rules.keeps_absent)
        self.tasks = {"default": task}
        if variant == "official":
            known = replace(task, title="Known-Object", section="hico_known_object")
            self.tasks["known_object"] = known

    def classes_of(self, table: Table) -> np.ndarray:
        """The interaction class of each row, or -1."""
        things = table.object_classes
        labels = self.vocabulary.combination_ids[table.actions, np.maximum(things, NO_OBJECT)]
        return np.where(things == UNKNOWN_CLASS, -1, labels)

    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        found = self._scored(truth, found)
        labels, truth_labels = self.classes_of(found), self.classes_of(truth)
        targets, overlaps = best_match(
            photo_keys(found.photos, labels),
            photo_keys(truth.photos, truth_labels),
            pair_overlap(found, truth, self.rules.iou),
        )
        fits = overlaps > MIN_OVERLAP if self.rules.strict else overlaps >= MIN_OVERLAP
        hits = first_claims(found.scores, np.flatnonzero(fits), targets[fits])
        verdicts = {"default": Verdicts(found, labels, hits, truth, truth_labels)}
        if "known_object" in self.tasks:
            known = self._object_is_known(truth, found)
            verdicts["known_object"] = Verdicts(
                found.select(known), labels[known], hits[known], truth, truth_labels
            )
        return verdicts

    def _scored(self, truth: Table, found: Table) -> Table:
        valid = self.classes_of(found) >= 0
        self._note_invalid(found, ~valid & (found.object_classes != UNKNOWN_CLASS))
        found = found.select(valid)
        if self.rules.most_per_photo:
            order = np.lexsort((-found.scores, found.photos))
            place = np.arange(len(found)) - np.searchsorted(found.photos, found.photos)
            found = found.select(np.sort(order[place < self.rules.most_per_photo]))
        if self.rules.skips_empty_photos:
            found = found.select(np.isin(found.photos, truth.photos))
        if self.rules.misreads_boxes:
            found = replace(found, boxes=found.boxes.astype(np.float32) + FROM_ONE_BASED)
        return found

    def _note_invalid(self, found: Table, invalid: np.ndarray) -> None:
        if invalid.any():
            row = invalid.argmax()
            thing = (*self.vocabulary.objects, "no object")[found.object_classes[row]]
            self.alignment.note_once(
                "invalid",
                f"{self.alignment.place(found.photos[row], found.rows[row])}: "
                f"{self.vocabulary.actions[found.actions[row]]} with {thing} is not one of the "
                f"{len(self.vocabulary.combinations)} classes. Such predictions are not scored.",
            )

    def _object_is_known(self, truth: Table, found: Table) -> np.ndarray:
        invisible = self.annotations.invisible_objects
        extras = [
            (photo, thing)
            for photo in np.unique(found.photos).tolist()
            for thing in invisible.get(self.alignment.truth[photo].file_name, ())
        ]
        known = np.append(
            photo_keys(truth.photos, truth.object_classes),
            photo_keys(*np.array(extras, dtype=np.int64).reshape(-1, 2).T),
        )
        return np.isin(photo_keys(found.photos, found.object_classes), known)
