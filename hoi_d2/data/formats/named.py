"""Annotations from the formats that name their classes on each box and interaction."""

import numpy as np

from hoi_d2.data.annotations import Annotations, translated
from hoi_d2.data.builtin import (
    COCO_PHOTO,
    HICO_PHOTO,
    hico_vocabulary,
    hoia_vocabulary,
    vcoco_vocabulary,
)
from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.hico import hico_annotations
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.boxes import check_corners


def named_annotations(named: NamedRecords) -> Annotations:
    """Users' data gets pair mAP. A benchmark that was converted keeps its own protocol."""
    drafts, vocabulary = named.finish()
    if named.benchmarks == {"hoia"}:
        # HOI-A has a few subjects that are not people, so its records are not checked.
        if hoia := translated(drafts, hoia_vocabulary()):
            return Annotations(hoia, hoia_vocabulary(), "hoia")
        named.file.warn("the file is marked as HOI-A, but has other classes. It gets pair mAP")
    records = []
    for where, record in zip(named.places, drafts, strict=True):
        with named.file.record(f"{where}: {record.file_name}"):
            # Only labels are checked. A model's mistakes are for the evaluation to count.
            if record.scores is None and record.box_scores is None:
                _check(record)
            records.append(record)

    if all(HICO_PHOTO.search(record.file_name) for record in records):
        hico = translated(records, hico_vocabulary())
        if hico and all(r.vocabulary.valid[r.actions, r.object_classes].all() for r in hico):
            return hico_annotations(hico)
        if records:
            named.file.warn(
                "the photos are HICO-DET's, but some classes are not. The metric is pair mAP"
            )
    from_coco = all(COCO_PHOTO.search(record.file_name) for record in records)
    # Only the official files say who was annotated, which the official protocol needs.
    official = from_coco and any(record.unlabelled is not None for record in records)
    if official and (vcoco := translated(records, vcoco_vocabulary())):
        return Annotations(vcoco, vcoco_vocabulary(), "vcoco")
    return Annotations(records, vocabulary, "pairs", lists_classes=False)


def _check(record: HOIRecord) -> None:
    check_corners(record.boxes)
    classes = record.classes[record.subjects]
    if len(rows := np.flatnonzero(classes != record.vocabulary.person)):
        label = record.vocabulary.objects[classes[rows[0]]]
        raise HOIError(
            f"the subject of interaction {rows[0]} is labelled {label!r}. Whoever acts must be "
            "labelled 'person'"
        )
