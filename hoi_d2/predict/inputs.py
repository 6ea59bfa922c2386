"""The photos and videos that a user's paths stand for, each under a name of its own."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hoi_d2.data.images import PHOTO_SUFFIXES, VIDEO_SUFFIXES
from hoi_d2.errors import HOIError, some
from hoi_d2.predict.output import is_overlay_folder

_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES


class InputFile(NamedTuple):
    """A file, and its `file_name` in the results."""

    path: str
    name: str

    @property
    def is_video(self) -> bool:
        return _suffix(self.path) in VIDEO_SUFFIXES


class Inputs:
    """
    Attributes:
        files: named relative to their input folder, or to the folder of an input file. If two
            names would be equal, all are relative to the folder that the inputs have in common.
        others: the names of the files in the folders that are no known photo or video.
        problems: a message for each subfolder that cannot be listed.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.others: list[str] = []
        self.problems: list[str] = []
        roots: dict[str, str] = {}
        for given in map(os.path.abspath, paths):
            if not os.path.isdir(given):
                roots.setdefault(given, os.path.dirname(given))
                continue
            for path in self._walk(given, frozenset()):
                if _suffix(path) in _SUFFIXES:
                    roots.setdefault(path, given)
                else:
                    self.others.append(_name(path, given))
        if not roots:
            found = f", only {some(self.others)}" if self.others else ""
            raise HOIError(
                f"There is no photo or video in {', '.join(map(str, paths))}{found}. "
                f"These endings count: {' '.join(sorted(_SUFFIXES))}"
            )
        self.files = [InputFile(path, _name(path, root)) for path, root in roots.items()]
        if len({file.name for file in self.files}) < len(self.files):
            common = os.path.commonpath(list(set(roots.values())))
            self.files = [InputFile(path, _name(path, common)) for path in roots]

    def _walk(self, folder: str, parents: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in parents:  # A link leads back up.
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self.problems.append(f"Cannot list {folder}: {error.strerror}.")
            return
        for entry in entries:
            if entry.name.startswith("."):
                continue
            # Only a link needs a call to the system.
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():
                if not is_overlay_folder(Path(entry).resolve()):
                    yield from self._walk(entry.path, parents | {real})
            # Reading a pipe would never return, but a dangling link deserves its error message.
            elif is_link or entry.is_file():
                yield entry.path


def _suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def _name(path: str, root: str) -> str:
    relative = path[len(root) :].lstrip(os.sep).replace(os.sep, "/")
    # A file name may hold bytes that are no text, and JSON may not.
    return (
        relative if relative.isascii() else os.fsencode(relative).decode(errors="backslashreplace")
    )
