"""CVAT for images 1.1. An attribute names the verb, and a group joins person and object."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

import numpy as np

from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft, around, number
from hoi_d2.errors import HOIError, some
from hoi_d2.structures import NO_OBJECT, name_key

_VERB_ATTRIBUTE = re.compile(r"(verb|action|interaction|relation|relationship|activity)s?_?\d*")
_NO_VERB = "", "none", "undefined", "-"


def read_cvat(file: DataFile, root: Element) -> NamedRecords:
    if root.find("track") is not None:
        raise file.error('this is "CVAT for video". Export the task as "CVAT for images 1.1"')
    named = NamedRecords(file)
    for position, image in enumerate(root.iterfind("image"), 1):
        with file.record(where := f"image {image.get('id', position)}"):
            _draft(image).add_to(named, where)
    names = {name.get("name", "") for name in root.iterfind("image/*/attribute")}
    if others := sorted(name for name in names if not _VERB_ATTRIBUTE.fullmatch(name_key(name))):
        file.warn(f"only attributes named like `action` are verbs, so not {some(others)}")
    return named


def _draft(image: Element) -> Draft:
    width, height = (number(image.get(side, "0"), side) for side in ("width", "height"))
    draft, shapes = Draft(image.get("name", ""), width, height), []
    groups: dict[str, list[int]] = defaultdict(list)
    for shape in image:
        if box := _box(shape):
            row, group = draft.add_box(shape.get("label"), box), shape.get("group_id", "0")
            members = [] if group == "0" else groups[group]
            members.append(row)
            shapes.append((row, shape, members))
    for row, shape, members in shapes:
        people = [other for other in members if draft.is_person(other) and other != row]
        things = [other for other in members if not draft.is_person(other)]
        for verb in _verbs(shape):
            if draft.is_person(row):
                for thing in things or people or [NO_OBJECT]:
                    draft.relate(row, verb, thing)
            elif not people:
                raise HOIError(
                    f"{shape.get('label')} has the verb {verb!r}, but no person in its group"
                )
            else:
                for person in people:
                    draft.relate(person, verb, row)
    return draft


def _verbs(shape: Element) -> list[str]:
    return [
        verb
        for attribute in shape.iterfind("attribute")
        if _VERB_ATTRIBUTE.fullmatch(name_key(attribute.get("name", "")))
        for verb in re.split("[,;]", attribute.text or "")
        if name_key(verb) not in _NO_VERB
    ]


def _box(shape: Element) -> list[float] | None:
    """None for what has no area, such as a tag or a line."""

    def numbers(*keys: str) -> np.ndarray:
        return np.array([number(shape.get(key), key) for key in keys])

    match shape.tag:
        case "box":
            corners = numbers("xtl", "ytl", "xbr", "ybr")
            if not (angle := np.radians(number(shape.get("rotation", "0"), "rotation"))):
                return corners.tolist()
            turn = np.abs([[np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            centre, sides = (corners[:2] + corners[2:]) / 2, turn @ (corners[2:] - corners[:2])
            return [*(centre - sides / 2), *(centre + sides / 2)]
        case "polygon":
            values = [number(x, "a point") for x in re.split("[,;]", shape.get("points", ""))]
            if len(values) % 2:
                raise HOIError("a point of a polygon lacks its second number")
            return around(np.reshape(values, (-1, 2)))
        case "ellipse":
            centre, radii = numbers("cx", "cy"), numbers("rx", "ry")
            return [*(centre - radii), *(centre + radii)]
        case "mask":
            corner = numbers("left", "top")
            return [*corner, *(corner + numbers("width", "height"))]
    return None
