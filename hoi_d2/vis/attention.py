"""Views of how a model came to its result."""

import cv2
import numpy as np

from hoi_d2.data.images import ImageLike, as_rgb
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, Attention, HOIRecord
from hoi_d2.vis.canvas import Canvas, Link
from hoi_d2.vis.wording import describe, is_interaction, score_text

_MAX_LINKS = 12
_MIN_WEIGHT = 0.02


def draw_choices(image: ImageLike, record: HOIRecord, person: int, threshold: float) -> np.ndarray:
    """
    Link the person in one box row to each of their candidate objects, with that pair's best verb.
    Pairs below `threshold` get thin lines. Gives a new (H, W, 3) uint8 RGB array.
    """
    assert record.scores is not None
    links: dict[int, Link] = {}
    for row in np.flatnonzero((record.subjects == person) & is_interaction(record)).tolist():
        thing, score = int(record.objects[row]), record.scores[row]
        text = [(describe(record, row)[1], score_text(score))]
        links.setdefault(thing, Link(person, thing, text, 1.6 if score >= threshold else 0.4))
    shown = list(links.values())[:_MAX_LINKS]
    return Canvas(cv2.convertScaleAbs(as_rgb(image), alpha=0.6), record).draw(shown, [person])


def draw_graph_attention(
    image: ImageLike, record: HOIRecord, person: int | None = None
) -> np.ndarray:
    """
    Link people to the boxes that they attend to most; the wider the line, the more.

    Args:
        person: the box row of the one person to show, or None for everybody.

    Returns:
        A new (H, W, 3) uint8 RGB array.
    """
    graph = _attention(record, person).graph
    rows = np.arange(len(graph))
    shown = record.classes == record.vocabulary.person if person is None else rows == person
    weights = np.where(shown[:, None] & (rows[:, None] != rows), graph, 0).ravel()
    strongest = np.argsort(-weights, kind="stable")[:_MAX_LINKS]
    links = [
        Link(edge // len(graph), edge % len(graph), [(f"{weight:.0%}", "")], 0.5 + 3 * weight)
        for edge, weight in zip(strongest.tolist(), weights[strongest].tolist(), strict=True)
        if weight >= _MIN_WEIGHT
    ]
    dimmed = cv2.convertScaleAbs(as_rgb(image), alpha=0.6)
    return Canvas(dimmed, record).draw(links, rows[shown].tolist())


def draw_attention_map(image: ImageLike, record: HOIRecord, person: int) -> np.ndarray:
    """
    Light up the parts of the photo that the encoder of one person attends to.

    Args:
        person: that person's box row.

    Returns:
        A new (H, W, 3) uint8 RGB array.
    """
    maps = _attention(record, person).maps
    if maps is None:
        raise HOIError("This model has no attention maps. Draw the graph's attention instead.")
    rgb = as_rgb(image)
    levels = cv2.convertScaleAbs(maps[person], alpha=255 / max(float(maps[person].max()), 1e-12))
    levels = cv2.resize(levels, rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    heat = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    blend = cv2.addWeighted(rgb, 0.5, heat, 0.6, 0)
    return Canvas(blend, record).draw([Link(person, NO_OBJECT, [])])


def _attention(record: HOIRecord, person: int | None) -> Attention:
    if record.attention is None:
        raise HOIError("This record holds no attention. Predict with attention=True.")
    people = np.flatnonzero(record.classes == record.vocabulary.person).tolist()
    if person is not None and person not in people:
        raise HOIError(f"Box {person} is not a person. The people are boxes {people}.")
    return record.attention
