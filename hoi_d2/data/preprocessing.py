"""From a photo's pixels to the image that the model sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

MIN_SIDE = 32  # below this, a backbone has no cell left


def image_size(image: Tensor) -> Tensor:
    """(width, height) of a (..., H, W) tensor. As a tensor, it stays symbolic in an export."""
    return torch.stack([torch.as_tensor(image.shape[-1]), torch.as_tensor(image.shape[-2])])


def resize(image: Tensor, size: Any) -> Tensor:
    """Stretch a (3, H, W) image to (height, width), with antialiasing."""
    # Only the CPU has this kernel for bytes.
    image = image if image.device.type == "cpu" else image.float()
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def resize_shortest_edge(
    image: Tensor, short_side: int, long_side: int, max_pixels: int = 0
) -> Tensor:
    """A new copy of a (3, H, W) image. A limit of 0 on the short side or the pixels sets none."""
    sides = image_size(image).double().flip(0)
    if short_side:
        sides = sides * (short_side / sides.min()).minimum(long_side / sides.max())
    if max_pixels:
        sides = sides * (max_pixels / sides.prod()).sqrt().clamp(max=1)
    return resize(image, (sides + 0.5).long().clamp(min=MIN_SIDE).unbind())


@dataclass(frozen=True)
class Preprocessing:
    """Detectron2's `ResizeShortestEdge` and channel order. A short side of 0 keeps the size."""

    short_sides: tuple[int, ...]
    long_side: int
    input_format: str
    max_pixels: int = 0

    @classmethod
    def from_config(cls, cfg: CfgNode, training: bool) -> "Preprocessing":
        settings = cfg.INPUT
        rest = settings.FORMAT, settings.MAX_PIXELS
        if not training:
            return cls((settings.MIN_SIZE_TEST,), settings.MAX_SIZE_TEST, *rest)
        sides = tuple(np.atleast_1d(settings.MIN_SIZE_TRAIN).tolist())
        if settings.MIN_SIZE_TRAIN_SAMPLING == "range":
            sides = tuple(range(sides[0], sides[-1] + 1))
        return cls(sides, settings.MAX_SIZE_TRAIN, *rest)

    def __call__(
        self, rgb: np.ndarray | Tensor, short_side: int | None = None, flip: bool = False
    ) -> Tensor:
        """From (H, W, 3) uint8 RGB to (3, h, w) uint8 in `input_format`."""
        pixels = torch.as_tensor(rgb).permute(2, 0, 1)
        short_side = self.short_sides[0] if short_side is None else short_side
        image = resize_shortest_edge(pixels, short_side, self.long_side, self.max_pixels)
        flips = [0] * (self.input_format == "BGR") + [2] * flip
        return image.flip(flips) if flips else image
