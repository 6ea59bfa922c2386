"""The folder that a run writes to. Earlier results are continued or replaced only on request."""

import hashlib
import json
import os
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, Self

import msgspec

from hoi_d2.errors import HOIError
from hoi_d2.files import atomic_path, locked_folder

_DEFAULT = "output/predict"
_STATE = ".predict.json"
_OVERLAYS = "overlays"
_LONGEST_FILE_NAME = 255


class _Line(msgspec.Struct):
    file_name: str


def is_overlay_folder(folder: Path) -> bool:
    return folder.name == _OVERLAYS and (folder.parent / _STATE).exists()


class OutputFolder:
    """
    Args:
        settings: all that the results depend on, as JSON values. A resumed run must match them.
    """

    def __init__(
        self, path: Path, settings: dict[str, Any], *, resume: bool, overwrite: bool
    ) -> None:
        self.path = path
        self.predictions = path / "predictions.jsonl"
        self.events = path / "events.csv"
        self.overlays = path / _OVERLAYS
        self._state = path / _STATE
        self._settings, self._resume, self._overwrite = settings, resume, overwrite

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
        used = []
        for number in count(1):
            path = Path(_DEFAULT if number == 1 else f"{_DEFAULT}-{number}")
            folder = cls(path, settings, resume=resume, overwrite=overwrite)
            if not folder._results():
                break
            if folder._state.exists() and folder._saved()[0].get("INPUT") == settings["INPUT"]:
                used.append(folder)
        return used[-1] if used and (resume or overwrite) else folder

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Raise unless the run may write here. Changes nothing."""
        ours = [path.resolve() for path in (self.predictions, self.events, self.overlays)]
        for path in inputs:
            if any(path.resolve().is_relative_to(target) for target in ours):
                raise HOIError(f"The run would write over its input {path}. Change --output.")
        if not (results := self._results()):
            return
        if not self._state.exists():
            raise HOIError(f"{results[0]} exists, and predict did not write it. Change --output.")
        if self._resume:
            earlier, _ = self._saved()
            for key, value in self._settings.items():
                if earlier.get(key) != value:
                    raise HOIError(
                        f"Cannot resume {self.path}: its {key} was {earlier.get(key)}, and is now "
                        f"{value}. Repeat the earlier command, or change --output."
                    )
        elif not self._overwrite:
            raise HOIError(
                f"{self.path} holds the results of an earlier run. Add --resume to continue it "
                "or --overwrite to replace it, or change --output."
            )

    @contextmanager
    def opened(self) -> Iterator[set[str]]:
        """Take the folder for this run, and yield the names that are done already."""
        with locked_folder(self.path, ".predict.lock"):
            self.check()
            if self._resume and self._results():
                done = self._recover()
            else:
                done = set()
                self.predictions.unlink(missing_ok=True)
                self.events.unlink(missing_ok=True)
                if self.overlays.exists():
                    shutil.rmtree(self.overlays)
            self._save(unfinished={})
            self.predictions.touch()
            yield done

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block does not finish, a resumed run drops what it appended."""
        files = self.predictions, self.events
        self._save(unfinished={path.name: _size(path) for path in files})
        yield
        self._save(unfinished={})

    def overlay_path(self, name: str, suffix: str, names: Container[str]) -> Path:
        """a.jpg stays a.jpg, and a.png becomes a.png.jpg, unless that is one of all the `names`."""
        path = PurePosixPath(name)
        if path.suffix.lower() != suffix:
            path = PurePosixPath(name + suffix)
            if str(path) in names or len(path.name.encode()) > _LONGEST_FILE_NAME:
                digest = hashlib.sha256(name.encode()).hexdigest()[:12]
                path = path.with_name(f"{path.name[:50]}-{digest}{suffix}")
        return self.overlays / path

    def _results(self) -> list[Path]:
        found = [path for path in (self.predictions, self.events) if _size(path)]
        if self.overlays.exists() and any(self.overlays.iterdir()):
            found.append(self.overlays)
        return found

    def _save(self, unfinished: dict[str, int]) -> None:
        with atomic_path(self._state) as path:
            state = {"settings": self._settings, "unfinished": unfinished}
            path.write_text(json.dumps(state, indent=2))

    def _saved(self) -> tuple[dict[str, Any], dict[str, int]]:
        try:
            state = json.loads(self._state.read_bytes())
            return dict(state["settings"]), dict(state["unfinished"])
        except (ValueError, KeyError, TypeError):
            raise HOIError(f"{self._state} is damaged. Start again in another --output.") from None

    def _recover(self) -> set[str]:
        _, unfinished = self._saved()
        for path in self.predictions, self.events:
            if unfinished.get(path.name, _size(path)) < _size(path):
                os.truncate(path, unfinished[path.name])
        done = set()
        with self.predictions.open("ab+") as lines:
            lines.seek(0)
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    lines.truncate(lines.tell() - len(line))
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
