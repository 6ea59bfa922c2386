"""HICO-DET's official files: `anno_bbox.mat`, and the image-level labels in `anno.mat`."""

from typing import Any

import numpy as np

from hoi_d2.data.annotations import Annotations, hico_annotations
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.data.formats.building import Box, lookup, record_from_pairs
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.matlab import MatReader, load_mat
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.boxes import FROM_ONE_BASED


def read_hico_mat(file: DataFile, split: str) -> Annotations:
    labels, objects = file.path.with_name("anno.mat"), None
    with MatReader() as reader:
        (photos,) = reader.read(load_mat, file, [f"bbox_{split}"])
        if split == "test" and labels.is_file():
            objects = reader.read(_labelled_objects, DataFile(labels))
    records = []
    for number, photo in enumerate(_structs(photos), 1):
        with file.record(f"bbox_{split}({number})"):
            try:
                records.append(_record(photo))
            except HOIError:
                raise
            except (KeyError, IndexError, TypeError, ValueError) as problem:
                raise HOIError(f"this is not laid out as in HICO-DET ({problem!r})") from None
    annotations = hico_annotations(records)
    return annotations if objects is None else annotations.replace(invisible_objects=objects)


def _structs(value: Any) -> list[Any]:
    """A struct array as a list. SciPy returns the bare struct for an array of one."""
    return list(value) if isinstance(value, list) or np.ndim(value) else [value]


def _boxes(value: Any) -> list[Box]:
    # The fields are read by name, because they are stored in the order x1, x2, y1, y2.
    return [
        (float(box["x1"]), float(box["y1"]), float(box["x2"]), float(box["y2"]))
        for box in _structs(value)
    ]


def _record(photo: dict[str, Any]) -> HOIRecord:
    vocabulary = hico_vocabulary()
    pairs = []
    for entry in _structs(photo["hoi"]):
        if not np.any(entry["invis"]):
            labels = lookup(vocabulary.combinations, int(entry["id"]), "the class", 1)
            people, things = _boxes(entry["bboxhuman"]), _boxes(entry["bboxobject"])
            pairs += [
                (lookup(people, person, "person", 1), lookup(things, thing, "object", 1), *labels)
                for person, thing in np.reshape(entry["connection"], (-1, 2)).astype(int).tolist()
            ]
    size = {side: int(photo["size"][side]) for side in ("width", "height")}
    name = str(photo["filename"])
    return record_from_pairs(vocabulary, pairs, FROM_ONE_BASED, file_name=name, **size)


def _labelled_objects(file: DataFile) -> dict[str, list[int]]:
    """By test photo, the object of each class whose image-level label is positive."""
    labels, names = load_mat(file, ["anno_test", "list_test"])
    combinations, names = hico_vocabulary().combinations, np.atleast_1d(names)
    if np.size(labels) != len(combinations) * len(names):
        raise file.error("anno_test must have a row for each class and a column for each photo")
    objects: dict[str, list[int]] = {}
    for label, photo in np.argwhere(np.reshape(labels, (len(combinations), -1)) == 1).tolist():
        objects.setdefault(str(names[photo]), []).append(combinations[label][1])
    return objects
