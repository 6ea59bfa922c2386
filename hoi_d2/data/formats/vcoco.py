"""Official V-COCO: a file of actions that refers to the boxes of a COCO instances file."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import vcoco_vocabulary
from hoi_d2.data.formats.building import Box, Name, Side, zip_fields
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.structures import NO_OBJECT, Action, HOIRecord, Vocabulary
from hoi_d2.structures.boxes import FROM_ZERO_BASED

INSTANCES_NAME = "instances_vcoco_all_2014.json"


class _Action(msgspec.Struct):
    action_name: Name
    role_name: Annotated[list[Name], msgspec.Meta(min_length=1)]
    image_id: list[int]
    ann_id: list[int]
    label: list[int]
    role_object_id: list[int]

    @property
    def actions(self) -> list[Action]:
        roles = self.role_name[1:]
        return [Action(self.action_name, role) for role in roles] or [Action(self.action_name)]


# Decoding only these fields skips the masks, which are most of a COCO file.
class _Image(msgspec.Struct):
    id: int
    width: Side
    height: Side
    file_name: str = ""


class _Annotation(msgspec.Struct):
    id: int
    image_id: int
    category_id: int
    bbox: Box
    area: float
    ignore: int | bool = 0


class _Category(msgspec.Struct):
    id: int
    name: Name


class _Instances(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_vcoco(file: DataFile, coco_instances: PathLike | None) -> Annotations:
    """Boxes are prepared as the official evaluator does: clipped, and dropped when too thin."""
    instances = DataFile(coco_instances or _instances_beside(file))
    coco: _Instances = instances.decode(_Instances)
    images = {image.id: image for image in coco.images}
    boxes: dict[int, list[_Annotation]] = defaultdict(list)
    for box in coco.annotations:
        boxes[box.image_id].append(box)
    entries: list[_Action] = file.decode(list[_Action])
    try:
        vocabulary = _vocabulary(entries, [category.name for category in coco.categories])
        people = _people_by_photo(entries)
    except HOIError as problem:
        raise file.error(problem) from None
    classes = {category.id: vocabulary.find_object(category.name) for category in coco.categories}

    records, coco_ids = [], {}
    for image_id, actors in sorted(people.items()):
        with file.record(f"image {image_id}"):
            if image_id not in images:
                raise HOIError(f"{instances.path} has no such image. Is it for another split?")
            record = _record(images[image_id], boxes[image_id], actors, classes, vocabulary, file)
            records.append(record)
            coco_ids[record.file_name] = image_id
    return Annotations(records, vocabulary, "vcoco", coco_ids=coco_ids)


def _instances_beside(file: DataFile) -> Path:
    for folder in (file.path.parent, file.path.absolute().parent.parent):
        for name in (INSTANCES_NAME, f"{INSTANCES_NAME}.gz"):
            if (folder / name).is_file():
                return folder / name
    raise file.error(
        f"official V-COCO files hold no boxes. Give {INSTANCES_NAME} with --coco-instances, or "
        "put it in this folder or the one above"
    )


def _vocabulary(entries: list[_Action], categories: list[str]) -> Vocabulary:
    """V-COCO's vocabulary. A file with other names gets a new one that allows every pairing."""
    actions = tuple(action for entry in entries for action in entry.actions)
    official = vcoco_vocabulary()
    known = all(official.find_object(name) is not None for name in categories)
    objects = official.objects if known else tuple(categories)
    combinations = tuple(
        (index, thing)
        for index, action in enumerate(actions)
        for thing in range(NO_OBJECT, len(objects) if action.role else 0)
    )
    vocabulary = Vocabulary(objects, actions, combinations)
    return official if vocabulary.has_names_of(official) else vocabulary


def _people_by_photo(entries: list[_Action]) -> dict[int, dict[int, list[tuple[int, int]]]]:
    """{image id: {person's annotation id: [(action, object's annotation id or 0 for none)]}}"""
    photos: dict[int, dict[int, list[tuple[int, int]]]] = {}
    first_action = 0
    for entry in entries:
        count = len(entry.ann_id)
        if len(entry.role_object_id) != count * len(entry.role_name):
            raise HOIError(f"{entry.action_name}: role_object_id needs an id a person and role")
        rows = zip_fields(entry, "image_id", "ann_id", "label")
        for position, (image_id, person, label) in enumerate(rows):
            labels = photos.setdefault(image_id, {}).setdefault(person, [])
            if label == 1:
                # The list has one block of `count` ids for each role. The first is the agent's.
                objects = entry.role_object_id[count + position :: count] or [0]
                labels.extend(enumerate(objects, first_action))
        first_action += len(entry.actions)
    return photos


def _record(
    image: _Image,
    listed: list[_Annotation],
    people: dict[int, list[tuple[int, int]]],
    classes: dict[int, int | None],
    vocabulary: Vocabulary,
    file: DataFile,
) -> HOIRecord:
    if absent := people.keys() - {item.id for item in listed}:
        raise HOIError(f"the COCO file lacks the person with annotation id {min(absent)}")
    if unknown := [item for item in listed if item.category_id not in classes]:
        raise HOIError(f"COCO annotation {unknown[0].id} has a category that is not listed")

    boxes = np.array([item.bbox for item in listed]).reshape(-1, 4)
    boxes[:, 2:] = boxes[:, :2] + np.maximum(0, boxes[:, 2:] - 1)
    boxes = boxes.clip(0, [image.width - 1, image.height - 1] * 2)
    wanted = np.array([item.area > 0 and item.ignore != 1 for item in listed], dtype=bool)
    wanted &= (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    kept = [item for item, keep in zip(listed, wanted, strict=True) if keep]
    rows = {item.id: row for row, item in enumerate(kept)}

    subjects, objects, actions = [], [], []
    for person, row in rows.items():
        for action, thing in people.get(person, ()):
            if thing and thing not in rows:
                file.warn(
                    f"image {image.id}: the object {thing} of person {person} has no usable box, "
                    "and counts as not visible"
                )
            subjects.append(row)
            objects.append(rows.get(thing, NO_OBJECT) if thing else NO_OBJECT)
            actions.append(action)
    box_classes = np.array([classes[item.category_id] for item in kept])
    annotated = np.array([item.id in people for item in kept], dtype=bool)
    return HOIRecord(
        vocabulary=vocabulary,
        file_name=image.file_name or f"{image.id:012d}.jpg",
        width=image.width,
        height=image.height,
        boxes=boxes[wanted] + FROM_ZERO_BASED,
        classes=box_classes,
        unlabelled=(box_classes == vocabulary.person) & ~annotated,
        subjects=np.array(subjects),
        objects=np.array(objects),
        actions=np.array(actions),
    )
