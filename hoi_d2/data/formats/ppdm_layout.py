"""
The JSON of PPDM, QPIC and HOI-A. It has ids and no names, and the ids and box conventions differ
from one data set to the next. Files that we write for other data carry the names as extra keys.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_d2.data.builtin import COCO_CATEGORY_IDS, hico_vocabulary, vcoco_vocabulary
from hoi_d2.data.formats.building import Box, Name, Side, lookup
from hoi_d2.errors import HOIError
from hoi_d2.structures import Vocabulary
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

    @property
    def header(self) -> dict[str, Any]:
        return {"file_name": self.file_name, "width": self.width, "height": self.height}


@dataclass(frozen=True)
class Dialect:
    """How one data set numbers its classes. `shift` makes its boxes continuous."""

    vocabulary: Vocabulary
    object_ids: tuple[int, ...]
    first_verb: int = 1
    shift: np.ndarray = field(default_factory=lambda: np.zeros(4))

    def object_class(self, box: Instance) -> int:
        if (number := _number(box.category_id)) not in self.object_ids:
            raise HOIError(f"no object has the category_id {number}")
        return self.object_ids.index(number)

    def action(self, item: Interaction) -> int:
        actions = range(len(self.vocabulary.actions))
        return lookup(actions, _number(item.category_id), "the verb", self.first_verb)


def _number(value: int | str) -> int:
    try:
        return int(value)
    except ValueError:
        raise HOIError(f"the category_id {value!r} is not a number") from None


def hico_dialect(training: bool) -> Dialect:
    shift = FROM_ZERO_BASED if training else FROM_ONE_BASED
    return Dialect(hico_vocabulary(), COCO_CATEGORY_IDS, shift=shift)


def is_training(path: Path, numbered: bool) -> bool:
    """Whether a HICO-DET file follows `trainval_hico.json`, which alone has `hoi_category_id`."""
    name = path.name.lower()
    return name.startswith("trainval_hico") or (numbered and not name.startswith("test_hico"))


def vcoco_dialect() -> Dialect:
    return Dialect(vcoco_vocabulary(), COCO_CATEGORY_IDS, first_verb=0)


def counted_from_one(vocabulary: Vocabulary) -> Dialect:
    return Dialect(vocabulary, tuple(range(1, len(vocabulary.objects) + 1)))
