"""HICO-DET's official files: `anno_bbox.mat`, and the image-level labels in `anno.mat`."""

from typing import Any

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.data.formats.building import FROM_ONE_BASED, Box, lookup, pair_table
from hoi_d2.data.formats.hico import hico_annotations
from hoi_d2.data.formats.source import Source
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord


def load_mat(source: Source, names: list[str], *, simplify: bool = True) -> list[Any]:
    """The named variables of a MATLAB file."""
    from scipy.io import loadmat  # Slow to import, and most runs read JSON.

    with source.open("rb") as stream:
        try:
            content = loadmat(stream, variable_names=names, simplify_cells=simplify)
        except NotImplementedError:
            raise source.error("MATLAB 7.3 files are not supported. Save it with -v7") from None
        # SciPy reports a damaged file with every kind of exception.
        except Exception as problem:
            raise source.error(f"this is not a whole MATLAB file ({problem})") from None
    if missing := [name for name in names if name not in content]:
        hint = ". The boxes are in anno_bbox.mat" if missing[0].startswith("bbox_") else ""
        raise source.error(f"there is no variable {missing[0]!r}{hint}")
    return [content[name] for name in names]


def read_hico_mat(source: Source, split: str) -> Annotations:
    (photos,) = load_mat(source, [f"bbox_{split}"])
    records = []
    for number, photo in enumerate(_structs(photos), 1):
        with source.record(f"bbox_{split}({number})"):
            try:
                records.append(_record(photo))
            except HOIError:
                raise
            except (KeyError, IndexError, TypeError, ValueError) as problem:
                raise HOIError(f"this is not laid out as in HICO-DET ({problem!r})") from None
    annotations = hico_annotations(records)
    labels = source.path.with_name("anno.mat")
    if split == "test" and labels.is_file():
        return annotations.replace(invisible_objects=_labelled_objects(Source(labels)))
    return annotations


def _structs(value: Any) -> list[Any]:
    """SciPy turns an array of one struct into the struct."""
    return list(value) if isinstance(value, list) or np.ndim(value) else [value]


def _boxes(value: Any) -> list[Box]:
    # By name, because the fields are stored in the order x1, x2, y1, y2.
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
    return HOIRecord(
        vocabulary=vocabulary,
        file_name=str(photo["filename"]),
        width=int(photo["size"]["width"]),
        height=int(photo["size"]["height"]),
        **pair_table(pairs, vocabulary.person, FROM_ONE_BASED),
    )


def _labelled_objects(source: Source) -> dict[str, list[int]]:
    """By test photo, the object of each class whose image-level label is positive."""
    labels, names = load_mat(source, ["anno_test", "list_test"])
    combinations, names = hico_vocabulary().combinations, np.atleast_1d(names)
    if np.size(labels) != len(combinations) * len(names):
        raise source.error("anno_test must have a row for each class and a column for each photo")
    objects: dict[str, list[int]] = {}
    for label, photo in np.argwhere(np.reshape(labels, (len(combinations), -1)) == 1).tolist():
        objects.setdefault(str(names[photo]), []).append(combinations[label][1])
    return objects
