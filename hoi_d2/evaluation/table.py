"""The records of many photos as one set of flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from hoi_d2.structures import NO_OBJECT, HOIRecord, Vocabulary

UNKNOWN_CLASS = -2


@dataclass(frozen=True, eq=False)
class Table:
    """
    N boxes and T interactions, both in photo order. The box columns end with an extra row, so
    that `NO_OBJECT` (-1) can index them: a NaN box in no photo, of the class `NO_OBJECT`.

    Attributes:
        boxes: (N + 1, 4) continuous x1, y1, x2, y2.
        classes: (N + 1,) object classes, or `UNKNOWN_CLASS`.
        box_photos, unlabelled: (N + 1,) the photo of each box, and whether it lacks labels.
        photos, subjects, objects, scores: (T,) as in `HOIRecord`.
        labels: (T,) the actions, until a protocol replaces them with the classes that it scores.
        rows: (T,) the position of each interaction in its record.
    """

    boxes: np.ndarray
    classes: np.ndarray
    box_photos: np.ndarray
    unlabelled: np.ndarray
    photos: np.ndarray
    subjects: np.ndarray
    objects: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, records: Sequence[HOIRecord], vocabulary: Vocabulary, first_photo: int) -> Self:
        """Names are matched to `vocabulary`. Interactions whose action it lacks are left out."""
        photos = np.arange(first_photo, first_photo + len(records))
        box_counts = np.array([len(record.boxes) for record in records])
        counts = np.array([len(record) for record in records])
        first_box = np.repeat(np.cumsum(box_counts) - box_counts, counts)
        objects = np.concatenate([record.objects for record in records])
        ids = [(record, *translation(record.vocabulary, vocabulary)) for record in records]
        unlabelled = _column([record.unlabelled for record in records], box_counts, bool)
        table = cls(
            boxes=np.concatenate([*(record.boxes for record in records), [[np.nan] * 4]]),
            classes=np.concatenate([*(new[r.classes] for r, new, _ in ids), [NO_OBJECT]]),
            box_photos=np.append(np.repeat(photos, box_counts), -1),
            unlabelled=np.append(unlabelled, False),
            photos=np.repeat(photos, counts),
            subjects=np.concatenate([record.subjects for record in records]) + first_box,
            objects=np.where(objects == NO_OBJECT, NO_OBJECT, objects + first_box),
            labels=np.concatenate([new[record.actions] for record, _, new in ids]),
            scores=_column([record.scores for record in records], counts, float),
            rows=np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts),
        )
        return table.select(table.labels >= 0)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def object_classes(self) -> np.ndarray:
        return self.classes[self.objects]

    @property
    def keys(self) -> np.ndarray:
        """(T,) numbers that are equal for interactions with the same photo and label."""
        return photo_keys(self.photos, self.labels)

    def relabel(self, labels: np.ndarray) -> Self:
        """Give the interactions new (T,) labels, and drop those whose new label is negative."""
        return replace(self, labels=labels).select(labels >= 0)

    def select(self, which: np.ndarray) -> Self:
        """Keep the interactions that a mask or an index array names."""
        if which.dtype == bool:
            if which.all():
                return self
            which = np.flatnonzero(which)
        columns = ("photos", "subjects", "objects", "labels", "scores", "rows")
        return replace(self, **{name: getattr(self, name)[which] for name in columns})


def photo_keys(photos: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One number for each (photo, label)."""
    return (photos << 32) + labels


def _column(parts: list[np.ndarray | None], counts: np.ndarray, dtype: type) -> np.ndarray:
    """Join an optional column of several records, with zeros for the records that lack it."""
    pieces = zip(parts, counts.tolist(), strict=True)
    return np.concatenate([np.zeros(n, dtype) if part is None else part for part, n in pieces])


@lru_cache(maxsize=32)
def translation(old: Vocabulary, new: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """`old.ids_in(new)`, cached, with `UNKNOWN_CLASS` for the objects that `new` lacks."""
    classes, actions = old.ids_in(new)
    return np.where(classes < 0, UNKNOWN_CLASS, classes), actions
