"""
A generated data set for smoke runs. A figure acts on the things that it touches. The verb depends
on appearance (a red or a blue figure) and on layout (the thing is at its head or at its feet).
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.catalog import register_loader
from hoi_d2.files import atomic_path, cache_dir
from hoi_d2.structures import Action, HOIRecord, Vocabulary, pairwise_iou

SIZE = 96
SPLITS = {"toy_train": (0, 600), "toy_val": (1, 80)}  # seed and number of images
VOCABULARY = Vocabulary(
    ("person", "ball", "crate"),
    tuple(map(Action, ("lift", "kick", "throw", "roll"))),
    tuple((action, thing) for action in range(4) for thing in (1, 2)),
)
_FIGURE_COLOURS = (215, 40, 40), (40, 70, 220)


def draw_scene(random: np.random.Generator) -> tuple[Image.Image, HOIRecord]:
    width, height, side = random.integers((20, 40, 18), (26, 48, 23))
    left, top = random.integers((side, side // 2), (SIZE - width - side, SIZE - height - side // 2))
    colour, at_feet, to_right = random.integers(2, size=3)
    x = left + width - 2 if to_right else left - side + 2
    y = top + at_feet * height - side // 2
    boxes = [(left, top, left + width, top + height), (x, y, x + side, y + side)]
    # A thing that nobody touches, where the scene has room for one.
    for corner in random.integers(0, SIZE - side, size=(4, 2)):
        idle = np.array([*corner, *(corner + side)])
        margin = np.array([[-14, -14, 14, 14]])
        if not pairwise_iou(np.array(boxes, dtype=float), 1.0 * idle + margin).any():
            boxes.append(tuple(idle))
            break
    classes = [0, *random.integers(1, 3, size=len(boxes) - 1)]

    image = Image.fromarray(random.integers(170, 230, size=(SIZE, SIZE, 3), dtype=np.uint8))
    pen = ImageDraw.Draw(image)
    pen.rounded_rectangle(boxes[0], radius=8, fill=_FIGURE_COLOURS[colour])
    for box, thing in zip(boxes[1:], classes[1:], strict=True):
        if thing == 1:
            pen.ellipse(box, fill=(250, 200, 0), outline="black")
        else:
            pen.rectangle(box, fill=(30, 130, 60), outline="black")
    record = HOIRecord(
        vocabulary=VOCABULARY,
        width=SIZE,
        height=SIZE,
        boxes=np.array(boxes),
        classes=np.array(classes),
        subjects=np.array([0]),
        objects=np.array([1]),
        actions=np.array([2 * colour + at_feet]),
    )
    return image, record


@cache
def generate(folder: Path, seed: int, count: int) -> Annotations:
    """Write `count` images into `folder`, and return their annotations."""
    random = np.random.default_rng(seed)
    records = []
    for index in range(count):
        image, record = draw_scene(random)
        records.append(record.replace(file_name=f"{seed}-{index}.png"))
        with atomic_path(folder / records[-1].file_name) as path:
            image.save(path)
    return Annotations(records, VOCABULARY, source="the toy data set")


def _folder() -> Path:
    return cache_dir() / "toy"


def _load(seed: int, count: int) -> Annotations:
    return generate(_folder(), seed, count)


def register_toy_datasets() -> None:
    for name, split in SPLITS.items():
        register_loader(name, partial(_load, *split), _folder)
