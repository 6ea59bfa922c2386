"""CSV files that spreadsheets read correctly: as UTF-8, and without running names as formulas."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal, TextIO

import numpy as np

from hoi_d2.files import atomic_path, naming
from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.vis.wording import describe, is_interaction

_FORMULA_STARTS = ("=", "+", "-", "@")
_CORNERS = "x1", "y1", "x2", "y2"
BOX_COLUMNS = [*(f"person_{c}" for c in _CORNERS), "object", *(f"object_{c}" for c in _CORNERS)]

INTERACTION_COLUMNS = [
    *("file_name", "time", "who", "verb", "role", "with", "phrase", "score"),
    *BOX_COLUMNS,
]


def box_cells(record: HOIRecord, row: int) -> list[object]:
    """The `BOX_COLUMNS` of one interaction. A cell is None where there is no object."""
    person, thing = record.boxes[[record.subjects[row], record.objects[row]]].round(1).tolist()
    if record.objects[row] == NO_OBJECT:
        return [*person, *[None] * 5]
    return [*person, record.vocabulary.objects[record.classes[record.objects[row]]], *thing]


def interaction_rows(record: HOIRecord) -> list[list[object]]:
    """One row of `INTERACTION_COLUMNS` for each interaction."""
    vocabulary, rows = record.vocabulary, []
    for row in np.flatnonzero(is_interaction(record)).tolist():
        who, _, target = describe(record, row)
        phrase = vocabulary.phrases[record.actions[row]] if vocabulary.phrases else None
        score = None if record.scores is None else round(float(record.scores[row]), 4)
        names = who, *vocabulary.actions[record.actions[row]], target or None, phrase
        rows.append([record.file_name, record.time, *names, score, *box_cells(record, row)])
    return rows


def append_interactions(path: Path, record: HOIRecord) -> None:
    append_rows(path, INTERACTION_COLUMNS, interaction_rows(record))


def keep_interactions(path: Path, file_names: Iterable[str]) -> None:
    """Drop the rows of other files, and half a row, as a stopped run may leave them."""
    names = set(map(_as_text, file_names))
    # A table that a spreadsheet has saved in its own way is left as it is.
    with suppress(FileNotFoundError, UnicodeDecodeError), _opened(path, "r") as table:
        if next(rows := csv.reader(table), None) == INTERACTION_COLUMNS:
            with atomic_path(path) as temporary, _opened(temporary, "w") as kept:
                whole = (r for r in rows if len(r) == len(INTERACTION_COLUMNS) and r[0] in names)
                csv.writer(kept).writerows(chain([INTERACTION_COLUMNS], whole))


def append_rows(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A new file gets its header first. Text that would run as a formula gets an apostrophe."""
    with naming(path), _opened(path, "a") as table:
        rows = chain([columns] * (table.tell() == 0), rows)
        csv.writer(table).writerows([_as_text(cell) for cell in row] for row in rows)


def _opened(path: Path, mode: Literal["r", "w", "a"]) -> TextIO:
    """An empty file gets the byte-order mark by which Excel knows UTF-8."""
    return path.open(mode, encoding="utf-8-sig", newline="")


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
