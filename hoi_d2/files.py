"""Writing files so that an interruption loses nothing, and a failure names the file."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

PathLike = str | os.PathLike[str]


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Add `path` to a system error that names no file, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".partial-" in str(error.filename)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once the block has written it whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        with naming(path):
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(path: PathLike, content: bytes | str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def cache_dir() -> Path:
    """Where converted networks and stored features go. Everything in it can be deleted."""
    return Path(os.environ.get("HOI_D2_CACHE") or user_cache_path("hoi_d2"))


def text_digest(text: str) -> str:
    """A short name for any text, for a file in the cache."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def file_digest(path: PathLike) -> str:
    """The SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
