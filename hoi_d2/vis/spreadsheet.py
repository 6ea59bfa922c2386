"""CSV files that spreadsheets read correctly: as UTF-8, and without running names as formulas."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

_FORMULA_STARTS = ("=", "+", "-", "@")


def open_table(path: Path) -> TextIO:
    """Open for appending. An empty file gets the byte-order mark by which Excel knows UTF-8."""
    return path.open("a", encoding="utf-8-sig", newline="")


def write_rows(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(stream).writerows([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
