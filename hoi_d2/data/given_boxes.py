"""A user's own boxes, checked and put in a model's terms."""

import numpy as np

from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord, Vocabulary
from hoi_d2.structures.boxes import check_corners

MAX_GIVEN_BOXES = 400  # for a model that pairs all with all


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
