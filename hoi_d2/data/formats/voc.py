"""Pascal VOC: one XML file for each photo. A person's `actions` have no object."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft, number, read_xml
from hoi_d2.errors import HOIError

_FLAGS = {"1": True, "true": True, "0": False, "false": False}


def read_voc(source: DataFile, paths: Sequence[Path]) -> NamedRecords:
    """`source` is the one file, or the folder that holds them."""
    named, roots = NamedRecords(source), []
    for path in paths:
        with source.record(path.name):
            roots.append((path, read_xml(DataFile(path))))
    has_actions = any(root.find("object/actions") is not None for _, root in roots)
    for path, root in roots:
        with source.record(path.name):
            _draft(root, path, has_actions).add_to(named, path.name)
    return named


def _draft(root: Element, path: Path, has_actions: bool) -> Draft:
    if root.tag != "annotation":
        raise HOIError(f"Pascal VOC's files begin with <annotation>, and this with <{root.tag}>")
    width, height = (
        number(root.findtext(f"size/{side}") or "0", side) for side in ("width", "height")
    )
    name = (root.findtext("filename") or "").strip() or path.stem
    draft = Draft(name if Path(name).suffix else f"{name}.jpg", width, height)
    for item in root.iterfind("object"):
        corners = "xmin", "ymin", "xmax", "ymax"
        x1, y1, x2, y2 = (number(item.findtext(f"bndbox/{key}"), key) for key in corners)
        # Pixels count from 1, and both ends belong to the box. Some tools write 0 at the edge.
        row = draft.add_box(item.findtext("name"), (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2))
        # VOC judged the actions of only some people.
        is_judged = item.find("actions") is not None
        draft.unlabelled[row] = has_actions and draft.is_person(row) and not is_judged
        for action in item.iterfind("actions/*"):
            if (flag := _FLAGS.get((action.text or "").strip().lower())) is None:
                raise HOIError(f"the action {action.tag} is {action.text!r}, not 0 or 1")
            if flag and action.tag != "other":
                draft.relate(row, action.tag)
    return draft
