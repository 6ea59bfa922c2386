"""Open Images' visual relationships: a CSV row for each, with boxes as shares of the photo."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path, PurePath

from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft, number
from hoi_d2.data.images import photo_size
from hoi_d2.errors import HOIError, some
from hoi_d2.files import PathLike
from hoi_d2.structures import PERSON, name_key

_HEADER = re.compile(r"""(?i)^(?!\s*[{\[<]).*?label[ _]?name[ _]?[12][" ]*([,;\t|])""")
_PEOPLE = "person", "man", "woman", "boy", "girl"
_CORNERS = "xmin", "ymin", "xmax", "ymax"
_VERB = "relationshiplabel"
_COLUMNS = ["imageid", _VERB, *(f"{key}{end}" for end in "12" for key in ("labelname", *_CORNERS))]


def is_open_images(file: DataFile) -> bool:
    with closing(file.lines()) as lines:
        return any(_HEADER.match(line[:1000]) for _, line in islice(lines, 20))


def read_open_images(file: DataFile, photos: Mapping[str, PathLike]) -> NamedRecords:
    """`photos` has the path for each file name. Rows about other photos are left out."""
    by_id = {PurePath(name).stem: name for name in photos}
    names, named = _class_names(file.path.parent), NamedRecords(file)
    drafts: dict[str, tuple[Draft, dict[tuple, int]]] = {}
    absent: dict[str, None] = {}
    for where, row in _rows(file):
        with file.record(where):
            if not row[_VERB]:
                raise HOIError("it has no RelationshipLabel")
            if (key := row["imageid"]) not in by_id:
                absent[key] = None
                continue
            if key not in drafts:
                drafts[key] = Draft(by_id[key], *photo_size(photos[by_id[key]])), {}
            draft, verb = drafts[key][0], row[_VERB]
            subject = _add_box(*drafts[key], row, "1", names)
            # "is" gives a thing a quality, such as its material.
            if name_key(verb) != "is":
                thing = _add_box(*drafts[key], row, "2", names)
                if draft.is_person(subject):
                    draft.relate(subject, verb, thing)
    if absent and not drafts:
        raise file.error(
            "its boxes are shares of each photo's size, so the photos are needed. Give their "
            f"folder with --images. They have names like {next(iter(absent))}.jpg"
        )
    if absent:
        file.warn(f"left out, as their photos are not at hand: {some(list(absent))}")
    for key, (draft, _) in drafts.items():
        draft.add_to(named, key)
    return named


def _rows(file: DataFile) -> Iterator[tuple[str, dict[str, str]]]:
    """The cells of each line below the header, by their column's name in lower case."""
    keys, delimiter = [], ""
    for line_number, line in file.lines():
        header = _HEADER.match(line[:1000])
        if not (delimiter := header[1] if header else delimiter):
            continue
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
        except csv.Error as problem:
            raise file.error(f"line {line_number}: {problem}") from None
        if header:
            keys = [re.sub("^relation.*", _VERB, name_key(x).replace("_", "")) for x in cells]
            if missing := [key for key in _COLUMNS if key not in keys]:
                raise file.error(f"the header lacks {some(missing)}")
        elif any(cells):
            yield f"line {line_number}", dict(zip_longest(keys, cells, fillvalue=""))


def _class_names(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.glob("*.csv") if "description" in path.name.lower())
    rows = (re.split("[,;\t]", line, maxsplit=1) for p in paths for _, line in DataFile(p).lines())
    return {row[0].strip(' "'): row[-1].strip(' "\r\n').lower() for row in rows}


def _add_box(
    draft: Draft, rows: dict[tuple, int], row: dict[str, str], end: str, names: dict[str, str]
) -> int:
    """The same box in several rows is one thing."""
    label = row[f"labelname{end}"]
    if label.lower().startswith(("/m/", "/g/")) and label not in names:
        raise HOIError(f"{label} has no name. Put the class-descriptions CSV beside this file")
    label = names.get(label, label)
    label = PERSON if name_key(label) in _PEOPLE else label
    shares = [number(row[key + end], key + end) for key in _CORNERS]
    if not all(-0.01 <= share <= 1.01 for share in shares):
        raise HOIError("coordinates must be shares of the photo's size, from 0 to 1")
    if (key := (label, *shares)) not in rows:
        sides = [draft.width, draft.height] * 2
        rows[key] = draft.add_box(label, [x * side for x, side in zip(shares, sides, strict=True)])
    return rows[key]
