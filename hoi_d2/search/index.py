"""What one model has seen in the user's files, as an SQLite database in the cache folder."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from itertools import batched
from typing import NamedTuple, Self

from hoi_d2.errors import HOIError
from hoi_d2.files import cache_dir
from hoi_d2.search.packing import TABLES, DamageError, Packed

# A content is named by its digest, so a file that has moved keeps its pictures. Thumbnails have a
# table of their own, which a question does not have to read through.
_SCHEMA = f"""
PRAGMA page_size = 65536;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp, content) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS finished (content PRIMARY KEY, problem) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pictures (
    id INTEGER PRIMARY KEY AUTOINCREMENT, content, time, width, height, checksum,
    {", ".join(TABLES)}
);
CREATE UNIQUE INDEX IF NOT EXISTS by_content ON pictures (content, time);
CREATE TABLE IF NOT EXISTS thumbnails (
    id INTEGER PRIMARY KEY REFERENCES pictures ON DELETE CASCADE, checksum, webp
);
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
"""
_PHOTO_TIME = -1.0  # NULL would not count as a repeat of itself.
_WAIT_SECONDS = 600
# A database that is only full, locked or unreadable must not be thrown away.
_DAMAGE = None, "SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT"


class Picture(NamedTuple):
    """A photo, or the frame of a video at `time`, and its packed observation."""

    content: str
    time: float | None
    width: int
    height: int
    packed: Packed


class Index:
    """Each change is committed at once. Several processes may use one index."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        connection.executescript(_SCHEMA)

    @classmethod
    def run[Result](cls, identity: object, function: Callable[[Self], Result]) -> Result:
        """
        Call `function` with the index for `identity`, which is all that its entries depend on. If
        that proves to be damaged, call it again with an empty one.
        """
        name = hashlib.sha256(repr((identity, _SCHEMA)).encode()).hexdigest()[:24]
        path = cache_dir() / "search" / f"{name}.sqlite"
        # It holds small copies of private photos.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        may_rebuild = True
        while True:
            try:
                with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as connection:
                    return function(cls(connection))
            except sqlite3.DatabaseError as error:
                kind = getattr(error, "sqlite_errorname", None)
                if not may_rebuild or (kind and "_".join(kind.split("_")[:2])) not in _DAMAGE:
                    raise HOIError(f"Cannot use the search index {path}: {error}.") from error
                may_rebuild = False
                for each in path.parent.glob(f"{path.name}*"):
                    each.unlink(missing_ok=True)

    def files(self, folder: str) -> dict[str, tuple[str, str]]:
        """The stamp and the content of each path that is known below a folder."""
        start = os.fsencode(os.path.join(folder, ""))
        rows = self._db.execute(
            "SELECT * FROM files WHERE path BETWEEN ? AND ?", (start, start + b"\xff" * 8)
        )
        return {os.fsdecode(path): (stamp, content) for path, stamp, content in rows}

    def note_files(self, rows: Iterable[tuple[str, str, str]]) -> None:
        """Each row is a path, a stamp that changes with the file, and its content."""
        encoded = [(os.fsencode(path), *rest) for path, *rest in rows]
        with self._db:
            self._db.executemany("REPLACE INTO files VALUES (?, ?, ?)", encoded)

    def forget(self, paths: Iterable[str]) -> None:
        """These files, and every content that no file has any more."""
        with self._db:
            encoded = ((os.fsencode(path),) for path in paths)
            self._db.executemany("DELETE FROM files WHERE path = ?", encoded)
            for table in ("finished", "pictures"):
                self._db.execute(
                    f"DELETE FROM {table} WHERE content NOT IN (SELECT content FROM files)"
                )

    def finished(self) -> dict[str, str]:
        """The contents that need no more reading, each with what was wrong with it, if anything."""
        return dict(self._db.execute("SELECT * FROM finished"))

    def last_time(self, content: str) -> float:
        """How far an unfinished video has got."""
        query = "SELECT coalesce(max(time), ?) FROM pictures WHERE content = ?"
        return self._db.execute(query, (_PHOTO_TIME, content)).fetchone()[0]

    def add(
        self, pictures: Iterable[tuple[Picture, bytes]], finished: Iterable[tuple[str, str]] = ()
    ) -> None:
        """Pictures with their thumbnails, and new entries of `finished`."""
        with self._db:
            for (content, time, width, height, packed), webp in pictures:
                values = [content, _PHOTO_TIME if time is None else time, width, height, *packed]
                query = f"REPLACE INTO pictures VALUES (NULL{', ?' * len(values)})"
                row = self._db.execute(query, values).lastrowid, zlib.crc32(webp), webp
                self._db.execute("INSERT INTO thumbnails VALUES (?, ?, ?)", row)
            self._db.executemany("REPLACE INTO finished VALUES (?, ?)", finished)

    def pictures(self, contents: Collection[str], batch_size: int) -> Iterator[list[Picture]]:
        """In the order in which they lie on the disk."""
        rows = self._db.execute(
            "SELECT * FROM pictures WHERE id IN "
            "(SELECT id FROM pictures WHERE content IN (SELECT value FROM json_each(?)))",
            [json.dumps(list(contents))],
        )
        return (list(map(_picture, batch)) for batch in batched(rows, batch_size, strict=False))

    def picture(self, content: str, time: float | None) -> tuple[Picture, bytes] | None:
        """With its thumbnail. None if another process has just removed it."""
        row = self._db.execute(
            "SELECT pictures.*, thumbnails.checksum, webp FROM pictures LEFT JOIN thumbnails "
            "USING (id) WHERE content = ? AND time = ?",
            (content, _PHOTO_TIME if time is None else time),
        ).fetchone()
        if row and not (isinstance(row[-1], bytes) and zlib.crc32(row[-1]) == row[-2]):
            raise DamageError
        return row and (_picture(row[:-2]), row[-1])


def _picture(row: tuple) -> Picture:
    return Picture(row[1], None if row[2] == _PHOTO_TIME else row[2], row[3], row[4], row[5:])
