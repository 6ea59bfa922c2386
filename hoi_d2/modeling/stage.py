"""A stage is a box source or a feature source: the two parts of `HOIRCNN` that read pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from detectron2.config import CfgNode
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from hoi_d2.modeling.pretrained.frozen import FrozenNetwork

StageOutput = dict[str, Tensor]


@dataclass
class Photos:
    """
    Images on their way through the stages. The Detectron2 backbone runs at most once on them.

    Attributes:
        images: each (3, H, W) in 0..255, in the config's `INPUT.FORMAT`.
    """

    images: Sequence[Tensor]
    is_bgr: bool
    run_backbone: Callable[[Sequence[Tensor]], tuple[ImageList, dict[str, Tensor]]]
    run_detector: Callable[[ImageList, dict[str, Tensor]], list[Instances]]

    @property
    def rgb(self) -> Sequence[Tensor]:
        return [image.flip(0) for image in self.images] if self.is_bgr else self.images

    @cached_property
    def backbone_output(self) -> tuple[ImageList, dict[str, Tensor]]:
        return self.run_backbone(self.images)


class Stage(nn.Module):
    """Maps `Photos` to one `StageOutput` each."""

    uses_backbone = False
    """Whether it reads the Detectron2 backbone. Its constructor then gets that one's shapes."""

    network: FrozenNetwork | None = None
    """The frozen pretrained network behind it, which may be given a faster runner."""

    settings = ""
    """The settings that change its output. They are part of the cache key."""


def backbone_settings(cfg: CfgNode) -> str:
    """The keys that change what the Detectron2 backbone gives, weights aside."""
    model = cfg.MODEL
    shape = model.BACKBONE.NAME, model.TIMM.ARCHITECTURE, model.RESNETS, model.FPN
    return str((*shape, model.PIXEL_MEAN, model.PIXEL_STD, cfg.INPUT.FORMAT))
