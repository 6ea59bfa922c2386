"""
The JSON of PPDM, QPIC and HOI-A. It has ids and no names, and the ids and box conventions differ
from one data set to the next. Files that we write name the benchmark, or each class, in extra keys.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_d2.data import builtin
from hoi_d2.data.formats.building import Box, Name, Side
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, Vocabulary
from hoi_d2.structures.boxes import FROM_ONE_BASED, FROM_ZERO_BASED

# The pattern of each benchmark's photo names, and the word that stands for it in a file's name.
_BENCHMARKS = {
    "hico": (builtin.HICO_PHOTO, "hico(det)?"),
    "vcoco": (builtin.COCO_PHOTO, "v[-_]?coco"),
    "hoia": (builtin.HOIA_PHOTO, "hoi[-_]?[aw]"),
}
# HOI-A allows any pairing. These are the natural ones, by id: 1 "smoke" goes with 3 "cigarette".
_HOIA_PAIRINGS = {(1, 3), (2, 2), (3, 2), (4, 5), (5, 4), (6, 6), (6, 7), (6, 8), (8, 9), (9, 11)}
_HOIA_PAIRINGS |= {(10, 10), *((7, thing) for thing in range(2, 12))}
_USUAL_SHARE = 0.75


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
    """The id, as a number if possible. Published files have ids as text, some with a newline."""
    try:
        return int(item.category_id)
    except ValueError:
        return item.category_id


@dataclass(frozen=True)
class Dialect:
    """How one data set numbers its classes. Adding `shift` makes its boxes continuous."""

    vocabulary: Vocabulary
    object_ids: Sequence[int]
    verb_ids: Sequence[int]
    shift: np.ndarray | float = 0.0

    def class_of(self, item: Instance | Interaction) -> int:
        """The position in the vocabulary of a box's object class, or of an interaction's action."""
        is_box = isinstance(item, Instance)
        kind, ids = ("object", self.object_ids) if is_box else ("verb", self.verb_ids)
        if category(item) not in ids:
            raise HOIError(f"no {kind} has the category_id {category(item)!r}")
        return ids.index(category(item))


def benchmark_dialect(name: str, training: bool = False) -> Dialect:
    if name == "hico":
        shift = FROM_ZERO_BASED if training else FROM_ONE_BASED
        return Dialect(builtin.hico_vocabulary(), builtin.COCO_CATEGORY_IDS, range(1, 118), shift)
    if name == "vcoco":
        return Dialect(builtin.vcoco_vocabulary(), builtin.COCO_CATEGORY_IDS, range(29))
    return counted_from_one(builtin.hoia_vocabulary())


def counted_from_one(vocabulary: Vocabulary) -> Dialect:
    objects, verbs = len(vocabulary.objects), len(vocabulary.actions)
    return Dialect(vocabulary, range(1, objects + 1), range(1, verbs + 1))


def is_training(path: Path, has_hoi_ids: bool) -> bool:
    """Whether a HICO-DET file follows `trainval_hico.json`, which alone has `hoi_category_id`."""
    name = path.name.lower()
    return name.startswith("trainval_hico") or (has_hoi_ids and not name.startswith("test_hico"))


def find_benchmark(file: DataFile, photos: Collection[Photo], has_hoi_ids: bool) -> str:
    """
    The benchmark whose ids a file uses. Unless the file states it, two of three signs must agree:
    the photos' names, the file's name and the pairings of ids. One is not enough, because users
    put their own ids on public photos, and under the file names that other code asks for.

    Args:
        has_hoi_ids: whether the file has `hoi_category_id`. That counts as "hico" in its name.
    """
    stated = {photo.benchmark for photo in photos}
    for name, (photo_name, word) in _BENCHMARKS.items():
        by_photos = all(photo_name.search(photo.file_name) for photo in photos)
        by_file = bool(re.search(f"(?<![a-z]){word}(?![a-z])", file.path.name.lower()))
        signs = by_photos + (by_file or (has_hoi_ids and name == "hico"))
        shown = stated.isdisjoint(_BENCHMARKS) and signs and signs + _ids_fit(name, photos) >= 2
        if shown or stated == {name}:
            return name
    raise file.error(
        'the file has class ids, and does not show whose they are. Give each box a "name" and each '
        'interaction a "verb". If the ids are those of a benchmark, give each photo '
        '"benchmark": "hico", "vcoco" or "hoia"'
    )


def _ids_fit(name: str, photos: Collection[Photo]) -> bool:
    """Whether most interactions pair a verb with an object as the benchmark does."""
    dialect = benchmark_dialect(name)
    verb_ids, object_ids = dialect.verb_ids, [*dialect.object_ids, NO_OBJECT]
    allowed = {(verb_ids[a], object_ids[thing]) for a, thing in dialect.vocabulary.combinations}
    usual = _HOIA_PAIRINGS if name == "hoia" else allowed
    fits = []
    for photo in photos:
        things = [*map(category, photo.annotations), NO_OBJECT]
        pairs = [(category(item), things[item.object_id]) for item in photo.hoi_annotation]
        fits += [pair in usual for pair in pairs if pair[0] in verb_ids]
    return sum(fits) > _USUAL_SHARE * len(fits)
