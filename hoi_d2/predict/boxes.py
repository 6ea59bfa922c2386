"""Matching the records of a user's box file to the photos of a run."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from hoi_d2.data.formats import read_annotations
from hoi_d2.data.merge import merge_repeated_boxes
from hoi_d2.errors import HOIError
from hoi_d2.predict.inputs import InputFile
from hoi_d2.structures import HOIRecord


class BoxFile:
    """
    A record belongs to the photo of the same name. Failing that, base names decide where they
    are unique on both sides, so the file need not have been made for the same input folder.

    Attributes:
        records: by the name of the file.
        exif: whether the boxes were drawn on photos turned by their EXIF orientation.
        lacks_people: whether the file boxes only objects. The detector then finds the people.
    """

    def __init__(self, path: Path, files: list[InputFile]) -> None:
        if video := next((file for file in files if file.is_video), None):
            raise HOIError(f"--boxes works on photos, and {video.path} is a video.")
        self._path = path
        annotations = read_annotations(
            path, keep_scores=True, images={f.name: f.path for f in files}
        )
        person = annotations.vocabulary.person
        self.lacks_people = not any(person in record.classes for record in annotations.records)
        self.exif = annotations.exif
        listed = {record.file_name: record for record in annotations.records}
        names = _by_unique_base([file.name for file in files])
        self.records: dict[str, HOIRecord] = {
            names[base]: listed[name]
            for base, name in _by_unique_base(list(listed)).items()
            if base in names
        }
        self.records |= {name: listed[name] for _, name in files if name in listed}
        if not self.records:
            raise HOIError(
                f"{path} lists none of the photos. It has names like {next(iter(listed))!r}, "
                f"and the photos have names like {files[0].name!r}."
            )
        if annotations.protocol == "hico" and not annotations.has_scores:
            self.records = {name: merge_repeated_boxes(r) for name, r in self.records.items()}

    def check(self, for_model: Callable[[HOIRecord], object]) -> None:
        """Refuse now what the model would refuse in the middle of the run."""
        try:
            for record in self.records.values():
                for_model(record)
        except HOIError as problem:
            raise HOIError(f"{self._path}: {problem}") from None


def with_people(given: HOIRecord, found: HOIRecord) -> HOIRecord:
    """The given boxes, after the people that a model has `found`."""
    found = found.select_boxes(found.classes == found.vocabulary.person)
    assert found.box_scores is not None
    scores = np.ones(len(given.boxes)) if given.box_scores is None else given.box_scores
    return HOIRecord(
        vocabulary=given.vocabulary,
        boxes=np.concatenate([found.boxes, given.boxes]),
        classes=np.append([given.vocabulary.person] * len(found.boxes), given.classes),
        box_scores=np.append(found.box_scores, scores),
    )


def _by_unique_base(names: list[str]) -> dict[str, str]:
    bases = [PurePosixPath(name).name for name in names]
    counts = Counter(bases)
    return {base: name for base, name in zip(bases, names, strict=True) if counts[base] == 1}
