"""Progress bars for work that can take many minutes."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_LOG_SECONDS = 30


def progress_bar(
    items: Iterable[Any] | None, title: str, total: int, **options: Any
) -> "tqdm[Any]":
    """With the time that is left. A log gets it too, but only now and then."""
    if not sys.stderr.isatty():
        options |= {"mininterval": _LOG_SECONDS, "maxinterval": _LOG_SECONDS, "delay": 5}
    return tqdm(items, title, total, **options)
