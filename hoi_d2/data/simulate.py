"""
Simulating a detector's boxes for photos of which only the annotations exist.

Annotations hold tight boxes, and only of the people and objects that interact. A detector also
gives loose boxes, repeats, bystanders and background objects. A model that was trained without
those gives every pair a high score.
"""

from collections.abc import Sequence

import numpy as np

from hoi_d2.structures import HOIRecord

CLEAN_SHARE = 0.25  # The share of photos that get no extra boxes.
LOOSENESS = 0.05  # The standard deviation of each side, as a share of the box's size.
REPEAT_SHARE = 0.15
MEAN_BYSTANDERS = 1.2
MEAN_BACKGROUND_OBJECTS = 2.5


class DetectorSimulator:
    """Takes its extra boxes from `records`, mostly from photos with the same kind of object."""

    def __init__(self, records: Sequence[HOIRecord]) -> None:
        self.person = records[0].vocabulary.person
        self.boxes = np.concatenate([r.boxes / ([r.width, r.height] * 2) for r in records])
        self.classes = np.concatenate([record.classes for record in records])
        photos = np.repeat(np.arange(len(records)), [len(record.boxes) for record in records])
        is_person = self.classes == self.person
        # For each class, the rows of the people and of the objects in photos that show that class.
        self.people: dict[int, np.ndarray] = {}
        self.objects: dict[int, np.ndarray] = {}
        for object_class in np.unique(self.classes).tolist():
            nearby = np.isin(photos, photos[self.classes == object_class])
            self.people[object_class] = np.flatnonzero(nearby & is_person)
            self.objects[object_class] = np.flatnonzero(nearby & ~is_person)

    def __call__(self, record: HOIRecord, random: np.random.Generator) -> HOIRecord:
        """Boxes with scores, in the frame of `record`."""
        size = np.array([record.width, record.height] * 2)
        boxes = _loosen(record.boxes / size, LOOSENESS * random.uniform(0, 1.6), random)
        # Detectors give higher scores to larger boxes.
        doubt = 0.012 / np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).clip(min=1e-4))
        scores = 1 - doubt * random.exponential(1, len(boxes)) ** 2
        classes = record.classes
        if len(boxes) and random.random() > CLEAN_SHARE:
            repeated = np.flatnonzero(random.random(len(boxes)) < REPEAT_SHARE)
            borrowed = self._borrow(record, random)
            extra = [_loosen(boxes[repeated], 0.3, random), _move(self.boxes[borrowed], random)]
            boxes = np.concatenate([boxes, *extra])
            classes = np.concatenate([classes, classes[repeated], self.classes[borrowed]])
            weak = random.uniform(0.2, 0.9, len(repeated))
            scores = np.concatenate([scores, weak, 1 - 0.8 * random.random(len(borrowed)) ** 3])
        return HOIRecord(
            vocabulary=record.vocabulary,
            width=record.width,
            height=record.height,
            boxes=boxes.clip(0, 1) * size,
            classes=classes,
            box_scores=scores.clip(0.2, 1),
        )

    def _borrow(self, record: HOIRecord, random: np.random.Generator) -> np.ndarray:
        """Rows of `self.boxes` to add to a photo."""
        things = record.classes[record.classes != self.person]
        topic = things[random.integers(len(things))] if len(things) else self.person
        # Every photo has a person, so the last pool holds the objects of all photos.
        pools = [
            (self.people[topic], MEAN_BYSTANDERS),
            (self.objects[topic], MEAN_BACKGROUND_OBJECTS / 2),
            (self.objects[self.person], MEAN_BACKGROUND_OBJECTS / 2),
        ]
        # The geometric distribution usually gives a few boxes, and now and then a crowd.
        counts = [min(random.geometric(1 / (1 + mean)) - 1, 10) for _, mean in pools]
        return np.concatenate(
            [
                rows[random.integers(len(rows), size=count)] if len(rows) else rows
                for (rows, _), count in zip(pools, counts, strict=True)
            ]
        )


def _loosen(boxes: np.ndarray, spread: float, random: np.random.Generator) -> np.ndarray:
    sides = boxes[:, [2, 3, 2, 3]] - boxes[:, [0, 1, 0, 1]]
    return boxes + sides * random.normal(0, spread, boxes.shape).clip(-0.45, 0.45)


def _move(boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shrink (N, 4) boxes in 0..1, as if they were further away, and place each at random."""
    sides = (boxes[:, 2:] - boxes[:, :2]) * random.uniform(0.15, 1, (len(boxes), 1))
    corners = random.random((len(boxes), 2)) * (1 - sides)
    return np.concatenate([corners, corners + sides], axis=1)
