"""Reading and writing the JSON of PPDM, QPIC and HOI-A."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hoi_d2.data import builtin
from hoi_d2.data.annotations import Annotations, hico_annotations, renumbered
from hoi_d2.data.formats.building import NamedRecords, Pair, lookup, record_from_pairs
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.ppdm_layout import (
    Dialect,
    Instance,
    Interaction,
    Photo,
    benchmark_dialect,
    category,
    counted_from_one,
    find_benchmark,
    is_training,
)
from hoi_d2.data.formats.writing import write_json
from hoi_d2.errors import HOIError, some
from hoi_d2.files import PathLike
from hoi_d2.structures import NO_OBJECT, HOIRecord


def read_ppdm(file: DataFile) -> Annotations:
    entries: list[tuple[str, Photo]] = file.entries(Photo, file.outline)
    photos = {f"{where} ({photo.file_name})": photo for where, photo in entries}
    for where, photo in photos.items():
        photo.hoi_annotation = list(_within_range(file, where, photo))
    items = [item for photo in photos.values() for item in photo.hoi_annotation]
    boxes = [box for photo in photos.values() for box in photo.annotations]
    if any(item.verb for item in items) or (not items and all(box.name for box in boxes)):
        return _read_named(file, entries)

    has_hoi_ids = any(item.hoi_category_id for item in items)
    benchmark = find_benchmark(file, photos.values(), has_hoi_ids)
    dialect = benchmark_dialect(benchmark, is_training(file.path, has_hoi_ids))
    if benchmark == "hoia":
        drop_unscored_verbs(file, [photo.hoi_annotation for photo in photos.values()])
    records = []
    for where, photo in photos.items():
        with file.record(where):
            records.append(_record(file, where, photo, dialect))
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
    """The interactions whose boxes exist. In the published files, a few point past the list."""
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


def _read_named(file: DataFile, entries: list[tuple[str, Photo]]) -> Annotations:
    named = NamedRecords(file)
    for where, photo in entries:
        labels = [box.name or "" for box in photo.annotations]
        actions = [(item.verb or "", item.role) for item in photo.hoi_annotation]
        with file.record(f"{where} ({photo.file_name})"):
            if not all(labels) or not all(verb for verb, _ in actions):
                raise HOIError("this file names its classes, but a `name` or `verb` is missing")
            named.add(where, labels, actions, **photo.header, **_geometry(photo))
    return named.annotations()


def _record(file: DataFile, where: str, photo: Photo, dialect: Dialect) -> HOIRecord:
    if dialect.vocabulary is builtin.hico_vocabulary():
        pairs = _hico_pairs(file, where, photo, dialect)
        return record_from_pairs(dialect.vocabulary, pairs, dialect.shift, **photo.header)
    classes = np.array([dialect.class_of(box) for box in photo.annotations])
    actions = np.array([dialect.class_of(item) for item in photo.hoi_annotation])
    columns = photo.header | _geometry(photo)
    return HOIRecord(vocabulary=dialect.vocabulary, classes=classes, actions=actions, **columns)


def _hico_pairs(file: DataFile, where: str, photo: Photo, dialect: Dialect) -> Iterator[Pair]:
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


def write_ppdm(path: PathLike, annotations: Annotations) -> None:
    """A benchmark is written with its usual ids and box convention, so other code can read it."""
    records, vocabulary = annotations.records, annotations.vocabulary
    names = [record.file_name for record in records]
    from_coco = all(map(builtin.COCO_PHOTO.search, names))
    training, benchmark = False, None
    if vocabulary == builtin.hico_vocabulary() and all(map(builtin.HICO_PHOTO.search, names)):
        training = is_training(Path(path), all("train2015" in name for name in names))
        benchmark = "hico"
    elif vocabulary == builtin.hoia_vocabulary():
        benchmark = "hoia"
    elif from_coco and (vcoco := renumbered(records, builtin.vcoco_vocabulary())):
        records, benchmark = vcoco, "vcoco"
    dialect = benchmark_dialect(benchmark, training) if benchmark else counted_from_one(vocabulary)
    write_json(path, [_photo(record, dialect, training, benchmark) for record in records])


def _photo(record: HOIRecord, dialect: Dialect, training: bool, benchmark: str | None) -> Photo:
    vocabulary = dialect.vocabulary
    corners = (record.boxes - dialect.shift).tolist()
    boxes = [
        Instance(box, dialect.object_ids[index], None if benchmark else vocabulary.objects[index])
        for box, index in zip(corners, record.classes.tolist(), strict=True)
    ]
    labels = vocabulary.combination_ids[record.actions, record.object_classes]
    rows = np.stack([record.subjects, record.objects, record.actions, labels], axis=1)
    items = []
    for subject, thing, action, label in rows.tolist():
        item = Interaction(subject, thing, dialect.verb_ids[action])
        if training:
            item.hoi_category_id = label + 1
        if not benchmark:
            item.verb, item.role = vocabulary.actions[action]
        items.append(item)
    return Photo(record.file_name, boxes, items, record.width, record.height, benchmark)
