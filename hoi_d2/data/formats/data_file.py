"""Reading plain or gzipped files, with messages that name the file and the record."""

import gzip
import io
import logging
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec

from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike

logger = logging.getLogger(__name__)

MAX_BYTES = 4 << 30
"""The most text held at once: a JSON file once unpacked, or one line of JSON Lines."""
_CHUNK = 1 << 24
_WEB_PAGE = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)\b")


@dataclass
class Problems:
    """Messages, each of which names a file and a record. Warnings leave the data usable."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class DataFile:
    """
    A file of annotations or predictions, unpacked with gzip if its name ends in ".gz".

    Args:
        problems: takes the messages about single records, which are then skipped.
            Without it the first bad record raises `HOIError`, and warnings are logged.
    """

    def __init__(self, path: PathLike, problems: Problems | None = None) -> None:
        self.path = Path(path)
        self.problems = problems

    def error(self, problem: object) -> HOIError:
        return HOIError(f"{self.path}: {str(problem).rstrip('.')}.")

    def warn(self, problem: str) -> None:
        report = logger.warning if self.problems is None else self.problems.warnings.append
        report(str(self.error(problem)))

    @contextmanager
    def record(self, where: str) -> Iterator[None]:
        """Add the file and a record's place, such as "line 3", to any error in the block."""
        try:
            yield
        except (HOIError, msgspec.DecodeError, OverflowError, RecursionError) as problem:
            error = self.error(f"{where}: {problem}")
            if self.problems is None:
                raise error from None
            self.problems.errors.append(str(error))

    @property
    def suffix(self) -> str:
        """The lower-case ending, not counting ".gz"."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            unpack: Any = gzip.open if is_gzipped(self.path) else nullcontext
            with self.path.open("rb") as stored, unpack(stored) as stream:
                if any(_WEB_PAGE.match(layer.peek(1024)[:1024]) for layer in (stored, stream)):
                    raise self.error(
                        "This is a web page. The download probably saved a sign-in, warning or "
                        "preview page in place of the file. Download it again in a browser"
                    )
                yield stream
        except UnicodeDecodeError:
            raise self.error("this is not UTF-8 text. Save it as UTF-8") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as problem:
            raise self.error(f"the file is damaged or cut short ({problem})") from None

    def _within_limit(self, text: str) -> str:
        if len(text) > MAX_BYTES:
            raise self.error(f"over {MAX_BYTES >> 30} GiB in one piece. Use JSON Lines")
        return text

    def lines(self) -> Generator[tuple[int, str]]:
        """The lines that are not blank, with their 1-based numbers."""
        with self.open() as content, io.TextIOWrapper(content, "utf-8-sig") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_BYTES + 1), ""), 1):
                if not self._within_limit(line).isspace():
                    yield number, line

    @cached_property
    def text(self) -> str:
        with self.open() as content, io.TextIOWrapper(content, "utf-8-sig") as stream:
            # Asking for the whole limit in one read would reserve that much memory.
            chunks = islice(iter(lambda: stream.read(_CHUNK), ""), MAX_BYTES // _CHUNK + 1)
            return self._within_limit("".join(chunks))

    def decode(self, schema: Any) -> Any:
        """The whole file as JSON of the given msgspec type. Numbers may be written as strings."""
        try:
            return msgspec.json.decode(self.text, type=schema, strict=False)
        except (msgspec.DecodeError, RecursionError) as problem:
            raise self.error(re.sub(r"\(byte (\d+)\)", self._line_of, str(problem))) from None

    def _line_of(self, byte: re.Match[str]) -> str:
        line = self.text.encode().count(b"\n", 0, int(byte[1])) + 1
        return f"(line {line}, byte {byte[1]})"

    @cached_property
    def outline(self) -> dict[str, msgspec.Raw] | list[msgspec.Raw]:
        """The top level of a JSON file, with the values still to be decoded."""
        return self.decode(dict[str, msgspec.Raw] | list[msgspec.Raw])

    def entries(self, schema: Any, items: Iterable[Any]) -> list[tuple[str, Any]]:
        """Each undecoded item of a JSON list as the given type, with its place for messages."""
        decoder = msgspec.json.Decoder(schema, strict=False)
        entries = []
        for number, raw in enumerate(items, 1):
            with self.record(where := f"record {number}"):
                entries.append((where, decoder.decode(raw)))
        return entries


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"
