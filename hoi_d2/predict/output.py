"""The files of a prediction run. Earlier results are continued or replaced only on request."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from hoi_d2.data.formats.jsonl import append_line
from hoi_d2.errors import HOIError
from hoi_d2.files import write_atomically
from hoi_d2.inference.output_folder import OutputFolder, default_folders
from hoi_d2.structures import HOIRecord
from hoi_d2.vis.spreadsheet import append_interactions, keep_interactions

PREDICTIONS, EVENTS, OVERLAYS = "predictions.jsonl", "events.csv", "overlays"
INTERACTIONS = "interactions.csv"
_STATE = ".predict.json"


class _Line(msgspec.Struct):
    file_name: str


def is_overlay_folder(path: Path) -> bool:
    """Whether this folder holds the overlays of a run."""
    return path.name == OVERLAYS and (path.parent / _STATE).exists()


class PredictionFolder(OutputFolder):
    """
    Args:
        settings: all that the results depend on, as JSON values. A resumed run must match them.
    """

    def __init__(
        self, path: Path, settings: dict[str, Any], *, resume: bool, overwrite: bool
    ) -> None:
        self.predictions, self.events = path / PREDICTIONS, path / EVENTS
        self._table, self._state = path / INTERACTIONS, path / _STATE
        self._settings, self._resume, self._overwrite = settings, resume, overwrite
        super().__init__(path, "predict", self._files_of_release_one())

    def _files_of_release_one(self) -> Iterator[str]:
        if self._state.exists():
            yield from (PREDICTIONS, EVENTS)
            with suppress(OSError, HOIError):
                for name in self._done():
                    is_kept = name.lower().endswith((".jpg", ".mp4"))
                    ends = [""] if is_kept else [".jpg", ".mp4"]
                    yield from (f"{OVERLAYS}/{name}{end}" for end in ends)

    @classmethod
    def choose(
        cls, path: Path | None, settings: dict[str, Any], *, resume: bool, overwrite: bool
    ) -> Self:
        """
        With no path: the first unused of output/predict, output/predict-2 and so on, or, to
        resume or overwrite, the last one used with these inputs.
        """
        if path is not None:
            return cls(path, settings, resume=resume, overwrite=overwrite)
        *earlier, unused = (
            cls(path, settings, resume=resume, overwrite=overwrite)
            for path in default_folders("predict")
        )
        for folder in reversed(earlier) if resume or overwrite else ():
            if folder._state.exists() and folder._saved()[0].get("INPUT") == settings["INPUT"]:
                return folder
        return unused

    def plan(self, overlays: Iterable[str], inputs: Iterable[str | Path]) -> None:
        """Raise unless the run may write these overlays and its other files. Changes nothing."""
        self._names = [PREDICTIONS, EVENTS, INTERACTIONS, *overlays]
        self.check(self._names, inputs, resume=self._resume)
        self._inputs = inputs
        self._is_continued = self._resume and self._has_results()
        if self._is_continued:
            earlier, _ = self._saved()
            for key, value in self._settings.items():
                if earlier.get(key) != value:
                    raise HOIError(
                        f"Cannot resume {self.path}: its {key} was {earlier.get(key)}, and is now "
                        f"{value}. Repeat the earlier command, or change --output."
                    )
        elif self._has_results() and not self._overwrite:
            raise HOIError(
                f"{self.path} holds the results of an earlier run. Add --resume to continue it "
                "or --overwrite to replace it, or change --output."
            )

    def _has_results(self) -> bool:
        return any(_size(self.path / name) for name in self.listed_files())

    @contextmanager
    def opened(self) -> Iterator[set[str]]:
        """Take the folder for this run, and yield the names that are done already."""
        with self.locked():
            self.plan(self._names[3:], self._inputs)
            self._has_begun = False
            if self._is_continued:
                unfinished = self._saved()[1]
                for path in self.predictions, self.events:
                    if unfinished.get(path.name, _size(path)) < _size(path):
                        os.truncate(path, unfinished[path.name])
            if self._is_continued or not self._has_results():
                self.begin()
            done = self._done(mend=True) if self._is_continued else set()
            # A table that was deleted stays so, because a new one would lack the earlier rows.
            self._has_table = not done or self._table.exists()
            if self._is_continued:
                keep_interactions(self._table, done)
            yield done

    def append(self, record: HOIRecord) -> None:
        """The line comes last, because it marks a photo as done."""
        if self._has_table:
            append_interactions(self._table, record)
        append_line(self.predictions, record)

    def begin(self) -> None:
        """Call this before writing. An earlier run's files go only now that there is a result."""
        if self._has_begun:
            return
        self._has_begun = True
        if not self._is_continued:
            inputs = {Path(path).resolve() for path in self._inputs}
            self.remove(n for n in self.own_files() if (self.path / n).resolve() not in inputs)
        self.claim(self._names)
        self._save(unfinished={})
        self.predictions.touch()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block does not finish, a resumed run drops what it appended."""
        self._save(unfinished={path.name: _size(path) for path in (self.predictions, self.events)})
        yield
        self._save(unfinished={})

    def _save(self, unfinished: dict[str, int]) -> None:
        state = {"settings": self._settings, "unfinished": unfinished}
        write_atomically(self._state, json.dumps(state, indent=2))

    def _saved(self) -> tuple[dict[str, Any], dict[str, int]]:
        try:
            state = json.loads(self._state.read_bytes())
            return dict(state["settings"]), dict(state["unfinished"])
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            raise HOIError(f"{self._state} is damaged. Start again in another --output.") from None

    def _done(self, mend: bool = False) -> set[str]:
        """The names that have a whole line. `mend` removes half a line from the end."""
        done = set()
        with self.predictions.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    if mend:
                        os.truncate(self.predictions, lines.tell() - len(line))
                    break
                try:
                    done.add(msgspec.json.decode(line, type=_Line).file_name)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    raise HOIError(
                        f"Line {number} of {self.predictions} is damaged. Delete it, and resume."
                    ) from None
        return done


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
