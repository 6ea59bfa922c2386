"""
A stand-in for HOIPredictor whose right answers a test can paint: a red or yellow rectangle is a
person, a blue one a ball, and a person holds each ball that they come close to.

Run as a script, it is `hoi-d2` with this predictor, also in the processes that it starts.
"""

from collections import deque
from itertools import starmap

import numpy as np

import hoi_d2
from hoi_d2.data.given_boxes import MAX_GIVEN_BOXES, boxes_for_model
from hoi_d2.data.images import as_rgb
from hoi_d2.errors import HOIError
from hoi_d2.structures import Action, Attention, HOIRecord, Vocabulary, pairwise_iou

RED, YELLOW, BLUE = (255, 0, 0), (255, 255, 0), (0, 0, 255)
CLASS_OF_COLOUR = {RED: 0, YELLOW: 0, BLUE: 1}
REACH = 10


def paint(rectangles, size=(160, 120), background=None):
    """A picture with a rectangle for each {colour: (x1, y1, x2, y2)}."""
    pixels = np.full((*size[::-1], 3), 110, np.uint8) if background is None else background.copy()
    for colour, (x1, y1, x2, y2) in rectangles.items():
        pixels[y1:y2, x1:x2] = colour
    return pixels


def holding(x=20, **options):
    return paint({RED: (x, 20, x + 30, 100), BLUE: (x + 34, 50, x + 54, 70)}, **options)


def apart(x=20, **options):
    return paint({RED: (x, 20, x + 30, 100), BLUE: (x + 46, 50, x + 66, 70)}, **options)


class RectanglePredictor:
    workers, skips_frames = 2, False

    def __init__(self, threshold=None, verbs=("hold", "look_at"), calls=None):
        self.threshold = 0.5 if threshold is None else threshold
        self.vocabulary = Vocabulary(("person", "ball"), tuple(map(Action, verbs)), ())
        self.calls = [] if calls is None else calls

    @classmethod
    def from_pretrained(cls, name, *, device, exact, fast=None, threshold=None, verbs=None):
        if name != "hico":
            raise HOIError(f"There is no model {name}.")
        return cls(threshold).with_verbs(verbs) if verbs else cls(threshold)

    def usable_boxes(self, given):
        return boxes_for_model(given, self.vocabulary, MAX_GIVEN_BOXES)

    def warm_up(self):
        pass

    def for_video(self):
        return self

    def with_verbs(self, phrase):
        verb, _, target = phrase.rpartition(" ")
        if target != "ball":
            raise HOIError(f"The detector knows no {target}.")
        return RectanglePredictor(self.threshold, (verb, "look_at"), self.calls)

    def __call__(self, image, *, boxes=None, threshold=None, attention=False):
        pixels = as_rgb(image)
        self.calls.append(pixels.shape)
        boxes = self._detect(pixels) if boxes is None else boxes
        names = [boxes.vocabulary.objects[index] for index in boxes.classes]
        is_ball = np.array([name != "person" for name in names], dtype=bool)
        near = pairwise_iou(boxes.boxes + np.array([-1, -1, 1, 1]) * REACH, boxes.boxes) > 0
        subjects, objects = np.nonzero(~is_ball[:, None] & is_ball)
        maps = np.broadcast_to(np.eye(4), (len(names), 4, 4))
        return HOIRecord(
            vocabulary=self.vocabulary,
            width=pixels.shape[1],
            height=pixels.shape[0],
            boxes=boxes.boxes,
            classes=is_ball,
            box_scores=np.full(len(names), 0.95) if boxes.box_scores is None else boxes.box_scores,
            subjects=np.tile(subjects, 2),
            objects=np.tile(objects, 2),
            actions=np.repeat([0, 1], len(subjects)),
            scores=[*np.where(near[subjects, objects], 0.9, 0.01), *[0.3] * len(subjects)],
            attention=Attention(near / 2, maps) if attention else None,
        ).above(self.threshold if threshold is None else threshold)

    def _detect(self, pixels):
        boxes, classes = [], []
        for colour, index in CLASS_OF_COLOUR.items():
            ys, xs = np.nonzero((np.abs(pixels.astype(np.int16) - colour) < 50).all(axis=2))
            if len(xs) > 20:
                boxes.append((xs.min(), ys.min(), xs.max() + 1, ys.max() + 1))
                classes.append(index)
        return HOIRecord(vocabulary=self.vocabulary, boxes=boxes, classes=classes)

    def stream_tagged(self, items, *, batch_size=None, read_ahead=True, **options):
        def result(tag, image, given):
            is_error = isinstance(image, HOIError | None)
            return tag, image if is_error else self(image, boxes=given, **options)

        ahead = deque()
        for item in items:
            ahead.append(item)
            if len(ahead) > 3 * read_ahead:
                yield result(*ahead.popleft())
        yield from starmap(result, ahead)


if __name__ in ("__main__", "__mp_main__"):
    hoi_d2.HOIPredictor = RectanglePredictor
if __name__ == "__main__":
    from hoi_d2.cli import main

    main()
