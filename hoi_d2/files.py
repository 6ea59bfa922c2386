"""Writing files so that an interruption loses nothing."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from hoi_d2.errors import HOIError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only once the block has written it whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked_folder(folder: Path, lock_name: str) -> Iterator[None]:
    """Create the folder, and keep other runs out of it. A killed run leaves no lock."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / lock_name).acquire(timeout=0)
    except Timeout:
        raise HOIError(f"Another run is writing to {folder}. Choose another folder.") from None
    with lock:
        yield


def cache_dir() -> Path:
    """Where converted networks and stored features go. Everything in it can be deleted."""
    return Path(os.environ.get("HOI_D2_CACHE") or user_cache_path("hoi_d2"))


def file_digest(path: PathLike) -> str:
    """The SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
