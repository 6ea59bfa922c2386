"""
The JSON of PPDM, QPIC and HOI-A. It has ids and no names, and the ids and box conventions differ
from one data set to the next. Files that we write for other data carry the names as extra keys.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import (
    COCO_CATEGORY_IDS,
    COCO_PHOTO,
    HICO_PHOTO,
    hico_vocabulary,
    hoia_vocabulary,
    vcoco_vocabulary,
)
from hoi_d2.data.formats.building import (
    FROM_ONE_BASED,
    FROM_ZERO_BASED,
    Box,
    Name,
    NamedRecords,
    Side,
    lookup,
    pair_table,
)
from hoi_d2.data.formats.hico import hico_annotations
from hoi_d2.data.formats.named import named_annotations, translated
from hoi_d2.data.formats.source import Source, write_json
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.structures import NO_OBJECT, HOIRecord, Vocabulary

logger = logging.getLogger(__name__)


class _Box(msgspec.Struct, omit_defaults=True):
    bbox: Box
    category_id: int | str
    name: Name | None = None


class _Interaction(msgspec.Struct, omit_defaults=True):
    subject_id: int
    object_id: int
    category_id: int | str
    hoi_category_id: int | None = None
    verb: Name | None = None
    role: str | None = None


class _Photo(msgspec.Struct, omit_defaults=True):
    file_name: Name
    annotations: list[_Box]
    hoi_annotation: list[_Interaction]
    width: Side | None = None
    height: Side | None = None

    @property
    def header(self) -> dict[str, Any]:
        return {"file_name": self.file_name, "width": self.width, "height": self.height}


@dataclass(frozen=True)
class _Dialect:
    """How one data set numbers its classes. `shift` makes its boxes continuous."""

    vocabulary: Vocabulary
    object_ids: tuple[int, ...]
    first_verb: int = 1
    shift: np.ndarray = field(default_factory=lambda: np.zeros(4))

    def object_class(self, box: _Box) -> int:
        if (number := _number(box.category_id)) not in self.object_ids:
            raise HOIError(f"no object has the category_id {number}")
        return self.object_ids.index(number)

    def action(self, item: _Interaction) -> int:
        actions = range(len(self.vocabulary.actions))
        return lookup(actions, _number(item.category_id), "the verb", self.first_verb)


def _number(value: int | str) -> int:
    try:
        return int(value)
    except ValueError:
        raise HOIError(f"the category_id {value!r} is not a number") from None


def _hico(training: bool) -> _Dialect:
    shift = FROM_ZERO_BASED if training else FROM_ONE_BASED
    return _Dialect(hico_vocabulary(), COCO_CATEGORY_IDS, shift=shift)


def _is_training(path: Path, numbered: bool) -> bool:
    """Whether a HICO-DET file follows `trainval_hico.json`, which alone has `hoi_category_id`."""
    name = path.name.lower()
    return name.startswith("trainval_hico") or (numbered and not name.startswith("test_hico"))


def _vcoco() -> _Dialect:
    return _Dialect(vcoco_vocabulary(), COCO_CATEGORY_IDS, first_verb=0)


def _counted_from_one(vocabulary: Vocabulary) -> _Dialect:
    return _Dialect(vocabulary, tuple(range(1, len(vocabulary.objects) + 1)))


def read_ppdm(source: Source) -> Annotations:
    photos: list[tuple[str, _Photo]] = [
        (f"{where} ({photo.file_name})", photo)
        for where, photo in source.entries(_Photo, source.outline)
    ]
    for where, photo in photos:
        photo.hoi_annotation = list(_within_range(source, where, photo))
    names = [photo.file_name for _, photo in photos]
    items = [item for _, photo in photos for item in photo.hoi_annotation]
    boxes = [box for _, photo in photos for box in photo.annotations]
    if any(item.verb for item in items) or (not items and all(box.name for box in boxes)):
        return _read_named(source, photos)

    file_name = source.path.name.lower()
    numbered = any(item.hoi_category_id for item in items)
    if numbered or all(map(HICO_PHOTO.search, names)) or "hico" in file_name:
        dialect = _hico(_is_training(source.path, numbered))
        return hico_annotations(_records(source, photos, dialect))
    if all(map(COCO_PHOTO.search, names)) or "vcoco" in file_name:
        return Annotations(_records(source, photos, _vcoco()), vcoco_vocabulary())
    if "hoia" not in file_name.replace("-", "").replace("_", ""):
        logger.warning(
            "%s names no classes, and is read as HOI-A. If it is other data, give each box a "
            '"name" and each interaction a "verb".',
            source.path,
        )
    records = _records(source, photos, _counted_from_one(hoia_vocabulary()))
    return Annotations(records, hoia_vocabulary(), "hoia")


def _within_range(source: Source, where: str, photo: _Photo) -> Iterator[_Interaction]:
    """The published files have a few interactions that point past their boxes."""
    count = len(photo.annotations)
    for position, item in enumerate(photo.hoi_annotation):
        if 0 <= item.subject_id < count and NO_OBJECT <= item.object_id < count:
            yield item
        else:
            source.warn(
                f"{where}: interaction {position} joins the boxes {item.subject_id} and "
                f"{item.object_id} of {count}, and is left out"
            )


def _geometry(photo: _Photo) -> dict[str, Any]:
    return {
        "boxes": [box.bbox for box in photo.annotations],
        "subjects": [item.subject_id for item in photo.hoi_annotation],
        "objects": [item.object_id for item in photo.hoi_annotation],
    }


def _read_named(source: Source, photos: list[tuple[str, _Photo]]) -> Annotations:
    named = NamedRecords(source)
    for where, photo in photos:
        labels = [box.name or "" for box in photo.annotations]
        actions = [(item.verb or "", item.role) for item in photo.hoi_annotation]
        with source.record(where):
            if not all(labels) or not all(verb for verb, _ in actions):
                raise HOIError("this file names its classes, but a `name` or `verb` is missing")
            # What goes wrong later names the photo itself.
            place = where.removesuffix(f" ({photo.file_name})")
            named.add(place, labels, actions, **photo.header, **_geometry(photo))
    return named_annotations(named)


def _records(
    source: Source, photos: list[tuple[str, _Photo]], dialect: _Dialect
) -> list[HOIRecord]:
    records = []
    for where, photo in photos:
        with source.record(where):
            if dialect.vocabulary is hico_vocabulary():
                pairs = _hico_pairs(source, where, photo, dialect)
                table = pair_table(pairs, dialect.vocabulary.person, dialect.shift)
            else:
                table = _geometry(photo) | {
                    "classes": [dialect.object_class(box) for box in photo.annotations],
                    "actions": [dialect.action(item) for item in photo.hoi_annotation],
                }
            records.append(HOIRecord(vocabulary=dialect.vocabulary, **photo.header, **table))
    return records


def _hico_pairs(
    source: Source, where: str, photo: _Photo, dialect: _Dialect
) -> Iterator[tuple[Box, Box, int, int]]:
    vocabulary = dialect.vocabulary
    for item in photo.hoi_annotation:
        person, thing = photo.annotations[item.subject_id], photo.annotations[item.object_id]
        if item.hoi_category_id is None:
            labels = dialect.action(item), dialect.object_class(thing)
        else:
            labels = lookup(vocabulary.combinations, item.hoi_category_id, "hoi_category_id", 1)
        if item.object_id != NO_OBJECT and vocabulary.combination_ids[labels] >= 0:
            yield person.bbox, thing.bbox, *labels
        else:
            verb = vocabulary.actions[labels[0]]
            source.warn(f"{where}: HICO-DET has no class for '{verb}' with this object; left out")


def write_ppdm(path: PathLike, annotations: Annotations) -> None:
    """A benchmark is written with its usual ids and box convention, so other code can read it."""
    records, vocabulary = annotations.records, annotations.vocabulary
    names = [record.file_name for record in records]
    training = with_names = False
    if vocabulary == hico_vocabulary() and all(map(HICO_PHOTO.search, names)):
        training = _is_training(Path(path), numbered=all("train2015" in name for name in names))
        dialect = _hico(training)
    elif all(map(COCO_PHOTO.search, names)) and (
        vcoco := translated(records, vocabulary, vcoco_vocabulary())
    ):
        records, dialect = vcoco, _vcoco()
    else:
        dialect, with_names = _counted_from_one(vocabulary), annotations.protocol != "hoia"
    photos = [_photo(record, dialect, training, with_names) for record in records]
    write_json(path, photos)


def _photo(record: HOIRecord, dialect: _Dialect, numbered: bool, with_names: bool) -> _Photo:
    vocabulary = dialect.vocabulary
    corners = (record.boxes - dialect.shift).tolist()
    boxes = [
        _Box(box, dialect.object_ids[index], vocabulary.objects[index] if with_names else None)
        for box, index in zip(corners, record.classes.tolist(), strict=True)
    ]
    labels = vocabulary.combination_ids[record.actions, record.object_classes]
    rows = np.stack([record.subjects, record.objects, record.actions, labels], axis=1)
    items = []
    for subject, thing, action, label in rows.tolist():
        item = _Interaction(subject, thing, action + dialect.first_verb)
        if numbered:
            item.hoi_category_id = label + 1
        if with_names:
            item.verb, item.role = vocabulary.actions[action]
        items.append(item)
    return _Photo(record.file_name, boxes, items, record.width, record.height)
