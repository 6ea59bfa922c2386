"""
Label Studio's JSON: a rectangle for each box, and a relation labelled with the verbs for each pair.
Actions without an object are choices of the control named "action", on the person's rectangle.
"""

import math
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Annotated, Any
from urllib.parse import parse_qs, unquote

import msgspec

from hoi_d2.data.builtin import parse_action
from hoi_d2.data.formats.building import Name, NamedRecords, Side
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError, some
from hoi_d2.structures import NO_OBJECT, PERSON, name_key

UNLABELLED = "(actions not labelled)"
ACTION_CONTROL = "action"
# Label Studio stores an upload under its name, with eight random characters before it.
_UPLOADED = re.compile(r"/upload/(?:\d+/)?(?P<stored>(?:[0-9a-f]{8}-)?(?P<original>[^/]+))$")


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] | None = None
    rectanglelabels: list[Name] = []
    labels: list[Name] = []
    choices: list[Any] = []


class _Result(msgspec.Struct):
    type: str
    id: str | int | None = None
    from_name: str | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    original_width: Side | None = None
    original_height: Side | None = None
    from_id: str | int | None = None
    to_id: str | int | None = None
    direction: str = "right"
    labels: list[Name] | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    id: int | str | None = None
    annotations: list[_Annotation] = []
    # An export lists predictions by id alone.
    predictions: list[_Annotation | int] = []

    @property
    def submitted(self) -> list[_Annotation]:
        return [item for item in reversed(self.annotations) if not item.was_cancelled]


def read_label_studio(file: DataFile, *, accept_predictions: bool = False) -> NamedRecords:
    """
    Read each task's ground-truth annotation or, if it has none, its newest. A task that nobody
    submitted is left out, because it does not show that nothing happens in the photo.
    """
    tasks: list[tuple[str, _Task]] = file.entries(_Task, file.outline)
    if not any(task.annotations for _, task in tasks):
        if not accept_predictions:
            raise file.error("no task has been submitted. Label them, then export as JSON")
        file.warn("no task has been submitted, so the pre-annotations are read")
        for _, task in tasks:
            task.annotations = [item for item in task.predictions if not isinstance(item, int)]

    names = _file_names(tasks, "original")
    used = [name for name, (_, task) in zip(names, tasks, strict=True) if task.submitted]
    if len(set(used)) < len(used) and (stored := _file_names(tasks, "stored")) != names:
        names = stored
        file.warn(
            "some photos share a name, so all uploads get the names under which Label Studio "
            "stored them. They are in media/upload/<project> in its data folder"
        )

    named, left_out, ignored = NamedRecords(file), [], set[str]()
    for (where, task), name in zip(tasks, names, strict=True):
        where = where if task.id is None else f"task {task.id}"
        if not task.submitted:
            left_out.append(name or where)
            continue
        with file.record(f"{where} ({name})"):
            if not name:
                raise HOIError("the task's data names no image")
            best = max(task.submitted, key=lambda item: (item.ground_truth, item.updated_at or ""))
            named.add(where, file_name=name, **_columns(best.result or [], task.data, ignored))
    if left_out:
        file.warn(f"{len(left_out)} tasks were not submitted and are left out: {some(left_out)}")
    if ignored:
        file.warn(
            f"these choices are ignored: {some(sorted(ignored), 10)}. Only those of a control "
            f"named {ACTION_CONTROL!r}, on a person, are verbs"
        )
    return named


