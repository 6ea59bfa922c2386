"""
What a detector would find in a photo of which only the annotations exist.

Annotations hold tight boxes of those who take part. A detector also gives loose boxes, repeats,
bystanders and background objects, and a model that never saw them believes every pair.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hoi_d2.structures import HOIRecord

CLEAN_SHARE = 0.25  # scenes left without clutter, as many photos are
LOOSENESS = 0.05  # standard deviation of each side, as a share of the box
REPEAT_SHARE = 0.15
MEAN_BYSTANDERS = 1.2
MEAN_BACKGROUND_OBJECTS = 2.5


class DetectorSimulator:
    """Borrows clutter from other scenes of `records`, mostly those with the same kind of object."""

    def __init__(self, records: Sequence[HOIRecord]) -> None:
        self.person = records[0].vocabulary.person
        self.boxes = np.concatenate([r.boxes / ([r.width, r.height] * 2) for r in records])
        self.classes = np.concatenate([record.classes for record in records])
        neighbours: dict[int, list[int]] = defaultdict(list)
        start = 0
        for record in records:
            for object_class in set(record.classes.tolist()):
                neighbours[object_class].extend(range(start, start + len(record.boxes)))
            start += len(record.boxes)
        self.people: dict[int, np.ndarray] = {}
        self.objects: dict[int, np.ndarray] = {}
        for object_class, listed in neighbours.items():
            rows = np.array(listed)
            is_person = self.classes[rows] == self.person
            self.people[object_class], self.objects[object_class] = (
                rows[is_person],
                rows[~is_person],
            )

    def __call__(self, record: HOIRecord, random: np.random.Generator) -> HOIRecord:
        """Boxes with scores, in the frame of `record`."""
        size = np.array([record.width, record.height] * 2)
        boxes = _loosen(record.boxes / size, LOOSENESS * random.uniform(0, 1.6), random)
        # Detectors are sure of large things.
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
        """Rows of `self.boxes` to add to a scene."""
        things = record.classes[record.classes != self.person]
        topic = things[random.integers(len(things))] if len(things) else self.person
        # Every scene has a person, so that entry holds the objects of all scenes.
        pools = [
            (self.people[topic], MEAN_BYSTANDERS),
            (self.objects[topic], MEAN_BACKGROUND_OBJECTS / 2),
            (self.objects[self.person], MEAN_BACKGROUND_OBJECTS / 2),
        ]
        # Geometric counts: usually few, and now and then a crowd.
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
    """Shrink boxes in 0..1 towards the background, and put each somewhere of its own."""
    sides = (boxes[:, 2:] - boxes[:, :2]) * random.uniform(0.15, 1, (len(boxes), 1))
    corners = random.random((len(boxes), 2)) * (1 - sides)
    return np.concatenate([corners, corners + sides], axis=1)
