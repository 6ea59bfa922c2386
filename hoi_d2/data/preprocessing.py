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


@dataclass(frozen=True)
class Preprocessing:
    """Detectron2's `ResizeShortestEdge` and channel order. A short side of 0 keeps the size."""

    short_sides: tuple[int, ...]
    long_side: int
    input_format: str

    @classmethod
    def from_config(cls, cfg: CfgNode, training: bool) -> "Preprocessing":
        settings = cfg.INPUT
        if not training:
            return cls((settings.MIN_SIZE_TEST,), settings.MAX_SIZE_TEST, settings.FORMAT)
        sides = tuple(np.atleast_1d(settings.MIN_SIZE_TRAIN).tolist())
        if settings.MIN_SIZE_TRAIN_SAMPLING == "range":
            sides = tuple(range(sides[0], sides[-1] + 1))
        return cls(sides, settings.MAX_SIZE_TRAIN, settings.FORMAT)

    def __call__(
        self, rgb: np.ndarray | Tensor, short_side: int | None = None, flip: bool = False
    ) -> Tensor:
        """From (H, W, 3) uint8 RGB to (3, h, w) uint8 in `input_format`."""
        pixels = torch.as_tensor(rgb).permute(2, 0, 1)
        short_side = self.short_sides[0] if short_side is None else short_side
        sides = image_size(pixels).double().flip(0)
        if short_side:
            sides = sides * (short_side / sides.min()).minimum(self.long_side / sides.max())
        size: Any = (sides + 0.5).long().clamp(min=MIN_SIDE).unbind()
        image = F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
        flips = [0] * (self.input_format == "BGR") + [2] * flip
        return image.flip(flips) if flips else image
