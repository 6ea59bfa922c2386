"""The photos and videos that a user's paths stand for, each under a name of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hoi_d2.data.images import PHOTO_SUFFIXES, VIDEO_SUFFIXES
from hoi_d2.errors import HOIError
from hoi_d2.predict.output import is_overlay_folder

_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES


class Source(NamedTuple):
    """A file, and its `file_name` in the results."""

    path: str
    name: str

    @property
    def is_video(self) -> bool:
        return _suffix(self.path) in VIDEO_SUFFIXES


def find_sources(inputs: Sequence[Path], report: Callable[[str], None]) -> list[Source]:
    """
    Names are relative to the input folder, or to the folder of an input file. If two would be
    equal, all are relative to the folder that the inputs have in common.

    Args:
        report: takes a message for each subfolder that cannot be listed.
    """
    roots: dict[str, str] = {}
    for given in map(os.path.abspath, inputs):
        if os.path.isdir(given):
            for path in _walk(given, frozenset(), report):
                roots.setdefault(path, given)
        else:
            roots.setdefault(given, os.path.dirname(given))
    if not roots:
        raise HOIError(
            f"There is no photo or video in {', '.join(map(str, inputs))}. "
            f"These endings count: {' '.join(sorted(_SUFFIXES))}"
        )
    sources = [Source(path, _name(path, root)) for path, root in roots.items()]
    if len({source.name for source in sources}) < len(sources):
        common = os.path.commonpath(list(set(roots.values())))
        sources = [Source(path, _name(path, common)) for path in roots]
    return sources


def _walk(folder: str, parents: frozenset[str], report: Callable[[str], None]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in parents:  # A link leads back up.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        report(f"Cannot list {folder}: {error.strerror}.")
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if os.path.isdir(entry):
            if not is_overlay_folder(Path(entry).resolve()):
                yield from _walk(entry.path, parents | {real}, report)
        # Reading a pipe would never return, but a dangling link deserves its error message.
        elif _suffix(entry.name) in _SUFFIXES and (os.path.isfile(entry) or entry.is_symlink()):
            yield entry.path


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _name(path: str, root: str) -> str:
    relative = path[len(root) :].lstrip(os.sep).replace(os.sep, "/")
    # A file name may hold bytes that are no text, and JSON may not.
    return os.fsencode(relative).decode(errors="backslashreplace")
