"""Putting each photo's predictions beside its annotations, and saying what does not fit."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from unicodedata import normalize

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import HOIError, some
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import Action, HOIRecord, Vocabulary

_CHUNK_ROWS = 1 << 16
_IGNORE = "--ignore-unknown leaves such predictions out"


@dataclass(eq=False)
class Alignment:
    """
    Attributes:
        truth, found: one record each for every annotated photo. They are ordered by file name,
            which is the official order and decides tied scores.
        source: where the predictions came from, for messages.
        ignore_unknown: whether foreign photos and names are notes, where they would be errors.
    """

    truth: list[HOIRecord]
    found: list[HOIRecord]
    source: str
    ignore_unknown: bool
    notes: list[str] = field(default_factory=list)
    _topics: set[str] = field(default_factory=set)

    def chunks(self, vocabulary: Vocabulary) -> Iterator[tuple[Table, Table]]:
        """(truth, found) for runs of photos that are small enough to stay in the CPU's cache."""
        sizes = np.cumsum([len(record) + 1 for record in self.found]) // _CHUNK_ROWS
        starts = np.flatnonzero(np.diff(sizes, prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
            found = Table.of(self.found[start:end], vocabulary, start)
            x1, y1, x2, y2 = found.boxes.T
            if len(inverted := np.flatnonzero((x2 < x1) | (y2 < y1))):
                self.note_once(
                    "inverted",
                    f"{self.source}: {self.found[found.box_photos[inverted[0]]].file_name}: a box "
                    "ends before it starts, and fits nothing. Boxes are x1, y1, x2, y2.",
                )
            yield Table.of(self.truth[start:end], vocabulary, start), found

    def note_once(self, topic: str, text: str) -> None:
        """Note the first case of something that may occur in every chunk."""
        if topic not in self._topics:
            self._topics.add(topic)
            self.notes.append(text)

    def place(self, photo: int, row: int) -> str:
        """Names a predicted interaction."""
        return f"{self.source}: {self.found[photo].file_name}, interaction {row}"

    def check_names(
        self, vocabulary: Vocabulary, *, objects: bool, strict: bool, excused: Collection[Action]
    ) -> None:
        """
        Report the predicted names that `vocabulary` lacks.

        Args:
            objects: whether the class of an interaction's object is scored.
            strict: whether an unknown name is an error. It always is when no verb is known.
            excused: actions that the data set has and these annotations leave out.
        """
        excused_keys = {action.key for action in excused}
        unknown: dict[str, str] = {}
        tables: dict[Vocabulary, tuple[np.ndarray, ...]] = {}
        any_known = False
        for photo, record in enumerate(self.found):
            own = record.vocabulary
            if own not in tables:
                classes, actions = own.ids_in(vocabulary)
                allowed = np.array([action.key in excused_keys for action in own.actions], bool)
                bad_classes = np.append((classes < 0) & objects, False)
                tables[own] = actions >= 0, (actions < 0) & ~allowed, bad_classes
            known_action, bad_action, bad_class = tables[own]
            any_known = any_known or known_action[record.actions].any()
            for kind, bad, names in (
                ("verb", bad_action, own.actions),
                ("object", bad_class, own.objects),
            ):
                if bad.any():
                    used = record.actions if kind == "verb" else record.object_classes
                    ids, first_rows = np.unique(used, return_index=True)
                    for index, row in zip(ids[bad[ids]], first_rows[bad[ids]], strict=True):
                        unknown.setdefault(f"{kind} {str(names[index])!r}", self.place(photo, row))
        if not unknown:
            return
        problem = _unknown_names(unknown, vocabulary)
        if not any_known:
            raise HOIError(f"{problem} No verb is shared: is the model for another data set?")
        if strict and not self.ignore_unknown:
            raise HOIError(f"{problem} {_IGNORE}.")
        self.notes.append(f"{problem} Such predictions are not scored.")


def _unknown_names(unknown: dict[str, str], vocabulary: Vocabulary) -> str:
    first, *others = unknown
    known = [f"verb {str(action)!r}" for action in vocabulary.actions]
    known += [f"object {name!r}" for name in vocabulary.objects]
    message = f"{unknown[first]}: the annotations have no {first}"
    if close := difflib.get_close_matches(first, known, n=1, cutoff=0.8):
        message += f" (the nearest is the {close[0]})"
    return f"{message}, nor {some(others)}." if others else f"{message}."


def align(
    annotations: Annotations, predictions: Iterable[HOIRecord], source: str, ignore_unknown: bool
) -> Alignment:
    truth = sorted(annotations.records, key=lambda record: record.file_name)
    if not truth:
        raise HOIError(f"{annotations.source} lists no photo.")
    predictions = list(predictions)
    found: dict[int, HOIRecord] = {}
    strangers, resized = [], []
    for record, photo in zip(predictions, _find_photos(truth, predictions), strict=True):
        if record.scores is None and len(record):
            raise HOIError(f"{source}: {record.file_name}: the interactions have no scores.")
        if photo is None:
            strangers.append(record.file_name)
        elif photo in found:
            raise HOIError(
                f"{source}: {record.file_name}: a second record for the annotated photo "
                f"{truth[photo].file_name}. Each photo takes one."
            )
        else:
            found[photo] = record
            ours, theirs = (record.width, record.height), (truth[photo].width, truth[photo].height)
            if all(ours + theirs) and ours != theirs:
                resized.append(
                    "{} ({}x{}, annotated {}x{})".format(record.file_name, *ours, *theirs)
                )

    missing = [record.file_name for photo, record in enumerate(truth) if photo not in found]
    notes = []
    if strangers:
        problem = f"{source}: {some(strangers)}: not among the photos of {annotations.source}"
        if not found:
            raise HOIError(f"{problem}. Are these predictions for another split?")
        # Extra photos are harmless. With annotated ones missing too, the split is likely wrong.
        if missing and not ignore_unknown:
            raise HOIError(
                f"{problem}, while there is no record for {some(missing)}. Are these predictions "
                f"for another split? {_IGNORE}."
            )
        notes.append(f"{problem}, and not scored.")
    if missing:
        notes.append(
            f"{source}: no record for {len(missing):,} of the {len(truth):,} annotated photos "
            f"({some(missing)}). Their pairs count as missed."
        )
    if resized:
        notes.append(f"{source}: the size differs, so boxes may not line up: {some(resized)}.")
    nothing = HOIRecord(vocabulary=annotations.vocabulary)
    aligned = [found.get(photo, nothing) for photo in range(len(truth))]
    return Alignment(truth, aligned, source, ignore_unknown, notes)


def _find_photos(truth: list[HOIRecord], predictions: list[HOIRecord]) -> list[int | None]:
    """
    The position in `truth` of each prediction's photo. The two files may count folders from
    different places, so a name also fits one that it ends with, or the only one that ends with it.
    """
    exact = {record.file_name: photo for photo, record in enumerate(truth)}
    photos = [exact.get(record.file_name) for record in predictions]
    if None not in photos:
        return photos
    taken = set(photos)
    parts = [_parts(record.file_name) for record in truth]
    whole = {path: photo for photo, path in enumerate(parts)}
    endings = [(end, photo) for photo, path in enumerate(parts) for end in _endings(path)]
    counts = Counter(end for end, _ in endings)
    only = {end: photo for end, photo in endings if counts[end] == 1}
    for position, record in enumerate(predictions):
        if photos[position] is None:
            path = _parts(record.file_name)
            photo = next((whole[end] for end in _endings(path) if end in whole), only.get(path))
            photos[position] = None if photo in taken else photo
    return photos


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(normalize("NFC", name).replace("\\", "/")).parts


def _endings(parts: tuple[str, ...], most: int = 16) -> list[tuple[str, ...]]:
    return [parts[start:] for start in range(max(0, len(parts) - most), len(parts))]
