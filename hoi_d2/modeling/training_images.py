"""The pictures that `VIS_PERIOD` sends to TensorBoard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils.events import get_event_storage
from torch import Tensor

from hoi_d2.structures import HOIRecord
from hoi_d2.vis.overlay import draw_overlay


@dataclass(frozen=True)
class TrainingImages:
    period: int
    input_format: str
    pixel_mean: Sequence[float]
    pixel_std: Sequence[float]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self | None:
        settings = cfg.VIS_PERIOD, cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD
        return cls(*settings) if cfg.VIS_PERIOD > 0 else None

    def is_due(self) -> bool:
        return get_event_storage().iter % self.period == 0

    def restore(self, normalized: Tensor) -> Tensor:
        """Undo the model's normalisation of a (3, H, W) image."""
        mean, std = torch.tensor([self.pixel_mean, self.pixel_std]).view(2, 3, 1, 1)
        return normalized.cpu() * std + mean

    def put(self, image: Tensor, truth: HOIRecord, predicted: HOIRecord) -> None:
        """`image` is (3, H, W) in 0..255 and `input_format`."""
        image = image.flip(0) if self.input_format == "BGR" else image
        rgb = image.float().round().clamp(0, 255).byte().permute(1, 2, 0).cpu().numpy()
        halves = [draw_overlay(rgb, r.resized(*rgb.shape[1::-1])) for r in (truth, predicted)]
        title = "Left: annotated interactions;  Right: predicted interactions"
        get_event_storage().put_image(title, np.hstack(halves).transpose(2, 0, 1))
