"""Text on a rounded plate, as pixels."""

import os
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from hoi_d2.vis.fonts import font_runs
from hoi_d2.vis.wording import printable

Colour = tuple[int, int, int]
Row = tuple[str, str]
"""A line of a label: a name, and a score to show at its right."""

DARK = (18, 20, 28)
WHITE = (255, 255, 255)
_MAX_CHARACTERS = 40


def tag(name: str, colour: Colour, size: int) -> Image.Image:
    """A box's name: dark text of `size` pixels on the box's colour. RGBA."""
    return _plate([(name, "")], size, (*colour, 255), DARK)


def card(rows: list[Row], colour: Colour, size: int) -> Image.Image:
    """A link's verbs: light text on a dark plate that is edged in the link's colour. RGBA."""
    return _plate(rows, size, (*DARK, 238), WHITE, edge=colour)


def _plate(
    rows: list[Row], size: int, fill: tuple[int, ...], ink: Colour, edge: Colour | None = None
) -> Image.Image:
    """Names are written in `ink`, and their scores in the colour of the edge."""
    font = os.environ.get("HOI_D2_FONT")
    masks = [(_text(name, font, size), _text(score, font, size)) for name, score in rows]
    side, top = (round(size * share) for share in ((0.55, 0.25) if edge else (0.35, 0.08)))
    line = masks[0][0].height
    width = max(name.width + (score.width and score.width + size // 2) for name, score in masks)
    image = Image.new("RGBA", (width + 2 * side, line * len(rows) + 2 * top), fill)
    for number, (name, score) in enumerate(masks):
        image.paste((*ink, 255), (side, top + number * line), name)
        if edge:
            image.paste((*edge, 255), (side + width - score.width, top + number * line), score)
    radius = size * (0.45 if edge else 0.25)
    if edge:
        image.paste((*edge, 255), mask=_rounded(image.size, radius, rim=size / 11))
    opacity = np.asarray(image.getchannel("A")) * (np.asarray(_rounded(image.size, radius)) / 255)
    image.putalpha(Image.fromarray(opacity.astype(np.uint8)))
    return image


@lru_cache(maxsize=128)
def _rounded(size: tuple[int, int], radius: float, rim: float | None = None) -> Image.Image:
    """The mask of a rounded rectangle, or of its rim."""
    # Pillow does not smooth the edges of shapes, so the mask is drawn larger and then reduced.
    zoom = 3
    mask = Image.new("L", (size[0] * zoom, size[1] * zoom))
    shape = (0, 0, mask.width - 1, mask.height - 1), round(radius * zoom)
    if rim is None:
        ImageDraw.Draw(mask).rounded_rectangle(*shape, fill=255)
    else:
        ImageDraw.Draw(mask).rounded_rectangle(*shape, outline=255, width=round(rim * zoom))
    return mask.reduce(zoom)


@lru_cache(maxsize=1024)
def _text(text: str, font_file: str | None, size: int) -> Image.Image:
    text = printable(text)
    if len(text) > _MAX_CHARACTERS:
        text = text[: _MAX_CHARACTERS - 1] + "…"
    runs = font_runs(text, font_file, size)
    starts = np.cumsum([0, *(font.getlength(run) for run, font in runs)])
    mask = Image.new("L", (int(np.ceil(starts[-1])), round(size * 1.3)))
    for (run, font), x in zip(runs, starts, strict=False):
        ImageDraw.Draw(mask).text((x, round(size * 0.98)), run, fill=255, font=font, anchor="ls")
    return mask
