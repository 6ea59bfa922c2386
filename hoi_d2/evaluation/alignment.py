"""Pairs each photo's predictions with its annotations, and reports the photos that differ."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from unicodedata import normalize

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.partial import Labelled
from hoi_d2.errors import HOIError, some
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import HOIRecord, Vocabulary

IGNORE_HINT = "--ignore-unknown leaves such predictions out"
_CHUNK_ROWS = 1 << 16
_MAX_PATH_DEPTH = 16


class Alignment:
    """
    Attributes:
        truth, found: the annotated and the predicted record of every annotated photo. They are
            ordered by file name, which is the official order and decides tied scores.
        source: where the predictions came from, for messages.
        ignore_unknown: whether photos and names that the annotations lack get a note instead of
            raising an error.
        notes: messages for the user, by topic. Only the first message on a topic is kept.
    """

    def __init__(
        self,
        annotations: Annotations,
        found: Iterable[HOIRecord],
        source: str,
        ignore_unknown: bool,
    ) -> None:
        self.source, self.ignore_unknown = source, ignore_unknown
        self.notes: dict[str, str] = {}
        self.truth = sorted(annotations.records, key=lambda record: record.file_name)
        if not self.truth:
            raise HOIError(f"{annotations.source} lists no photo.")
        by_photo, extra = self._assign(list(found))
        missing = [r.file_name for photo, r in enumerate(self.truth) if photo not in by_photo]
        if extra:
            problem = f"{source}: {some(extra)}: not among the photos of {annotations.source}"
            if not by_photo:
                raise HOIError(f"{problem}. Are these predictions for another split?")
            # Extra photos are harmless. With annotated ones missing too, the split is likely wrong.
            if missing and not ignore_unknown:
                raise HOIError(
                    f"{problem}, while there is no record for {some(missing)}. Are these "
                    f"predictions for another split? {IGNORE_HINT}."
                )
            self.notes["extra"] = f"{problem}, and not scored."
        if missing:
            self.notes["missing"] = (
                f"{source}: no record for {len(missing):,} of the {len(self.truth):,} annotated "
                f"photos ({some(missing)}). Their pairs count as missed."
            )
        self._compare_sizes(by_photo)
        empty = HOIRecord(vocabulary=annotations.vocabulary)
        self.found = [by_photo.get(photo, empty) for photo in range(len(self.truth))]
        if annotations.labelled != Labelled():
            self.found = list(map(annotations.labelled.judged, self.truth, self.found))

    def _assign(self, predictions: list[HOIRecord]) -> tuple[dict[int, HOIRecord], list[str]]:
        """The predictions by their position in `truth`, and the file names that have none."""
        by_photo, extra = {}, []
        for record, photo in zip(predictions, _find_photos(self.truth, predictions), strict=True):
            if record.scores is None and len(record):
                raise HOIError(
                    f"{self.source}: {record.file_name}: the interactions have no scores."
                )
            if photo is None:
                extra.append(record.file_name)
            elif photo in by_photo:
                raise HOIError(
                    f"{self.source}: {record.file_name}: a second record for the annotated photo "
                    f"{self.truth[photo].file_name}. Each photo takes one."
                )
            else:
                by_photo[photo] = record
        return by_photo, extra

    def _compare_sizes(self, by_photo: dict[int, HOIRecord]) -> None:
        resized = []
        for photo, record in by_photo.items():
            sizes = record.width, record.height, self.truth[photo].width, self.truth[photo].height
            if all(sizes) and sizes[:2] != sizes[2:]:
                resized.append("{} ({}x{}, annotated {}x{})".format(record.file_name, *sizes))
        if resized:
            self.notes["resized"] = (
                f"{self.source}: the size differs, so boxes may not line up: {some(resized)}."
            )

    def chunks(self, vocabulary: Vocabulary) -> Iterator[tuple[Table, Table]]:
        """(truth, found) for runs of photos that are small enough to stay in the CPU's cache."""
        sizes = np.cumsum([len(record) + 1 for record in self.found]) // _CHUNK_ROWS
        starts = np.flatnonzero(np.diff(sizes, prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
            found = Table.of(self.found[start:end], vocabulary, start)
            x1, y1, x2, y2 = found.boxes.T
            if len(inverted := np.flatnonzero((x2 < x1) | (y2 < y1))):
                self.notes.setdefault(
                    "inverted",
                    f"{self.source}: {self.found[found.box_photos[inverted[0]]].file_name}: a box "
                    "ends before it starts, and fits nothing. Boxes are x1, y1, x2, y2.",
                )
            yield Table.of(self.truth[start:end], vocabulary, start), found

    def place(self, photo: int, row: int) -> str:
        """Say where a predicted interaction is, for the start of a message."""
        return f"{self.source}: {self.found[photo].file_name}, interaction {row}"


def _find_photos(truth: list[HOIRecord], predictions: list[HOIRecord]) -> list[int | None]:
    """
    The position in `truth` of each prediction's photo. The two files may give paths relative to
    different folders, so "val/1.jpg" also matches an annotated "1.jpg", and "1.jpg" matches an
    annotated "val/1.jpg" if no other annotated path ends that way.
    """
    exact = {record.file_name: photo for photo, record in enumerate(truth)}
    photos = [exact.get(record.file_name) for record in predictions]
    if None not in photos:
        return photos
    taken = set(photos)
    by_path: dict[tuple[str, ...], int] = {}
    by_ending: dict[tuple[str, ...], int | None] = {}
    for position, record in enumerate(truth):
        path = _parts(record.file_name)
        by_path[path] = position
        for end in _endings(path):
            by_ending[end] = None if end in by_ending else position
    for position, record in enumerate(predictions):
        if photos[position] is None:
            path = _parts(record.file_name)
            shorter = (by_path[end] for end in _endings(path) if end in by_path)
            photo = next(shorter, by_ending.get(path))
            photos[position] = None if photo in taken else photo
    return photos


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(normalize("NFC", name).replace("\\", "/")).parts


def _endings(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The path without its first 0, 1, 2... folders, longest first."""
    return [parts[start:] for start in range(max(0, len(parts) - _MAX_PATH_DEPTH), len(parts))]
