"""Writing the JSON of PPDM, QPIC and HOI-A."""

from pathlib import Path

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import COCO_PHOTO, HICO_PHOTO, hico_vocabulary, vcoco_vocabulary
from hoi_d2.data.formats.named import translated
from hoi_d2.data.formats.ppdm_layout import (
    Dialect,
    Instance,
    Interaction,
    Photo,
    counted_from_one,
    hico_dialect,
    is_training,
    vcoco_dialect,
)
from hoi_d2.data.formats.writing import write_json
from hoi_d2.files import PathLike
from hoi_d2.structures import HOIRecord


def write_ppdm(path: PathLike, annotations: Annotations) -> None:
    """A benchmark is written with its usual ids and box convention, so other code can read it."""
    records, vocabulary = annotations.records, annotations.vocabulary
    names = [record.file_name for record in records]
    training = with_names = False
    if vocabulary == hico_vocabulary() and all(map(HICO_PHOTO.search, names)):
        training = is_training(Path(path), numbered=all("train2015" in name for name in names))
        dialect = hico_dialect(training)
    elif all(map(COCO_PHOTO.search, names)) and (
        vcoco := translated(records, vocabulary, vcoco_vocabulary())
    ):
        records, dialect = vcoco, vcoco_dialect()
    else:
        dialect, with_names = counted_from_one(vocabulary), annotations.protocol != "hoia"
    photos = [_photo(record, dialect, training, with_names) for record in records]
    write_json(path, photos)


def _photo(record: HOIRecord, dialect: Dialect, numbered: bool, with_names: bool) -> Photo:
    vocabulary = dialect.vocabulary
    corners = (record.boxes - dialect.shift).tolist()
    boxes = [
        Instance(box, dialect.object_ids[index], vocabulary.objects[index] if with_names else None)
        for box, index in zip(corners, record.classes.tolist(), strict=True)
    ]
    labels = vocabulary.combination_ids[record.actions, record.object_classes]
    rows = np.stack([record.subjects, record.objects, record.actions, labels], axis=1)
    items = []
    for subject, thing, action, label in rows.tolist():
        item = Interaction(subject, thing, action + dialect.first_verb)
        if numbered:
            item.hoi_category_id = label + 1
        if with_names:
            item.verb, item.role = vocabulary.actions[action]
        items.append(item)
    return Photo(record.file_name, boxes, items, record.width, record.height)
