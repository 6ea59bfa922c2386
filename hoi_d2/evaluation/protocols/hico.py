"""HICO-DET's official protocol, and the Python ports that papers have reported with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.matching import MIN_OVERLAP, first_claims, match_pairs
from hoi_d2.evaluation.precision import OFFICIAL_RECALLS, UPT_RECALLS
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.table import UNKNOWN_CLASS, Table, photo_keys
from hoi_d2.structures import NO_OBJECT, box_iou
from hoi_d2.structures.boxes import FROM_ONE_BASED


@dataclass(frozen=True)
class Rules:
    """
    Attributes:
        max_per_photo: how many of a photo's best detections are kept.
        skips_empty_photos: detections on photos without a pair are not false positives.
        assumes_one_based_boxes: the port reads continuous float32 boxes as 1-based inclusive
            ones, which makes them a pixel larger at the left and the top.
        ignores_slivers: boxes that share a strip at most one pixel thick do not overlap.
        iou_dtype: the type in which IoU is computed.
        recalls, absent_is_zero: as in `Task`.
    """

    max_per_photo: int | None = None
    skips_empty_photos: bool = False
    assumes_one_based_boxes: bool = False
    ignores_slivers: bool = False
    min_overlap: float = MIN_OVERLAP
    iou_dtype: type = np.float64
    recalls: Sequence[float] = OFFICIAL_RECALLS
    absent_is_zero: bool = True

    def iou(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        values = box_iou(*(boxes.astype(self.iou_dtype, copy=False) for boxes in (first, second)))
        if self.ignores_slivers:
            shared = np.minimum(first, second)[:, 2:] - np.maximum(first, second)[:, :2]
            values[(shared <= 1).any(axis=1)] = 0
        return values


_ABOVE_HALF = np.nextafter(MIN_OVERLAP, 1)  # An overlap of exactly 0.5 is no match.
_PPDM = Rules(skips_empty_photos=True, ignores_slivers=True, absent_is_zero=False)
VARIANTS = {
    "official": Rules(),
    "qpic": replace(_PPDM, max_per_photo=100, assumes_one_based_boxes=True),
    "ppdm": _PPDM,
    "upt": Rules(
        skips_empty_photos=True, min_overlap=_ABOVE_HALF, iou_dtype=np.float32, recalls=UPT_RECALLS
    ),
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
        task = Task("Default", "hico", names, groups, self.rules.recalls, self.rules.absent_is_zero)
        self.tasks = {"default": task}
        if variant == "official":
            known = replace(task, title="Known-Object", section="hico_known_object")
            self.tasks["known_object"] = known

    def classes_of(self, table: Table) -> np.ndarray:
        """(T,) the HICO-DET class of each action and its object, or -1 where there is none."""
        things = table.object_classes
        labels = self.vocabulary.combination_ids[table.labels, np.maximum(things, NO_OBJECT)]
        return np.where(things == UNKNOWN_CLASS, -1, labels)

    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        truth = replace(truth, labels=self.classes_of(truth))
        found = self._detections_that_count(truth, found)
        matches = match_pairs(found, truth, self.rules.iou, self.rules.min_overlap)
        hits = first_claims(found.scores, *matches)
        verdicts = {"default": Verdicts(found, hits, truth)}
        if "known_object" in self.tasks:
            known = self._object_is_known(truth, found)
            verdicts["known_object"] = Verdicts(found.select(known), hits[known], truth)
        return verdicts

    def _detections_that_count(self, truth: Table, found: Table) -> Table:
        labels = self.classes_of(found)
        self._note_invalid(found, (labels < 0) & (found.object_classes != UNKNOWN_CLASS))
        found = found.relabel(labels)
        if self.rules.max_per_photo:
            order = np.lexsort((-found.scores, found.photos))
            place = np.arange(len(found)) - np.searchsorted(found.photos, found.photos)
            found = found.select(np.sort(order[place < self.rules.max_per_photo]))
        if self.rules.skips_empty_photos:
            found = found.select(np.isin(found.photos, truth.photos))
        if self.rules.assumes_one_based_boxes:
            found = replace(found, boxes=found.boxes.astype(np.float32) + FROM_ONE_BASED)
        return found

    def _note_invalid(self, found: Table, invalid: np.ndarray) -> None:
        if invalid.any():
            row = invalid.argmax()
            thing = (*self.vocabulary.objects, "no object")[found.object_classes[row]]
            self.alignment.notes.setdefault(
                "invalid",
                f"{self.alignment.place(found.photos[row], found.rows[row])}: "
                f"{self.vocabulary.actions[found.labels[row]]} with {thing} is not one of the "
                f"{len(self.vocabulary.combinations)} classes. Such predictions are not scored.",
            )

    def _object_is_known(self, truth: Table, found: Table) -> np.ndarray:
        """(T,) whether each detection's photo is labelled with its object, visible or not."""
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
