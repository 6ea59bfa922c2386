"""A photo's record, put together box by box, for the formats of general labelling tools."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, PERSON, name_key

MAX_XML_BYTES = 1 << 30
_CHUNK = 1 << 16


@dataclass
class Draft:
    """A size of 0 is not known."""

    file_name: str
    width: float = 0
    height: float = 0
    labels: list[str] = field(default_factory=list)
    boxes: list[list[float]] = field(default_factory=list)
    unlabelled: list[bool] = field(default_factory=list)
    interactions: dict[tuple[int, int, str], None] = field(default_factory=dict)

    def add_box(self, label: str | None, box: Iterable[float], unlabelled: bool = False) -> int:
        """Takes continuous x1, y1, x2, y2 in pixels, and gives the box's row."""
        if not (label and label.strip()):
            raise HOIError("a box has no name")
        self.labels.append(label)
        self.boxes.append(list(box))
        self.unlabelled.append(unlabelled)
        return len(self.boxes) - 1

    def is_person(self, row: int) -> bool:
        return name_key(self.labels[row]) == PERSON

    def relate(self, subject: int, verb: str, thing: int = NO_OBJECT) -> None:
        self.interactions[subject, thing, verb] = None

    def add_to(self, named: NamedRecords, where: str) -> None:
        if not self.file_name.strip():
            raise HOIError("the photo has no file name")
        if not all(0 <= side < 1 << 31 for side in (self.width, self.height)):
            raise HOIError(f"a photo cannot be {self.width:g}x{self.height:g}")
        named.add(
            where,
            self.labels,
            [(verb, None) for *_, verb in self.interactions],
            file_name=self.file_name.strip().replace("\\", "/"),
            width=round(self.width) or None,
            height=round(self.height) or None,
            boxes=np.array(self.boxes).reshape(-1, 4),
            unlabelled=self.unlabelled if any(self.unlabelled) else None,
            subjects=np.array([subject for subject, *_ in self.interactions]),
            objects=np.array([thing for _, thing, _ in self.interactions]),
        )


def number(text: str | None, what: str) -> float:
    """With a decimal point or a decimal comma."""
    try:
        if math.isfinite(value := float((text or "").replace(",", "."))):
            return value
    except ValueError:
        pass
    raise HOIError(f"{what} is missing" if text is None else f"{what} is {text!r}, not a number")


def around(points: np.ndarray) -> list[float]:
    """The box of (N, 2) points."""
    return [*points.min(axis=0), *points.max(axis=0)]


def read_xml(file: DataFile) -> Element:
    with file.open() as stream:
        # Asking for the whole limit in one read would reserve that much memory for each file.
        chunks = islice(iter(lambda: stream.read(_CHUNK), b""), MAX_XML_BYTES // _CHUNK + 1)
        if len(content := b"".join(chunks)) > MAX_XML_BYTES:
            raise file.error(f"over {MAX_XML_BYTES >> 30} GiB of XML. Export it in parts")
    try:
        return ElementTree.fromstring(content.lstrip(b" \t\r\n"), forbid_dtd=True)
    except DefusedXmlException:
        raise file.error(
            "XML with a DOCTYPE is not read, as its entities could expand without limit or refer "
            "to other files. Remove that part"
        ) from None
    except (ParseError, ValueError, LookupError) as problem:
        raise file.error(f"this is not valid XML ({problem})") from None
