"""The error for mistakes that a user can put right."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hoi_d2.environment import MissingLibraryError


class HOIError(ValueError):
    """Bad input. The message names the cause and the remedy, and needs no traceback."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a user's mistake, or a file that cannot be used, into one message and exit status 1."""
    try:
        yield
    except (HOIError, OSError, MissingLibraryError) as error:
        path = getattr(error, "filename", None)
        sys.exit(f"Error: {path}: {error.strerror}." if path else f"Error: {error}")  # type: ignore[union-attr]


def some(names: list[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
