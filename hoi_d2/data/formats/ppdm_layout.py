"""
The JSON of PPDM, QPIC and HOI-A. It has ids and no names, and the ids and box conventions differ
from one data set to the next. Files that we write name the benchmark, or each class, in extra keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_d2.data.builtin import (
    COCO_CATEGORY_IDS,
    hico_vocabulary,
    hoia_vocabulary,
    vcoco_vocabulary,
)
from hoi_d2.data.formats.building import Box, Name, Side
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, Vocabulary
from hoi_d2.structures.boxes import FROM_ONE_BASED, FROM_ZERO_BASED


class Instance(msgspec.Struct, omit_defaults=True):
    bbox: Box
    category_id: int | str
    name: Name | None = None


class Interaction(msgspec.Struct, omit_defaults=True):
    subject_id: int
    object_id: int
    category_id: int | str
    hoi_category_id: int | None = None
    verb: Name | None = None
    role: str | None = None


class Photo(msgspec.Struct, omit_defaults=True):
    file_name: Name
    annotations: list[Instance]
    hoi_annotation: list[Interaction]
    width: Side | None = None
    height: Side | None = None
    benchmark: str | None = None

    @property
    def header(self) -> dict[str, Any]:
        return {"file_name": self.file_name, "width": self.width, "height": self.height}


def category(item: Instance | Interaction) -> int | str:
    """The published files write some ids as text, and some of those end in a newline."""
    try:
        return int(item.category_id)
    except ValueError:
        return item.category_id


@dataclass(frozen=True)
class Dialect:
    """How one data set numbers its classes. `shift` makes its boxes continuous."""

    vocabulary: Vocabulary
    object_ids: Sequence[int]
    verb_ids: Sequence[int]
    shift: np.ndarray = field(default_factory=lambda: np.zeros(4))

    def class_of(self, item: Instance | Interaction) -> int:
        """The position in the vocabulary of a box's object class, or of an interaction's action."""
        is_box = isinstance(item, Instance)
        kind, ids = ("object", self.object_ids) if is_box else ("verb", self.verb_ids)
        if category(item) not in ids:
            raise HOIError(f"no {kind} has the category_id {category(item)!r}")
        return ids.index(category(item))

    def pairings(self) -> set[tuple[int, int]]:
        """The (verb id, object id) of each combination in the vocabulary."""
        things = [*self.object_ids, NO_OBJECT]
        return {(self.verb_ids[a], things[thing]) for a, thing in self.vocabulary.combinations}


def benchmark_dialect(name: str, training: bool = False) -> Dialect:
    if name == "hico":
        shift = FROM_ZERO_BASED if training else FROM_ONE_BASED
        return Dialect(hico_vocabulary(), COCO_CATEGORY_IDS, range(1, 118), shift)
    if name == "vcoco":
        return Dialect(vcoco_vocabulary(), COCO_CATEGORY_IDS, range(29))
    return counted_from_one(hoia_vocabulary())


def counted_from_one(vocabulary: Vocabulary) -> Dialect:
    objects, verbs = len(vocabulary.objects), len(vocabulary.actions)
    return Dialect(vocabulary, range(1, objects + 1), range(1, verbs + 1))


def is_training(path: Path, numbered: bool) -> bool:
    """Whether a HICO-DET file follows `trainval_hico.json`, which alone has `hoi_category_id`."""
    name = path.name.lower()
    return name.startswith("trainval_hico") or (numbered and not name.startswith("test_hico"))
