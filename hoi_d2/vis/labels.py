"""Text on a rounded plate, as pixels."""

import os
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from hoi_d2.vis.fonts import font_runs
from hoi_d2.vis.wording import printable

Colour = tuple[int, int, int]
Row = tuple[str, str]
"""A name, and a figure that stands to its right."""

INK = (18, 20, 28)
WHITE = (255, 255, 255)
_MAX_CHARACTERS = 40


def tag(row: Row, colour: Colour, size: int) -> Image.Image:
    """A box's name: dark text of `size` pixels on the box's colour. RGBA."""
    return _plate([row], size, plate=(*colour, 255), names=INK, figures=INK)


def card(rows: list[Row], colour: Colour, size: int) -> Image.Image:
    """A link's verbs: light text on a dark plate that is edged in the link's colour. RGBA."""
    return _plate(rows, size, plate=(*INK, 238), names=WHITE, figures=colour, edge=colour)


def _plate(
    rows: list[Row],
    size: int,
    *,
    plate: tuple[int, ...],
    names: Colour,
    figures: Colour,
    edge: Colour | None = None,
) -> Image.Image:
    font = os.environ.get("HOI_D2_FONT")
    masks = [(_text(name, font, size), _text(figure, font, size)) for name, figure in rows]
    side, top = (round(size * share) for share in ((0.55, 0.25) if edge else (0.35, 0.08)))
    line = masks[0][0].height
    width = max(name.width + (figure.width and figure.width + size // 2) for name, figure in masks)
    image = Image.new("RGBA", (width + 2 * side, line * len(rows) + 2 * top), plate)
    for number, (name, figure) in enumerate(masks):
        image.paste((*names, 255), (side, top + number * line), name)
        image.paste((*figures, 255), (side + width - figure.width, top + number * line), figure)
    radius = size * (0.45 if edge else 0.25)
    if edge:
        image.paste((*edge, 255), mask=_rounded(image.size, radius, rim=size / 11))
    opacity = np.asarray(image.getchannel("A")) * (np.asarray(_rounded(image.size, radius)) / 255)
    image.putalpha(Image.fromarray(opacity.astype(np.uint8)))
    return image


@lru_cache(maxsize=128)
def _rounded(size: tuple[int, int], radius: float, rim: float | None = None) -> Image.Image:
    """The mask of a rounded rectangle, or of its rim. Pillow's shapes have jagged edges."""
    fine = 3
    mask = Image.new("L", (size[0] * fine, size[1] * fine))
    shape = (0, 0, mask.width - 1, mask.height - 1), round(radius * fine)
    if rim is None:
        ImageDraw.Draw(mask).rounded_rectangle(*shape, fill=255)
    else:
        ImageDraw.Draw(mask).rounded_rectangle(*shape, outline=255, width=round(rim * fine))
    return mask.reduce(fine)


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
