"""Writing the JSON of PPDM, QPIC and HOI-A."""

from pathlib import Path

import numpy as np

from hoi_d2.data.annotations import Annotations, renumbered
from hoi_d2.data.builtin import (
    COCO_PHOTO,
    HICO_PHOTO,
    hico_vocabulary,
    hoia_vocabulary,
    vcoco_vocabulary,
)
from hoi_d2.data.formats.ppdm_layout import (
    Dialect,
    Instance,
    Interaction,
    Photo,
    benchmark_dialect,
    counted_from_one,
    is_training,
)
from hoi_d2.data.formats.writing import write_json
from hoi_d2.files import PathLike
from hoi_d2.structures import HOIRecord


def write_ppdm(path: PathLike, annotations: Annotations) -> None:
    """A benchmark is written with its usual ids and box convention, so other code can read it."""
    records, vocabulary = annotations.records, annotations.vocabulary
    names = [record.file_name for record in records]
    training, benchmark = False, None
    if vocabulary == hico_vocabulary() and all(map(HICO_PHOTO.search, names)):
        training = is_training(Path(path), numbered=all("train2015" in name for name in names))
        benchmark = "hico"
    elif vocabulary == hoia_vocabulary():
        benchmark = "hoia"
    elif all(map(COCO_PHOTO.search, names)) and (vcoco := renumbered(records, vcoco_vocabulary())):
        records, benchmark = vcoco, "vcoco"
    dialect = benchmark_dialect(benchmark, training) if benchmark else counted_from_one(vocabulary)
    write_json(path, [_photo(record, dialect, training, benchmark) for record in records])


def _photo(record: HOIRecord, dialect: Dialect, numbered: bool, benchmark: str | None) -> Photo:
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
        if numbered:
            item.hoi_category_id = label + 1
        if not benchmark:
            item.verb, item.role = vocabulary.actions[action]
        items.append(item)
    return Photo(record.file_name, boxes, items, record.width, record.height, benchmark)
