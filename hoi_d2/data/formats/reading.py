"""Telling the formats apart."""

import re
from collections import Counter
from contextlib import closing

import msgspec

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.jsonl import read_jsonl
from hoi_d2.data.formats.named import named_annotations
from hoi_d2.data.formats.source import Source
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
    problems: list[str] | None = None,
) -> Annotations:
    """
    Read annotations in any supported format, packed with gzip or not.

    Args:
        coco_instances: the boxes for an official V-COCO file. By default they are looked for
            where the official repository keeps them.
        split: "train" or "test", for `anno_bbox.mat`, which holds both.
        keep_scores: keep the scores of a file of predictions. Otherwise they become labels.
        problems: a list that takes a message for each bad record, which is then skipped.
            Without it, the first one raises `HOIError`.
    """
    source = Source(path, problems)
    annotations = _read(source, coco_instances, split)
    records = annotations.records
    if not records and not problems:
        raise source.error("the file lists no photo")
    for name, count in Counter(record.file_name for record in records).items():
        if count > 1:
            with source.record(name):
                raise HOIError(f"the photo has {count} records. Join them into one")
    if not keep_scores and any(r.scores is not None or r.box_scores is not None for r in records):
        source.warn("the file has scores. They are ignored: every interaction counts as a label")
        records = [record.replace(scores=None, box_scores=None) for record in records]
    return annotations.replace(records=records, source=str(path))


def _read(source: Source, coco_instances: PathLike | None, split: str) -> Annotations:
    if _is_jsonl(source):
        return named_annotations(read_jsonl(source))
    keys = _keys(source)
    if "correspondence" in keys:
        return read_upt_hico(source)
    if {"annotations", "classes"} <= keys:
        return read_upt_pairs(source)
    if "action_name" in keys:
        return read_vcoco(source, coco_instances)
    raise source.error("this is not an annotation format that hoi_d2 reads")


def _is_jsonl(source: Source) -> bool:
    if source.suffix in (".jsonl", ".ndjson"):
        return True
    with closing(source.lines()) as lines:
        _, line = next(lines, (0, ""))
    return not line or (line.lstrip().startswith("{") and bool(_OWN_KEY.search(line)))


def _keys(source: Source) -> set[str]:
    """The keys of the file's object, or of the first object in its list."""
    if isinstance(source.outline, dict):
        return set(source.outline)
    first = source.entries(dict[str, msgspec.Raw], source.outline[:1])
    return set(first[0][1]) if first else set()
