"""The overlays behind Detectron2's drawing interface."""

from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np
from detectron2.data import Metadata
from detectron2.structures import Instances
from detectron2.utils.visualizer import ColorMode, VisImage, Visualizer

from hoi_d2.data.images import ImageLike, as_rgb
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.interactions import to_record
from hoi_d2.vis.attention import draw_attention_map, draw_graph_attention
from hoi_d2.vis.overlay import draw_overlay

type Result = HOIRecord | Instances | Mapping[str, Any]
"""A record, `Instances` with interactions, or the output dict of a model for one photo."""


class HOIVisualizer(Visualizer):
    """
    Draws interactions and attention. What the inherited methods draw appears on top of them.

    Args:
        img_rgb: the photo, as an RGB array, a PIL image or a path.
        metadata, scale, instance_mode: as for `Visualizer`. Records bring their own names.
    """

    def __init__(
        self,
        img_rgb: ImageLike,
        metadata: Metadata | None = None,
        scale: float = 1.0,
        instance_mode: ColorMode = ColorMode.IMAGE,
    ) -> None:
        super().__init__(as_rgb(img_rgb), metadata, scale, instance_mode)
        # Drawing at the output's size keeps lines and text sharp at any scale.
        size = [max(1, side) for side in self.output.canvas.get_width_height()]
        smoothing = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        self._pixels = cv2.resize(self.img, size, interpolation=smoothing)

    def draw_hoi(self, result: Result, threshold: float = 0.0, **options: Any) -> VisImage:
        """Draw what scores at least `threshold`. The options are those of `draw_overlay`."""
        return self._draw(draw_overlay, to_record(result).above(threshold), **options)

    def draw_graph_attention(self, result: Result, person: int | None = None) -> VisImage:
        """Draw the graph attention of the person in one box row, or of everybody."""
        return self._draw(draw_graph_attention, to_record(result), person=person)

    def draw_attention_map(self, result: Result, person: int) -> VisImage:
        """Draw where in the photo the encoder of the person in one box row looked."""
        return self._draw(draw_attention_map, to_record(result), person=person)

    def _draw(self, view: Callable[..., np.ndarray], record: HOIRecord, **options: Any) -> VisImage:
        record = record.replace(width=self.output.width, height=self.output.height)
        self._pixels = view(self._pixels, record.resized(*self._pixels.shape[1::-1]), **options)
        self.output.reset_image(self._pixels)
        return self.output
