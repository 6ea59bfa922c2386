"""Draws boxes, links and labels on a photo, for the overlay and the attention views."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from hoi_d2.data.images import ImageLike, as_rgb
from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.vis.labels import DARK, Colour, Row, card, tag
from hoi_d2.vis.placement import Placement
from hoi_d2.vis.wording import box_name

# People get warm colours and objects cool ones, which colour-blind viewers can tell apart too.
PERSON_COLOURS = [(255, 196, 46), (255, 116, 140), (255, 146, 62), (250, 240, 130), (255, 164, 220)]
OBJECT_COLOURS = [(56, 214, 255), (72, 232, 190), (130, 170, 255), (178, 160, 255), (170, 232, 255)]

# With more linked boxes than this, their name tags are drawn smaller.
_MANY_BOXES = 8
_FEW_ACTORS = 4

# OpenCV takes positions between pixels as fixed-point numbers.
_FRACTION_BITS = 4


class Link(NamedTuple):
    """A line between two box rows, with the text of its card. The object may be `NO_OBJECT`."""

    subject: int
    object: int
    text: list[Row]
    weight: float = 1.0
    most_rows: int = 1


class Canvas:
    """Lines and text scale with the photo. Where room is short, earlier links keep their labels."""

    def __init__(self, image: ImageLike, record: HOIRecord) -> None:
        self.pixels = as_rgb(image).copy()
        self._record = record
        height, width = self.pixels.shape[:2]
        self._boxes = record.boxes.clip(0, [width, height] * 2)
        self._is_person = record.classes == record.vocabulary.person
        size = min(np.sqrt(width * height), 2 * min(width, height)) / 42
        # Labels must not bury the people of a large scene. In a video, their size must not flicker.
        if len(actors := np.unique(record.subjects)) > _FEW_ACTORS and record.frame is None:
            sides = (self._boxes[actors, 2:] - self._boxes[actors, :2]).max(axis=1)
            size = np.clip(np.median(sides) / 14, size / 3, size)
        self._text_size = max(10, round(size))
        self._stroke = self._text_size / 6.5
        self._person_numbers = np.cumsum(self._is_person) - 1

    def draw(self, links: list[Link], other_boxes: Iterable[int] = ()) -> np.ndarray:
        """
        Args:
            other_boxes: box rows to draw, more faintly, besides those that the links join.

        Returns:
            (H, W, 3) uint8 RGB.
        """
        ends = (row for link in links for row in (link.subject, link.object) if row != NO_OBJECT)
        linked = dict.fromkeys(ends)
        others = [row for row in other_boxes if row not in linked]
        for row in others:
            self._box(row, self._stroke / 2)
        for row in reversed(linked):
            self._box(row, self._stroke)
        for link in reversed(links):
            self._link(link)

        height, width = self.pixels.shape[:2]
        placement = Placement(width, height, self._text_size, self._keep_clear(list(linked)))
        tag_scale = 0.8 if len(linked) > _MANY_BOXES else 0.92
        labels = [self._tag(row, placement, tag_scale) for row in linked]
        labels += [self._card(link, placement) for link in links if link.text]
        labels += [self._tag(row, placement, 0.8) for row in others]
        for image, (x1, y1, x2, y2) in filter(None, labels):
            below = Image.fromarray(self.pixels[y1:y2, x1:x2])
            below.paste(image, mask=image)
            self.pixels[y1:y2, x1:x2] = below
        return self.pixels

    def _colour(self, row: int) -> Colour:
        if not self._is_person[row]:
            return OBJECT_COLOURS[self._record.classes[row] % len(OBJECT_COLOURS)]
        tracks = self._record.tracks
        number = self._person_numbers[row] if tracks is None else tracks[row] - 1
        return PERSON_COLOURS[number % len(PERSON_COLOURS)]

    def _ends(self, link: Link) -> np.ndarray:
        """(2, 2) the points that a link joins."""
        rows = [link.subject, link.subject if link.object == NO_OBJECT else link.object]
        return self._boxes[rows].reshape(2, 2, 2).mean(axis=1)

    def _keep_clear(self, rows: list[int]) -> np.ndarray:
        """(K, 4) areas that labels should not cover: heads, small objects and the ends of links."""
        boxes, is_person = self._boxes[rows], self._is_person[rows]
        centres = np.tile(boxes.reshape(-1, 2, 2).mean(axis=1), 2)
        sizes = boxes[:, 2:] - boxes[:, :2]
        heads = boxes + np.tile(sizes, 2) * [0.15, 0, -0.15, -0.7]
        is_small = sizes.prod(axis=1) < (8 * self._text_size) ** 2
        dots = centres + np.array([-1, -1, 1, 1]) * self._text_size * 0.7
        return np.vstack([heads[is_person], boxes[is_small], dots])

    def _line(self, points: np.ndarray, colour: Colour, width: float, *, rim: bool) -> None:
        fixed = [np.rint((points - 0.5) * 2**_FRACTION_BITS).astype(np.int32)]
        thickness = max(1, round(width))
        # A dark rim keeps a bright line visible on a bright photo.
        strokes = [(DARK, thickness + max(1, thickness // 2))] if rim else []
        for shade, pixels in [*strokes, (colour, thickness)]:
            cv2.polylines(self.pixels, fixed, False, shade, pixels, cv2.LINE_AA, _FRACTION_BITS)

    def _box(self, row: int, width: float) -> None:
        corners = self._boxes[row][[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
        self._line(np.floor(corners) + 0.5, self._colour(row), width, rim=width >= self._stroke)

    def _link(self, link: Link) -> None:
        ends = self._ends(link)
        self._line(ends, self._colour(link.subject), self._stroke * link.weight, rim=True)
        for point, row in zip(ends, (link.subject, link.object), strict=True):
            if row != NO_OBJECT:
                centre = np.rint((point - 0.5) * 2**_FRACTION_BITS).astype(int).tolist()
                for colour, strokes in (DARK, 2.6), (self._colour(row), 1.9):
                    radius = round(strokes * self._stroke * 2**_FRACTION_BITS)
                    cv2.circle(self.pixels, centre, radius, colour, -1, cv2.LINE_AA, _FRACTION_BITS)

    def _tag(
        self, row: int, placement: Placement, scale: float
    ) -> tuple[Image.Image, np.ndarray] | None:
        size = max(9, round(self._text_size * scale))
        image = tag(box_name(self._record, row), self._colour(row), size)
        place = placement.on_corner(image.size, self._boxes[row])
        return None if place is None else (image, place)

    def _card(self, link: Link, placement: Placement) -> tuple[Image.Image, np.ndarray] | None:
        colour, middle = self._colour(link.subject), self._ends(link).mean(axis=0)
        # If there is no room for all the verbs, the first is shown alone.
        for count in link.most_rows, 1:
            more = len(link.text[count:])
            rows = link.text[:count] + [(f"+{more} more", "")] * (more > 0)
            image = card(rows, colour, self._text_size)
            if (place := placement.around(image.size, middle)) is not None:
                leader = np.stack([middle, middle.clip(place[:2] + 4, place[2:] - 4)])
                self._line(leader, colour, self._stroke / 2, rim=True)
                return image, place
        return None
