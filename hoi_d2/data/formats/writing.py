"""Writing plain or gzipped files so that an interruption leaves no partial file."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import msgspec

from hoi_d2.data.formats.data_file import is_gzipped
from hoi_d2.files import PathLike, atomic_path


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A stream that becomes `path` once it is written whole, gzipped if the name ends in ".gz"."""
    opener: Any = gzip.open if is_gzipped(path) else open
    with atomic_path(path) as temporary, opener(temporary, "wb") as stream:
        yield stream


def write_json(path: PathLike, content: object) -> None:
    with writing(path) as stream:
        stream.write(msgspec.json.encode(content) + b"\n")