def _file_names(tasks: list[tuple[str, _Task]], upload_name: str) -> list[str]:
    """
    The photo's name for each task. Tasks that we wrote hold it. An upload gets its "original" or
    "stored" name, and any other photo gets its path below the folder that all of them share.
    """
    names, folders = [], {}
    for _, task in tasks:
        texts = [value for value in task.data.values() if isinstance(value, str)]
        stored, address = task.data.get("file_name"), task.data.get("image", next(iter(texts), ""))
        if isinstance(stored, str) or not isinstance(address, str):
            names.append(stored if isinstance(stored, str) else "")
            continue
        path, _, query = address.replace("\\", "/").partition("?")
        path = parse_qs(query).get("d", [unquote(path)])[0]
        if uploaded := _UPLOADED.search(path):
            names.append(uploaded[upload_name])
        else:
            *folders[len(names)], name = path.split("/")
            names.append(name)
    levels = zip(*folders.values(), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return ["/".join([*folders.get(row, [])[shared:], name]) for row, name in enumerate(names)]


def _columns(results: list[_Result], data: dict[str, Any], ignored: set[str]) -> dict[str, Any]:
    """The columns of a task's record. Choices that are not actions are added to `ignored`."""
    # One region can be spread over several results that share an id.
    regions: dict[object, list[_Result]] = {}
    for position, item in enumerate(results):
        if item.type != "relation":
            regions.setdefault((position,) if item.id is None else item.id, []).append(item)
    rows: dict[object, int] = {}
    rectangles, labels = [], []
    for key, parts in regions.items():
        if shapes := [part for part in parts if part.type in ("rectanglelabels", "rectangle")]:
            rows[key] = len(rows)
            rectangles.append(shapes[0])
            labels.append(_label(key, parts))

    relations = [item for item in results if item.type == "relation"]
    interactions = [row for item in relations for row in _interactions(item, rows, labels)]
    people = {key for key, row in rows.items() if name_key(labels[row]) == PERSON}
    unlabelled = [False] * len(rows)
    for item in results:
        for name in item.value.choices:
            if name == UNLABELLED and item.id in rows:
                unlabelled[rows[item.id]] = True
            elif item.from_name == ACTION_CONTROL and item.id in people and isinstance(name, str):
                interactions.append((rows[item.id], NO_OBJECT, name))
            else:
                ignored.add(f"{name!r} of {item.from_name!r}")

    if rectangles:
        width, height = rectangles[0].original_width, rectangles[0].original_height
    else:
        size = [data.get("width"), data.get("height")]
        width, height = size if all(type(side) is int and side > 0 for side in size) else [None] * 2
    return {
        "labels": labels,
        "actions": [parse_action(name) for _, _, name in interactions],
        "width": width,
        "height": height,
        "boxes": [_box(rectangle) for rectangle in rectangles],
        "unlabelled": unlabelled if any(unlabelled) else None,
        "subjects": [subject for subject, _, _ in interactions],
        "objects": [thing for _, thing, _ in interactions],
    }


def _label(key: object, parts: list[_Result]) -> str:
    names = {name for part in parts for name in part.value.rectanglelabels + part.value.labels}
    if len(names) != 1:
        raise HOIError(f"the rectangle {key} has {len(names)} labels, and needs one")
    return names.pop()


def _box(item: _Result) -> list[float]:
    """Convert percentages to pixels. A rotated rectangle gives the upright box around it."""
    value, width, height = item.value, item.original_width, item.original_height
    if width is None or height is None:
        raise HOIError(f"the rectangle {item.id} lacks original_width or original_height")
    if value.x is None or value.y is None or value.width is None or value.height is None:
        raise HOIError(f"the rectangle {item.id} lacks x, y, width or height")
    # The rotation is clockwise, about the top left corner.
    angle = math.radians(value.rotation or 0)
    across, down = value.width * width, value.height * height
    steps = [(right, below) for right in (0, across) for below in (0, down)]
    xs = [value.x * width + dx * math.cos(angle) - dy * math.sin(angle) for dx, dy in steps]
    ys = [value.y * height + dx * math.sin(angle) + dy * math.cos(angle) for dx, dy in steps]
    return [round(side / 100, 6) for side in (min(xs), min(ys), max(xs), max(ys))]


def _interactions(
    item: _Result, rows: dict[object, int], labels: list[str]
) -> Iterator[tuple[int, int, str]]:
    """
    The (subject row, object row, verb) for each verb of a relation. The person is the subject,
    whichever way the arrow was drawn. Between two people, the arrow decides.
    """
    if item.from_id not in rows or item.to_id not in rows:
        raise HOIError(f"the relation from {item.from_id} to {item.to_id} lacks a rectangle")
    start, end = rows[item.from_id], rows[item.to_id]
    between = f"the relation between {labels[start]!r} and {labels[end]!r}"
    if not item.labels:
        raise HOIError(f"{between} has no verb. Choose one in the Relations panel")
    pairs = [pair for pair in ((start, end), (end, start)) if name_key(labels[pair[0]]) == PERSON]
    if not pairs:
        raise HOIError(f"{between} needs a rectangle labelled 'person' at one end")
    if start == end:
        pairs = [(start, NO_OBJECT)]
    elif len(pairs) == 2 and item.direction != "bi":
        pairs = [pairs[item.direction == "left"]]
    return ((subject, thing, name) for subject, thing in pairs for name in item.labels)
