"""What the two stages that look at pixels, the box source and the feature source, share."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from detectron2.config import CfgNode
from detectron2.structures import ImageList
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
    """The frozen pretrained network behind it, which a fast runtime may stand in for."""

    settings = ""
    """Whatever changes its output, weights aside."""

    def identity(self, backbone: nn.Module | None) -> str | None:
        """A key for storing this stage's outputs, or None if training changes them."""
        modules = [self, backbone] if self.uses_backbone and backbone else [self]
        if any(weight.requires_grad for module in modules for weight in module.parameters()):
            return None
        digest = hashlib.sha256(f"{type(self).__name__} {self.settings}".encode())
        digest.update(self.network.identity.encode() if self.network else b"")
        for module in modules:
            for tensor in module.state_dict().values():
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


def backbone_settings(cfg: CfgNode) -> str:
    """The keys that change what the Detectron2 backbone gives, weights aside."""
    model = cfg.MODEL
    shape = model.BACKBONE.NAME, model.TIMM.ARCHITECTURE, model.RESNETS, model.FPN
    return str((*shape, model.PIXEL_MEAN, model.PIXEL_STD, cfg.INPUT.FORMAT))
