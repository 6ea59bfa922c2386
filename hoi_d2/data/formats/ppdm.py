"""Reading the JSON of PPDM, QPIC and HOI-A."""

from collections.abc import Iterator
from typing import Any

from hoi_d2.data.annotations import Annotations, hico_annotations
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.data.formats.building import Box, NamedRecords, lookup, pair_table
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.ppdm_benchmark import find_benchmark
from hoi_d2.data.formats.ppdm_layout import (
    Dialect,
    Interaction,
    Photo,
    benchmark_dialect,
    category,
    is_training,
)
from hoi_d2.errors import HOIError, some
from hoi_d2.structures import NO_OBJECT, HOIRecord


def read_ppdm(file: DataFile) -> Annotations:
    photos: list[tuple[str, Photo]] = [
        (f"{where} ({photo.file_name})", photo)
        for where, photo in file.entries(Photo, file.outline)
    ]
    for where, photo in photos:
        photo.hoi_annotation = list(_within_range(file, where, photo))
    items = [item for _, photo in photos for item in photo.hoi_annotation]
    boxes = [box for _, photo in photos for box in photo.annotations]
    if any(item.verb for item in items) or (not items and all(box.name for box in boxes)):
        return _read_named(file, photos)

    numbered = any(item.hoi_category_id for item in items)
    benchmark = find_benchmark(file, [photo for _, photo in photos], numbered)
    dialect = benchmark_dialect(benchmark, is_training(file.path, numbered))
    if benchmark == "hoia":
        drop_unscored_verbs(file, [photo.hoi_annotation for _, photo in photos])
    records = _records(file, photos, dialect)
    if benchmark == "hico":
        return hico_annotations(records)
    return Annotations(records, dialect.vocabulary, "hoia" if benchmark == "hoia" else "pairs")


def drop_unscored_verbs[T: Interaction](file: DataFile, photos: list[list[T]]) -> None:
    """HOI-A's evaluator skips the verb ids that are not among its ten, and its files have some."""
    known = benchmark_dialect("hoia").verb_ids
    if others := [str(id) for items in photos for id in map(category, items) if id not in known]:
        file.warn(
            f"HOI-A has no verb with the category_id {some(sorted(set(others)))}. "
            f"Interactions left out: {len(others):,}"
        )
        for items in photos:
            items[:] = [item for item in items if category(item) in known]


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
            # Later messages about this record add the photo's name themselves.
            place = where.removesuffix(f" ({photo.file_name})")
            named.add(place, labels, actions, **photo.header, **_geometry(photo))
    return named.annotations()


def _records(file: DataFile, photos: list[tuple[str, Photo]], dialect: Dialect) -> list[HOIRecord]:
    records = []
    for where, photo in photos:
        with file.record(where):
            if dialect.vocabulary is hico_vocabulary():
                pairs = _hico_pairs(file, where, photo, dialect)
                table = pair_table(pairs, dialect.vocabulary.person, dialect.shift)
            else:
                table = _geometry(photo) | {
                    "classes": [dialect.class_of(box) for box in photo.annotations],
                    "actions": [dialect.class_of(item) for item in photo.hoi_annotation],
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
            labels = dialect.class_of(item), dialect.class_of(thing)
        else:
            labels = lookup(vocabulary.combinations, item.hoi_category_id, "hoi_category_id", 1)
        if item.object_id != NO_OBJECT and vocabulary.combination_ids[labels] >= 0:
            yield person.bbox, thing.bbox, *labels
        else:
            verb = vocabulary.actions[labels[0]]
            file.warn(f"{where}: HICO-DET has no class for '{verb}' with this object; left out")
