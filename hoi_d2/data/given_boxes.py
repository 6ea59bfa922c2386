"""A user's own boxes, checked and put in a model's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hoi_d2.data.builtin import COCO_OBJECTS
from hoi_d2.errors import HOIError
from hoi_d2.structures import PERSON, HOIRecord, Vocabulary, name_key
from hoi_d2.structures.boxes import check_corners

MAX_GIVEN_BOXES = 400  # for a model that pairs all with all


def record_of_boxes(given: Any, class_names: Sequence[str] = COCO_OBJECTS) -> HOIRecord:
    """
    A record from Detectron2's `Instances` or supervision's `Detections`.

    Args:
        class_names: what the class numbers mean, if the boxes bring no names of their own.
            The default is COCO's 80 classes, in the order of Detectron2's model zoo.
    """
    if isinstance(given, HOIRecord):
        return given
    width = height = None
    boxes: Any
    ids: Any
    if hasattr(given, "get_fields"):
        fields, (height, width) = given.get_fields(), map(int, given.image_size)
        kind = "pred" if "pred_boxes" in fields else "gt"
        if not {f"{kind}_boxes", f"{kind}_classes"} <= set(fields):
            raise HOIError("Instances need pred_boxes and pred_classes, or their gt_ forms.")
        if (own := fields.get(f"{kind}_interactions")) is not None:
            class_names = own.vocabulary.objects
        columns = fields[f"{kind}_boxes"].tensor, fields[f"{kind}_classes"], fields.get("scores")
        boxes, ids, scores = (None if column is None else column.tolist() for column in columns)
        names = None
    elif hasattr(given, "xyxy"):
        boxes, ids, scores = given.xyxy, given.class_id, given.confidence
        names = given.data.get("class_name")
    else:
        raise HOIError(
            f"`boxes` must be a HOIRecord, Instances or Detections, not a {type(given).__name__}."
        )
    if names is None:
        if len(boxes) and (ids is None or not 0 <= min(ids) <= max(ids) < len(class_names)):
            raise HOIError(f"Each box needs a class number from 0 to {len(class_names) - 1}.")
        names = [class_names[ids[row]] for row in range(len(boxes))]
    objects = {name_key(name): str(name) for name in [PERSON, *names]}
    classes = [list(objects).index(name_key(name)) for name in names]
    return HOIRecord(
        vocabulary=Vocabulary(tuple(objects.values()), (), ()),
        width=width,
        height=height,
        boxes=boxes,
        classes=np.array(classes),
        box_scores=scores,
    )


def boxes_for_model(given: HOIRecord, vocabulary: Vocabulary, limit: int) -> HOIRecord:
    """The boxes alone, with the classes of the model's `vocabulary`."""
    where = given.file_name or "The given record"
    if len(given.boxes) > limit:
        raise HOIError(f"{where} has {len(given.boxes)} boxes, over the limit of {limit}.")
    try:
        check_corners(given.boxes)
    except HOIError as problem:
        raise HOIError(f"{where}: {problem}.") from None
    scores = given.box_scores
    if scores is not None and len(wrong := scores[(scores < 0) | (scores > 1)]):
        raise HOIError(f"{where} has a box with the score {wrong[0]:g}. Scores lie in 0..1.")
    names = [given.vocabulary.objects[index] for index in given.classes]
    classes = [vocabulary.find_object(name) for name in names]
    if None in classes:
        raise HOIError(
            f"{where}: the model does not know the object {names[classes.index(None)]!r}. Remove "
            f"its boxes, or train on it. It knows: {', '.join(vocabulary.objects)}."
        )
    return HOIRecord(
        vocabulary=vocabulary,
        file_name=given.file_name,
        width=given.width,
        height=given.height,
        boxes=given.boxes,
        classes=np.array(classes),
        box_scores=scores,
    )


def on_photo(given: HOIRecord, width: int, height: int) -> HOIRecord:
    """The record with the photo's size. If it states one, that must be the same."""
    if (given.width or width, given.height or height) != (width, height):
        raise HOIError(
            f"{given.file_name or 'The photo'} is {width}x{height}, but its boxes are for a "
            f"{given.width}x{given.height} photo."
        )
    return given.replace(width=width, height=height)
