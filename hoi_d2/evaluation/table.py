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
    N boxes and T interactions, both in photo order.

    Attributes:
        boxes: (N + 1, 4) continuous. The last is NaN, for `NO_OBJECT` to index.
        classes: (N + 1,) object classes, `UNKNOWN_CLASS`, and `NO_OBJECT` for the last.
        box_photos, unlabelled: (N,) the photo of each box, and whether it lacks labels.
        photos, subjects, objects, actions, scores: (T,) as in `HOIRecord`.
        rows: (T,) the position of each interaction in its record.
    """

    boxes: np.ndarray
    classes: np.ndarray
    box_photos: np.ndarray
    unlabelled: np.ndarray
    photos: np.ndarray
    subjects: np.ndarray
    objects: np.ndarray
    actions: np.ndarray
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
        ids = [(record, *_translation(record.vocabulary, vocabulary)) for record in records]
        table = cls(
            boxes=np.concatenate([*(record.boxes for record in records), [[np.nan] * 4]]),
            classes=np.concatenate([*(new[r.classes] for r, new, _ in ids), [NO_OBJECT]]),
            box_photos=np.repeat(photos, box_counts),
            unlabelled=_column([record.unlabelled for record in records], box_counts, bool),
            photos=np.repeat(photos, counts),
            subjects=np.concatenate([record.subjects for record in records]) + first_box,
            objects=np.where(objects == NO_OBJECT, NO_OBJECT, objects + first_box),
            actions=np.concatenate([new[record.actions] for record, _, new in ids]),
            scores=_column([record.scores for record in records], counts, float),
            rows=np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts),
        )
        return table.select(table.actions >= 0)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def object_classes(self) -> np.ndarray:
        return self.classes[self.objects]

    def select(self, which: np.ndarray) -> Self:
        """Keep the interactions that a mask or an index array names."""
        if which.dtype == bool:
            if which.all():
                return self
            which = np.flatnonzero(which)
        columns = ("photos", "subjects", "objects", "actions", "scores", "rows")
        return replace(self, **{name: getattr(self, name)[which] for name in columns})


def _column(parts: list[np.ndarray | None], counts: np.ndarray, dtype: type) -> np.ndarray:
    pieces = zip(parts, counts.tolist(), strict=True)
    return np.concatenate([np.zeros(n, dtype) if part is None else part for part, n in pieces])


@lru_cache(maxsize=32)
def _translation(old: Vocabulary, new: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    classes, actions = old.ids_in(new)
    return np.where(classes < 0, UNKNOWN_CLASS, classes), actions
