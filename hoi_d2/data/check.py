"""Finding what is wrong with annotation files and their photos, before training does."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import combining, normalize

import numpy as np
from tqdm import tqdm

from hoi_d2.data.activity_boxes import no_interactions
from hoi_d2.data.annotations import Annotations, photo_path
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.formats.data_file import Problems
from hoi_d2.data.images import photo_size, read_photo
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, file_digest
from hoi_d2.structures import HOIRecord, name_key

_SLACK = 1.0
"""The pixels by which a box may pass the photo's edge, to allow for rounding."""
_NEIGHBOURS = 10
_MIN_SIMILARITY = 0.85


@dataclass
class Findings(Problems):
    """The problems, and what could be read of each file."""

    splits: list[Annotations] = field(default_factory=list)


def check_dataset(
    files: Sequence[PathLike],
    images: Sequence[PathLike] = (),
    coco_instances: PathLike | None = None,
    split: str = "test",
) -> Findings:
    """
    Args:
        files: the annotations of each split.
        images: the photo folder of each file. With none, photos are opened only where the format
            says where they are.
    """
    findings = Findings()
    first_seen: dict[str, tuple[int, str]] = {}
    for number, file in enumerate(files):
        folder = images[number] if images else None
        try:
            annotations = read_annotations(
                file,
                coco_instances,
                split=split,
                problems=findings,
                images=folder,
                need_boxes=False,
            )
        except HOIError as problem:
            findings.errors.append(str(problem))
            continue
        findings.splits.append(annotations)
        for record in tqdm(annotations.records, unit="photo", disable=None, leave=False, delay=1):
            place = f"{file}: {record.file_name}"
            found, identity = Problems(), record.file_name
            if folder := folder or annotations.photos:
                path = photo_path(folder, record.file_name)
                try:
                    record = _check_photo(record, path, annotations.exif, found)
                    identity = file_digest(path)
                except HOIError as problem:
                    found.errors.append(str(problem))
                    identity = str(path)
            _check_boxes(record, found)
            first_number, first = first_seen.setdefault(identity, (number, place))
            if first_number != number:
                found.errors.append(f"the photo is also in another split, as {first}.")
            elif first != place:
                found.warnings.append(f"the photo is a copy of {first}.")
            findings.errors += [f"{place}: {text}" for text in found.errors]
            findings.warnings += [f"{place}: {text}" for text in found.warnings]
    if findings.splits and not any(each.vocabulary.actions for each in findings.splits):
        findings.warnings.append(no_interactions(findings.splits[0], images and images[0]))
    findings.warnings += _similar_names(findings.splits)
    return findings


def _check_photo(record: HOIRecord, path: Path, exif: bool, found: Problems) -> HOIRecord:
    """Check or fill in the record's size. The pixels are decoded too, to notice a cut-off file."""
    height, width = read_photo(path, exif=exif).shape[:2]
    if record.width is None or record.height is None:
        return record.replace(width=width, height=height)
    if (record.width, record.height) != (width, height):
        turned = photo_size(path, exif=not exif) == (record.width, record.height)
        cause = " Its EXIF orientation was treated differently in labelling." if turned else ""
        found.errors.append(
            f"the photo is {width}x{height}, but the record says "
            f"{record.width}x{record.height}.{cause}"
        )
    return record


def _check_boxes(record: HOIRecord, found: Problems) -> None:
    boxes = record.boxes
    size = np.array([record.width or np.inf, record.height or np.inf])
    empty = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    outside = ((boxes[:, :2] >= size) | (boxes[:, 2:] <= 0)).any(axis=1) & ~empty
    passes_edge = ((boxes[:, :2] < -_SLACK) | (boxes[:, 2:] > size + _SLACK)).any(axis=1)
    for rows, messages, text in (
        (empty, found.errors, "has no area"),
        (outside, found.errors, "lies outside the photo"),
        (passes_edge & ~outside & ~empty, found.warnings, "passes the edge of the photo"),
    ):
        messages += [f"box {row}, {boxes[row].tolist()}, {text}." for row in np.flatnonzero(rows)]
    if len(boxes) and boxes.max() <= 1:
        found.errors.append("no coordinate is above 1. Boxes are in pixels, not in fractions.")

    first_rows: dict[tuple[int, ...], int] = {}
    columns = np.stack([record.subjects, record.objects, record.actions], axis=1)
    for row, key in enumerate(map(tuple, columns.tolist())):
        if (first := first_rows.setdefault(key, row)) != row:
            found.warnings.append(f"interaction {row} repeats interaction {first}.")
        if key[0] == key[1]:
            found.warnings.append(
                f"interaction {row} has box {key[0]} as both subject and object. An action "
                "without an object takes null."
            )


def class_counts(annotations: Annotations) -> tuple[Counter[str], Counter[str]]:
    """The boxes of each object class, and the interactions of each action."""
    objects, actions = Counter[str](), Counter[str]()
    for record in annotations.records:
        objects.update(record.vocabulary.objects[index] for index in record.classes)
        actions.update(str(record.vocabulary.actions[index]) for index in record.actions)
    return objects, actions


def _similar_names(splits: list[Annotations]) -> Iterator[str]:
    """Warnings about names that users typed. Formats with a list of classes are not checked."""
    objects: dict[str, str] = {}
    verbs: dict[str, str] = {}
    for annotations in splits:
        for record in () if annotations.lists_classes else annotations.records:
            place = f"{annotations.source}: {record.file_name}"
            for index in set(record.classes.tolist()):
                objects.setdefault(name_key(record.vocabulary.objects[index]), place)
            for index in set(record.actions.tolist()):
                verbs.setdefault(name_key(record.vocabulary.actions[index].verb), place)
    for kind, places in (("object", objects), ("verb", verbs)):
        for first, second in _similar_pairs(list(places)):
            yield (
                f"{places[second]}: the {kind} '{second}' is nearly '{first}' ({places[first]}). "
                "They count as two classes."
            )


def _similar_pairs(names: list[str]) -> list[tuple[str, str]]:
    # Only neighbours in sorted order are compared. A second order, by the reversed names,
    # finds typos near the start of a name.
    pairs = set()
    for ordered in (sorted(names), sorted(names, key=lambda name: name[::-1])):
        for position, name in enumerate(ordered):
            for other in ordered[position + 1 : position + 1 + _NEIGHBOURS]:
                if _look_alike(name, other):
                    pairs.add((min(name, other), max(name, other)))
    return sorted(pairs)


def _look_alike(first: str, second: str) -> bool:
    if re.sub(r"\d", "", first) == re.sub(r"\d", "", second):
        return False
    transposed = len(first) > 3 and sorted(first) == sorted(second)
    similarity = difflib.SequenceMatcher(None, first[:100], second[:100]).ratio()
    return transposed or similarity >= _MIN_SIMILARITY or _stem(first) == _stem(second)


def _stem(name: str) -> str:
    """Strip accents, punctuation, English endings and doubled letters: "sitting" gives "sit"."""
    letters = "".join(letter for letter in normalize("NFKD", name[:100]) if not combining(letter))
    words = (re.sub(r"(?<=..)(ing|es|ed|e|s)$", "", word) for word in re.split(r"[\W_]+", letters))
    return re.sub(r"(.)\1+", r"\1", "".join(words))
