"""V-COCO's submission: a list of dicts, each with a person's box and a score for every task."""

import math
import pickle
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import AGENT, vcoco_tasks
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.writing import writing
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.protocols.vcoco import VcocoProtocol
from hoi_d2.evaluation.submissions.plain_pickle import UptRecord
from hoi_d2.evaluation.table import Table
from hoi_d2.files import PathLike
from hoi_d2.structures import NO_OBJECT, PERSON, Action, HOIRecord, Vocabulary
from hoi_d2.structures.boxes import FROM_ZERO_BASED

_NO_ROLE = [math.nan] * 5
_UPT_DEFAULT = [0.0, 0.0, 0.1, 0.1, 0.0]  # What UPT's records return for a missing role.

_Entry = tuple[int, dict[str, Any]]
"""A person's dict, after its 1-based position in the file."""


def _key(action: Action) -> str:
    return f"{action.verb}_{action.role}"


def vcoco_records(file: DataFile, entries: Any, annotations: Annotations) -> list[HOIRecord]:
    """One record a photo. A NaN or absent score is no prediction, as in the official code."""
    if not isinstance(entries, list):
        raise file.error("a V-COCO submission is a list of dicts")
    tasks = {_key(action): action for action in vcoco_tasks() if action.role}
    known = {"image_id", "person_box", *tasks}
    photos: dict[int, list[_Entry]] = {}
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("image_id"), int):
            raise file.error(f"record {number}: expected a dict with a whole number as image_id")
        for key in entry.keys() - known:
            verb, _, role = str(key).rpartition("_")
            if not verb or role not in (AGENT, "obj", "instr"):
                raise file.error(f"record {number}: the key {key!r} names no action and role")
            tasks[key] = Action(verb, role)
            known.add(key)
        photos.setdefault(entry["image_id"], []).append((number, entry))

    agents = [action for action in tasks.values() if action.role == AGENT]
    roles = [action for action in tasks.values() if action.role != AGENT]
    ids = zip(annotations.image_ids, annotations.records, strict=True)
    names = {image_id: record.file_name for image_id, record in ids}
    try:
        vocabulary = Vocabulary((PERSON, "object"), (*agents, *roles), ())
        return [
            _record(names.get(image_id, f"image_id {image_id}"), listed, vocabulary, len(agents))
            for image_id, listed in photos.items()
        ]
    except HOIError as problem:
        raise file.error(problem) from None


def _numbers(entries: list[_Entry], keys: list[str], shape: tuple[int, ...]) -> np.ndarray:
    """(entries, keys, *shape) values, with NaN for those that are absent."""
    absent, filler = (_NO_ROLE[: shape[0]], _UPT_DEFAULT) if shape else (math.nan, 0.0)
    rows = [
        [entry.get(key, filler if isinstance(entry, UptRecord) else absent) for key in keys]
        for _, entry in entries
    ]
    if (values := _array(rows, (len(entries), len(keys), *shape))) is not None:
        return values
    number, key = next(
        (number, key)
        for (number, _), row in zip(entries, rows, strict=True)
        for key, value in zip(keys, row, strict=True)
        if _array(value, shape) is None
    )
    raise HOIError(
        f"record {number}: {key} must be {f'{shape[0]} numbers' if shape else 'a number'}"
    )


def _array(values: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """The values as floats, or None if they have another shape or an infinite number."""
    # The shape is checked first, because numpy would hang on a list that contains itself.
    schema: Any = float | None
    for size in reversed(shape):
        schema = Annotated[list[schema], msgspec.Meta(min_length=size, max_length=size)]
    try:
        array = np.array(msgspec.convert(values, schema), dtype=np.float64)
        return None if np.isinf(array).any() else array
    except (ValueError, msgspec.ValidationError, OverflowError):
        return None


def _record(
    name: str, entries: list[_Entry], vocabulary: Vocabulary, agent_count: int
) -> HOIRecord:
    keys = [_key(action) for action in vocabulary.actions]
    people = _numbers(entries, ["person_box"], (4,))[:, 0]
    if np.isnan(people).any():
        number, _ = entries[np.isnan(people).any(axis=1).argmax()]
        raise HOIError(f"record {number}: person_box is missing or has a NaN")
    roles = _numbers(entries, keys[agent_count:], (5,))
    scores = np.hstack([_numbers(entries, keys[:agent_count], ()), roles[..., 4]])
    subjects, actions = np.nonzero(~np.isnan(scores))

    role_rows = np.flatnonzero(actions >= agent_count)
    boxes = roles[subjects[role_rows], actions[role_rows] - agent_count, :4]
    visible = ~(np.isnan(boxes).all(axis=1) | (boxes == 0).all(axis=1))
    boxes = boxes[visible] + FROM_ZERO_BASED
    # A box that is partly NaN counts as a predicted object. As an empty box it overlaps nothing.
    boxes[np.isnan(boxes).any(axis=1)] = 0
    objects = np.full(len(actions), NO_OBJECT)
    objects[role_rows[visible]] = len(people) + np.arange(len(boxes))
    return HOIRecord(
        vocabulary=vocabulary,
        file_name=name,
        boxes=np.concatenate([people + FROM_ZERO_BASED, boxes]),
        classes=np.repeat([0, 1], [len(people), len(boxes)]),
        subjects=subjects,
        objects=objects,
        actions=actions,
        scores=scores[subjects, actions],
    )


def write_vcoco_pickle(path: PathLike, protocol: VcocoProtocol) -> None:
    annotations, alignment = protocol.annotations, protocol.alignment
    names = (record.file_name for record in annotations.records)
    image_ids = dict(zip(names, annotations.image_ids, strict=True))
    blank: dict[str, Any] = {_key(Action(verb, AGENT)): math.nan for verb in protocol.verbs}
    blank |= {_key(action): _NO_ROLE for action in protocol.roles}
    submission = []
    for _, found in alignment.chunks(protocol.vocabulary):
        # A dict holds one object for each role, so a person with more gets several dicts.
        values: dict[int, dict[str, list[Any]]] = {}
        for subject, key, value in _scores(found, protocol):
            values.setdefault(subject, {}).setdefault(key, []).append(value)
        for subject, by_key in sorted(values.items()):
            person = {
                "image_id": image_ids[alignment.truth[found.box_photos[subject]].file_name],
                "person_box": (found.boxes[subject] - FROM_ZERO_BASED).tolist(),
            }
            for turn in range(max(map(len, by_key.values()))):
                filled = {key: items[turn] for key, items in by_key.items() if turn < len(items)}
                submission.append(person | blank | filled)
    with writing(path) as stream:
        pickle.dump(submission, stream, protocol=2)  # The official script is Python 2.


def _scores(found: Table, protocol: VcocoProtocol) -> Iterator[tuple[int, str, Any]]:
    """The subject's box row, the key and the value of each detection."""
    agents = protocol.agent_detections(found)
    roles = protocol.with_roles(found)
    role_values = np.column_stack([roles.boxes[roles.objects] - FROM_ZERO_BASED, roles.scores])
    for table, keys, values in (
        (agents, [_key(Action(verb, AGENT)) for verb in protocol.verbs], agents.scores),
        (roles, [_key(action) for action in protocol.roles], role_values),
    ):
        names = [keys[label] for label in table.labels.tolist()]
        yield from zip(table.subjects.tolist(), names, values.tolist(), strict=True)
