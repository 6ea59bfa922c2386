"""Telling the formats apart."""

import re
from collections import Counter
from contextlib import closing

import msgspec

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.hico_mat import read_hico_mat
from hoi_d2.data.formats.jsonl import read_jsonl
from hoi_d2.data.formats.label_studio import read_label_studio
from hoi_d2.data.formats.named import named_annotations
from hoi_d2.data.formats.ppdm import read_ppdm
from hoi_d2.data.formats.source import Problems, Source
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
    Read annotations in any supported format, packed with gzip or not.

    Args:
        coco_instances: the boxes for an official V-COCO file. By default they are looked for
            where the official repository keeps them.
        split: "train" or "test", for `anno_bbox.mat`, which holds both.
        keep_scores: keep the scores of a file of predictions. Otherwise they become labels.
        problems: takes a message for each bad record, which is then skipped.
            Without it, the first one raises `HOIError`.
    """
    source = Source(path, problems)
    annotations = _read(source, coco_instances, split, keep_scores)
    records = annotations.records
    if not records and not (problems and problems.errors):
        raise source.error("the file lists no photo")
    for name, count in Counter(record.file_name for record in records).items():
        if count > 1:
            with source.record(name):
                raise HOIError(f"the photo has {count} records. Join them into one")
    if not keep_scores and annotations.has_scores:
        source.warn("the file has scores. They are ignored: every interaction counts as a label")
        records = [record.replace(scores=None, box_scores=None) for record in records]
    return annotations.replace(records=records, source=str(path))


def _read(
    source: Source, coco_instances: PathLike | None, split: str, keep_scores: bool
) -> Annotations:
    if source.suffix == ".mat":
        return read_hico_mat(source, split)
    if is_jsonl(source):
        return named_annotations(read_jsonl(source))
    if not source.outline:
        raise source.error("the file lists no photo")
    keys = top_keys(source)
    if isinstance(source.outline, dict):
        if "correspondence" in keys:
            return read_upt_hico(source)
        if {"annotations", "classes"} <= keys:
            return read_upt_pairs(source)
        if "categories" in keys:
            raise source.error(
                "COCO instances have no interactions. For V-COCO, give vcoco_test.json or the like "
                "as the annotations, and this file with --coco-instances"
            )
    elif "action_name" in keys:
        return read_vcoco(source, coco_instances)
    elif "hoi_annotation" in keys:
        return read_ppdm(source)
    elif "data" in keys:
        return named_annotations(read_label_studio(source, accept_predictions=keep_scores))
    elif "annotation_id" in keys:
        raise source.error("Label Studio's JSON-MIN has no relations. Export as JSON")
    elif "interactions" in keys:
        raise source.error("write each record on a line of its own, with no list around them")
    raise source.error(
        f"the keys {sorted(keys)[:8]} fit none of the annotation formats: JSON Lines (one record "
        "a line), Label Studio, UPT, PPDM/QPIC, official V-COCO, anno_bbox.mat"
    )


def is_jsonl(source: Source) -> bool:
    if source.suffix in (".jsonl", ".ndjson"):
        return True
    with closing(source.lines()) as lines:
        _, line = next(lines, (0, ""))
    return not line or (line.lstrip().startswith("{") and bool(_OWN_KEY.search(line)))


def top_keys(source: Source) -> set[str]:
    """The keys of the file's object, or of the first object in its list."""
    if isinstance(source.outline, dict):
        return set(source.outline)
    first = source.entries(dict[str, msgspec.Raw], source.outline[:1])
    return set(first[0][1]) if first else set()
