"""A record drawn on its photo. Needs no torch, and is quick enough for video."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from hoi_d2.data.images import ImageLike, fitted_size
from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.structures.boxes import nesting, pairwise_iou
from hoi_d2.vis.canvas import Canvas, Link
from hoi_d2.vis.labels import Row
from hoi_d2.vis.wording import describe, is_interaction, score_text

# Below this score, most boxes outside any interaction are fragments or duplicates.
SURE_BOX = 0.7
_USUAL_PAIRS, _MAX_OTHER_BOXES = 20, 30
_SAME_THING_IOU = 0.8
_LONGEST_JPEG_SIDE = 65_500


def draw_overlay(
    image: ImageLike,
    record: HOIRecord,
    *,
    max_pairs: int | None = None,
    max_verbs: int = 3,
    show_no_interaction: bool = False,
) -> np.ndarray:
    """
    Draw people in warm colours, objects in cool ones, and a link with its verbs for each pair.

    Args:
        image: the photo that `record.boxes` refer to, as a path, PIL image or RGB array.
        max_pairs, max_verbs: how many of the best-scoring pairs, and verbs of a pair, to draw.
            A card says how many more verbs it has.
            By default, those are 20 pairs and then the best pair of each other person.
            Annotations have no scores, and are drawn in full.
        show_no_interaction: also draw HICO-DET's "no_interaction" pairs.

    Returns:
        A new (H, W, 3) uint8 RGB array.
    """
    if not show_no_interaction:
        record = record.select_interactions(is_interaction(record))
    if record.scores is None:
        max_pairs = max_verbs = len(record)
    else:
        record = record.select_interactions(np.argsort(-record.scores, kind="stable"))

    pairs: dict[tuple[int, int], list[Row]] = {}
    shown: set[int] = set()
    repeats: set[int] = set()
    for row, pair in enumerate(zip(record.subjects.tolist(), record.objects.tolist(), strict=True)):
        has_room = len(pairs) < (_USUAL_PAIRS if max_pairs is None else max_pairs)
        if pair not in pairs and (has_room or (max_pairs is None and pair[0] not in shown)):
            if record.scores is not None and _repeats(record, pair, pairs):
                repeats.add(pair[1])
                continue
            pairs[pair] = []
            shown.add(pair[0])
        if pair in pairs:
            score = "" if record.scores is None else score_text(record.scores[row])
            _, verb, _ = describe(record, row)
            pairs[pair].append((verb, score))

    other_boxes = np.arange(len(record.boxes))
    if record.box_scores is not None:
        other_boxes = np.argsort(-record.box_scores, kind="stable")[:_MAX_OTHER_BOXES]
        other_boxes = other_boxes[record.box_scores[other_boxes] >= SURE_BOX]
    links = [Link(*pair, text, most_rows=max_verbs) for pair, text in pairs.items()]
    return Canvas(image, record).draw(
        links, [row for row in other_boxes.tolist() if row not in repeats]
    )


def _repeats(record: HOIRecord, pair: tuple[int, int], better: Iterable[tuple[int, int]]) -> bool:
    """Whether a pair's object is a part of one that its person has already, or another name."""
    subject, thing = pair
    rows = [other for person, other in better if person == subject and other != NO_OBJECT]
    if thing == NO_OBJECT or not rows or record.classes[thing] == record.vocabulary.person:
        return False
    boxes = record.boxes[[thing]], record.boxes[rows]
    is_part = nesting(*boxes, share=0.9)[0] & (record.classes[rows] == record.classes[thing])
    return bool((is_part | (pairwise_iou(*boxes)[0] > _SAME_THING_IOU)).any())


def overlay_jpeg(image: ImageLike, record: HOIRecord) -> bytes:
    save_jpeg(content := BytesIO(), draw_overlay(image, record))
    return content.getvalue()


def save_jpeg(path: Path | BinaryIO, pixels: np.ndarray) -> None:
    """Write a drawn (H, W, 3) uint8 RGB picture."""
    image = Image.fromarray(pixels)
    if max(image.size) > _LONGEST_JPEG_SIDE:
        image = image.resize(fitted_size(*image.size, _LONGEST_JPEG_SIDE))
    # Subsampled colour would smear the thin lines.
    image.save(path, "JPEG", quality=90, subsampling=0)
