"""Drawn photos in titled groups, as one HTML page that needs no server or network."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.vis.overlay import draw_overlay


class Figure(NamedTuple):
    """`picture` and `link` are addresses."""

    picture: str
    caption: str
    score: str = ""
    link: str = ""
    is_faint: bool = False


class Section(NamedTuple):
    title: str
    note: str
    figures: Sequence[Figure]


def picture_url(photo: Image.Image, record: HOIRecord) -> str:
    """A record drawn on a copy of its photo at any size, with only the boxes that it uses."""
    record = record.select_boxes(np.setdiff1d([record.subjects, record.objects], NO_OBJECT))
    drawn = draw_overlay(photo, record.resized(*photo.size), show_no_interaction=True)
    content = io.BytesIO()
    Image.fromarray(drawn).save(content, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def template(name: str) -> jinja2.Template:
    """One of this package's, in which every value is text."""
    source = (files("hoi_d2.vis") / name).read_text("utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def gallery_page(title: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    return template("gallery.html").render(title=title, notes=notes, sections=sections)


def gallery_part(sections: Sequence[Section]) -> str:
    """For use inside another page."""
    return template("gallery.html").render(sections=sections)
