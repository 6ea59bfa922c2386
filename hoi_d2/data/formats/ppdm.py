"""Reading the JSON of PPDM, QPIC and HOI-A."""

import logging
from collections.abc import Iterator
from typing import Any

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import (
    COCO_PHOTO,
    HICO_PHOTO,
    hico_vocabulary,
    hoia_vocabulary,
    vcoco_vocabulary,
)
from hoi_d2.data.formats.building import Box, NamedRecords, lookup, pair_table
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.hico import hico_annotations
from hoi_d2.data.formats.named import named_annotations
from hoi_d2.data.formats.ppdm_layout import (
    Dialect,
    Interaction,
    Photo,
    counted_from_one,
    hico_dialect,
    is_training,
    vcoco_dialect,
)
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, HOIRecord

logger = logging.getLogger(__name__)


def read_ppdm(file: DataFile) -> Annotations:
    photos: list[tuple[str, Photo]] = [
        (f"{where} ({photo.file_name})", photo)
        for where, photo in file.entries(Photo, file.outline)
    ]
    for where, photo in photos:
        photo.hoi_annotation = list(_within_range(file, where, photo))
    names = [photo.file_name for _, photo in photos]
    items = [item for _, photo in photos for item in photo.hoi_annotation]
    boxes = [box for _, photo in photos for box in photo.annotations]
    if any(item.verb for item in items) or (not items and all(box.name for box in boxes)):
        return _read_named(file, photos)

    file_name = file.path.name.lower()
    numbered = any(item.hoi_category_id for item in items)
    if numbered or all(map(HICO_PHOTO.search, names)) or "hico" in file_name:
        dialect = hico_dialect(is_training(file.path, numbered))
        return hico_annotations(_records(file, photos, dialect))
    if all(map(COCO_PHOTO.search, names)) or "vcoco" in file_name:
        return Annotations(_records(file, photos, vcoco_dialect()), vcoco_vocabulary())
    if "hoia" not in file_name.replace("-", "").replace("_", ""):
        logger.warning(
            "%s names no classes, and is read as HOI-A. If it is other data, give each box a "
            '"name" and each interaction a "verb".',
            file.path,
        )
    records = _records(file, photos, counted_from_one(hoia_vocabulary()))
    return Annotations(records, hoia_vocabulary(), "hoia")


def _within_range(file: DataFile, where: str, photo: Photo) -> Iterator[Interaction]:
    """The published files have a few interactions that point past their boxes."""
    count = len(photo.annotations)
    for position, item in enumerate(photo.hoi_annotation):
        if 0 <= item.subject_id < count and NO_OBJECT <= item.object_id < count:
            yield item
        else:
            file.warn(
                f"{where}: interaction {position} joins the boxes {item.subject_id} and "
                f"{item.object_id} of {count}, and is left out"
            )


def _geometry(photo: Photo) -> dict[str, Any]:
    return {
        "boxes": [box.bbox for box in photo.annotations],
        "subjects": [item.subject_id for item in photo.hoi_annotation],
        "objects": [item.object_id for item in photo.hoi_annotation],
    }


def _read_named(file: DataFile, photos: list[tuple[str, Photo]]) -> Annotations:
    named = NamedRecords(file)
    for where, photo in photos:
        labels = [box.name or "" for box in photo.annotations]
        actions = [(item.verb or "", item.role) for item in photo.hoi_annotation]
        with file.record(where):
            if not all(labels) or not all(verb for verb, _ in actions):
                raise HOIError("this file names its classes, but a `name` or `verb` is missing")
            # What goes wrong later names the photo itself.
            place = where.removesuffix(f" ({photo.file_name})")
            named.add(place, labels, actions, **photo.header, **_geometry(photo))
    return named_annotations(named)


def _records(file: DataFile, photos: list[tuple[str, Photo]], dialect: Dialect) -> list[HOIRecord]:
    records = []
    for where, photo in photos:
        with file.record(where):
            if dialect.vocabulary is hico_vocabulary():
                pairs = _hico_pairs(file, where, photo, dialect)
                table = pair_table(pairs, dialect.vocabulary.person, dialect.shift)
            else:
                table = _geometry(photo) | {
                    "classes": [dialect.object_class(box) for box in photo.annotations],
                    "actions": [dialect.action(item) for item in photo.hoi_annotation],
                }
            records.append(HOIRecord(vocabulary=dialect.vocabulary, **photo.header, **table))
    return records


def _hico_pairs(
    file: DataFile, where: str, photo: Photo, dialect: Dialect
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
            file.warn(f"{where}: HICO-DET has no class for '{verb}' with this object; left out")
