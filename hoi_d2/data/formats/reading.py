"""Recognising the format of an annotation file, and calling its reader."""

import re
from collections import Counter
from contextlib import closing

import msgspec

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.data_file import DataFile, Problems
from hoi_d2.data.formats.hico_mat import read_hico_mat
from hoi_d2.data.formats.jsonl import read_jsonl
from hoi_d2.data.formats.label_studio import read_label_studio
from hoi_d2.data.formats.ppdm import read_ppdm
from hoi_d2.data.formats.upt import read_upt_hico, read_upt_pairs
from hoi_d2.data.formats.vcoco import read_vcoco
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike

_OWN_KEY = re.compile(r'"(instances|interactions)"\s*:')


def read_annotations(
    path: PathLike,
    coco_instances: PathLike | None = None,
    *,
    split: str = "test",
    keep_scores: bool = False,
    problems: Problems | None = None,
) -> Annotations:
    """
    Read annotations in any supported format, gzipped or not.

    Args:
        coco_instances: the boxes for an official V-COCO file. By default they are looked for
            where the official repository keeps them.
        split: "train" or "test", for `anno_bbox.mat`, which holds both.
        keep_scores: keep the scores of a file of predictions. Otherwise they become labels.
        problems: takes a message for each bad record, which is then skipped.
            Without it, the first one raises `HOIError`.
    """
    file = DataFile(path, problems)
    annotations = _read(file, coco_instances, split, keep_scores)
    records = annotations.records
    if not records and not (problems and problems.errors):
        raise file.error("the file lists no photo")
    for name, count in Counter(record.file_name for record in records).items():
        if count > 1:
            with file.record(name):
                raise HOIError(f"the photo has {count} records. Join them into one")
    if not keep_scores and annotations.has_scores:
        file.warn("the file has scores. They are ignored: every interaction counts as a label")
        records = [record.replace(scores=None, box_scores=None) for record in records]
    return annotations.replace(records=records, source=str(path))


def _read(
    file: DataFile, coco_instances: PathLike | None, split: str, keep_scores: bool
) -> Annotations:
    if file.suffix == ".mat":
        return read_hico_mat(file, split)
    if is_jsonl(file):
        return read_jsonl(file).annotations()
    if not file.outline:
        raise file.error("the file lists no photo")
    keys = top_keys(file)
    if isinstance(file.outline, dict):
        if "correspondence" in keys:
            return read_upt_hico(file)
        if {"annotations", "classes"} <= keys:
            return read_upt_pairs(file)
        if "categories" in keys:
            raise file.error(
                "COCO instances have no interactions. For V-COCO, give vcoco_test.json or the like "
                "as the annotations, and this file with --coco-instances"
            )
    elif "action_name" in keys:
        return read_vcoco(file, coco_instances)
    elif "hoi_annotation" in keys:
        return read_ppdm(file)
    elif "data" in keys:
        return read_label_studio(file, accept_predictions=keep_scores).annotations()
    elif "annotation_id" in keys:
        raise file.error("Label Studio's JSON-MIN has no relations. Export as JSON")
    elif "interactions" in keys:
        raise file.error("write each record on a line of its own, with no list around them")
    raise file.error(
        f"the keys {sorted(keys)[:8]} fit none of the annotation formats: JSON Lines (one record "
        "a line), Label Studio, UPT, PPDM/QPIC, official V-COCO, anno_bbox.mat"
    )


def is_jsonl(file: DataFile) -> bool:
    if file.suffix in (".jsonl", ".ndjson"):
        return True
    with closing(file.lines()) as lines:
        _, line = next(lines, (0, ""))
    return not line or (line.lstrip().startswith("{") and bool(_OWN_KEY.search(line)))


def top_keys(file: DataFile) -> set[str]:
    """The keys of the file's object, or of the first object in its list."""
    if isinstance(file.outline, dict):
        return set(file.outline)
    first = file.entries(dict[str, msgspec.Raw], file.outline[:1])
    return set(first[0][1]) if first else set()
