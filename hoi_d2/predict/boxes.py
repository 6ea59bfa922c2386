"""Matching the records of a user's box file to the photos of a run."""

from collections import Counter
from pathlib import Path, PurePosixPath

from hoi_d2.data.formats import read_annotations
from hoi_d2.errors import HOIError
from hoi_d2.predict.sources import Source
from hoi_d2.structures import HOIRecord, Vocabulary


class GivenBoxes:
    """
    A record belongs to the photo of the same name. Failing that, base names decide where they
    are unique on both sides, so the file need not have been made for the same input folder.

    Attributes:
        records: by the name of the source.
        exif: whether the boxes were drawn on photos turned by their EXIF orientation.
    """

    def __init__(self, path: Path, sources: list[Source]) -> None:
        if video := next((source for source in sources if source.is_video), None):
            raise HOIError(f"--boxes works on photos, and {video.path} is a video.")
        self._path = path
        annotations = read_annotations(path)
        self.exif = annotations.exif
        listed = {record.file_name: record for record in annotations.records}
        names = _by_unique_base([source.name for source in sources])
        self.records: dict[str, HOIRecord] = {
            names[base]: listed[name]
            for base, name in _by_unique_base(list(listed)).items()
            if base in names
        }
        self.records |= {name: listed[name] for _, name in sources if name in listed}
        if not self.records:
            raise HOIError(
                f"{path} lists none of the photos. It has names like {next(iter(listed))!r}, "
                f"and the photos have names like {sources[0].name!r}."
            )

    def check_classes(self, model: Vocabulary) -> None:
        """Refuse now what the model would refuse in the middle of the run."""
        used = {
            record.vocabulary.objects[index]
            for record in self.records.values()
            for index in record.classes.tolist()
        }
        if unknown := sorted(name for name in used if model.find_object(name) is None):
            raise HOIError(
                f"{self._path} has boxes of {', '.join(unknown)}, which the model does not know. "
                f"Remove them, or train on them. It knows: {', '.join(model.objects)}."
            )

    def of(self, source: Source, width: int, height: int) -> HOIRecord:
        record = self.records[source.name]
        if (record.width or width, record.height or height) != (width, height):
            raise HOIError(
                f"{source.path} is {width}x{height}, but its boxes are for a photo of "
                f"{record.width}x{record.height}."
            )
        return record


def _by_unique_base(names: list[str]) -> dict[str, str]:
    bases = [PurePosixPath(name).name for name in names]
    counts = Counter(bases)
    return {base: name for base, name in zip(bases, names, strict=True) if counts[base] == 1}
