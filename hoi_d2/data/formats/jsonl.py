"""Our own format: one record a line, with scores for predictions and without for annotations."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hoi_d2.data.builtin import hoia_vocabulary
from hoi_d2.data.formats.building import Box, Index, Name, NamedRecords, Side
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.writing import writing
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, naming
from hoi_d2.structures import NO_OBJECT, HOIRecord


class _Instance(msgspec.Struct, gc=False):
    box: Box
    label: Name
    score: float | None = None
    track: int | None = None
    unlabelled: bool | None = None


class _Interaction(msgspec.Struct, gc=False):
    subject: Index
    object: Index | None
    verb: Name
    role: str | None = None
    score: float | None = None


class _Line(msgspec.Struct):
    file_name: Name
    instances: list[_Instance] | None = None
    interactions: list[_Interaction] | None = None
    width: Side | None = None
    height: Side | None = None
    frame: int | None = None
    time: float | None = None
    benchmark: str | None = None


_DECODER = msgspec.json.Decoder(_Line, strict=False)


def read_jsonl(file: DataFile, *, need_scores: bool = False) -> NamedRecords:
    """Read every line. Scores are kept for the lines on which every item has one."""
    named = NamedRecords(file)
    for number, text in file.lines():
        with file.record(where := f"line {number}"):
            line = _decode(text)
            named.benchmarks.add(line.benchmark)
            instances, interactions = line.instances or [], line.interactions or []
            scores = [item.score for item in interactions]
            if need_scores and None in scores:
                raise HOIError(f"{line.file_name}: interactions[{scores.index(None)}] has no score")
            corners = chain.from_iterable([item.box for item in instances])
            unlabelled = [item.unlabelled for item in instances]
            objects = [NO_OBJECT if item.object is None else item.object for item in interactions]
            named.add(
                where,
                [item.label for item in instances],
                [(item.verb, item.role) for item in interactions],
                file_name=line.file_name,
                width=line.width,
                height=line.height,
                frame=line.frame,
                time=line.time,
                boxes=np.fromiter(corners, np.float64, 4 * len(instances)).reshape(-1, 4),
                box_scores=_column_if_complete([item.score for item in instances]),
                tracks=_column_if_complete([item.track for item in instances]),
                unlabelled=None if set(unlabelled) <= {None} else list(map(bool, unlabelled)),
                subjects=np.array([item.subject for item in interactions]),
                objects=np.array(objects),
                scores=np.array(scores) if need_scores else _column_if_complete(scores),
            )
    return named


def _column_if_complete(values: list[Any]) -> np.ndarray | None:
    return np.array(values) if values and None not in values else None


def _decode(text: str) -> _Line:
    try:
        line = _DECODER.decode(text)
    except msgspec.ValidationError as problem:
        raise HOIError(f"{_photo_prefix(text)}{problem}") from None
    except msgspec.DecodeError as problem:
        # Python's json module writes NaN and Infinity, which are not valid JSON.
        if "NaN" in text or "Infinity" in text:
            raise HOIError(f"{_photo_prefix(text)}a score or box is NaN or infinite") from None
        raise HOIError(f"{problem}. Each line must hold one whole record") from None
    if line.instances is None or line.interactions is None:
        # An empty photo may omit both lists. A misspelt key must not be read as an empty photo.
        unknown = set(msgspec.json.decode(text)) - set(_Line.__struct_fields__)
        if unknown:
            raise HOIError(
                f"{line.file_name}: expected `instances` and `interactions`, "
                f"found {sorted(unknown)}"
            )
    return line


def _photo_prefix(text: str) -> str:
    """The photo's name and a colon, to start a message about a line that cannot be decoded."""
    found = re.search(r'"file_name"\s*:\s*"([^"]{1,300})"', text)
    return f"{found[1]}: " if found else ""


def _encode(record: HOIRecord) -> bytes:
    # HOI-A needs a mark, because a user's own photos and classes can have the same names.
    mark = {"benchmark": "hoia"} if record.vocabulary is hoia_vocabulary() else {}
    return msgspec.json.encode(record.to_dict() | mark) + b"\n"


def write_jsonl(path: PathLike, records: Iterable[HOIRecord]) -> None:
    """Write one line for each record, gzipped if the name ends in ".gz"."""
    with writing(path) as stream:
        stream.writelines(map(_encode, records))


def append_line(path: Path, record: HOIRecord) -> None:
    with naming(path), path.open("ab") as lines:
        lines.write(_encode(record))
