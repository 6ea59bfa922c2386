"""A stage is a box source or a feature source: the two parts of `HOIRCNN` that read pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
        originals: each (3, H, W) in 0..255, in the config's `INPUT.FORMAT`.
        view: brings a picture to `MODEL.HOI.VIEW_SIZE`.
        people: for a stage that `uses_people`, each photo's (P, 4) boxes in 0..1.
    """

    originals: Sequence[Tensor]
    is_bgr: bool
    view: Callable[[Tensor], Tensor]
    run_backbone: Callable[[Sequence[Tensor]], tuple[ImageList, dict[str, Tensor]]]
    run_detector: Callable[[ImageList, dict[str, Tensor]], list[Instances]]
    people: Sequence[Tensor] = ()

    def showing(self, originals: Sequence[Tensor]) -> "Photos":
        """Other pictures, such as crops, for the same stages."""
        return replace(self, originals=originals, people=())

    @cached_property
    def images(self) -> Sequence[Tensor]:
        """The originals at the size that the networks see."""
        return list(map(self.view, self.originals))

    @property
    def rgb(self) -> Sequence[Tensor]:
        return [self.as_rgb(image) for image in self.images]

    def as_rgb(self, image: Tensor) -> Tensor:
        return image.flip(0) if self.is_bgr else image

    @cached_property
    def backbone_output(self) -> tuple[ImageList, dict[str, Tensor]]:
        return self.run_backbone(self.images)


class Stage(nn.Module):
    """Maps `Photos` to one `StageOutput` each."""

    uses_backbone = False
    """Whether it reads the Detectron2 backbone. Its constructor then gets that one's shapes."""

    uses_people = False
    """Whether a feature source reads `Photos.people`. Its output then depends on the boxes."""

    network: FrozenNetwork | None = None
    """The frozen pretrained network behind it, which may be given a faster runner."""

    settings = ""
    """The settings that change its output. They are part of the cache key."""

    @property
    def identity(self) -> list[object]:
        """All that decides the output of this stage and of those within it, their weights aside."""
        return [
            item
            for part in self.modules()
            if isinstance(part, Stage)
            for item in (type(part).__name__, part.settings, part.network and part.network.identity)
        ]


def size_of(image: Tensor) -> tuple[int, int]:
    """(width, height) of a (3, H, W) image."""
    return image.shape[2], image.shape[1]


def crop(image: Tensor, window: Tensor) -> Tensor:
    """The part of a (3, H, W) image under a (4,) window in its pixels. It is never empty."""
    width, height = size_of(image)
    x1, y1, x2, y2 = window.round().long().tolist()
    x1, y1 = min(max(x1, 0), width - 1), min(max(y1, 0), height - 1)
    return image[:, y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]


def backbone_settings(cfg: CfgNode) -> str:
    """The keys that change what the Detectron2 backbone gives, weights aside."""
    model = cfg.MODEL
    shape = model.BACKBONE.NAME, model.TIMM.ARCHITECTURE, model.RESNETS, model.FPN
    return str((*shape, model.PIXEL_MEAN, model.PIXEL_STD, cfg.INPUT.FORMAT))
