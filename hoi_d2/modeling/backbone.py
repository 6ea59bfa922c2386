"""timm networks as Detectron2 backbones."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, channels_last
from torch.backends.cpu import get_cpu_capability

from hoi_d2.modeling.pretrained.networks import FEATURE_STRIDE, create_timm_features

OUTPUT_NAME = "stride16"


def fastest_layout(images: Tensor, backbone: Backbone) -> Tensor:
    # With AVX2 alone, the gradient of a convolution takes twice as long channels-last.
    if backbone.training and images.is_cpu and get_cpu_capability() == "AVX2":
        return images.contiguous()
    return images.contiguous(memory_format=channels_last)


class TimmBackbone(Backbone):
    """
    Gives one map, "stride16". For VGG16 that is conv5_3.

    Args:
        weights: the hub repository or folder with ImageNet weights. Empty for random ones.
        freeze_at: how many stages do not train. VGG16 has five, conv1 to conv5.
        keep_statistics: do not update BatchNorm's statistics. Detection batches are too small.
    """

    def __init__(
        self, architecture: str, weights: str, freeze_at: int, keep_statistics: bool
    ) -> None:
        super().__init__()
        self.network: Any
        self.network, self.channels = create_timm_features(architecture, weights)
        self.keep_statistics = keep_statistics
        levels = self.network.feature_info.info
        stage_ends = [level["module"].replace(".", "_") for level in levels]
        stage = 1
        for name, child in self.network.named_children():
            child.requires_grad_(stage > freeze_at)
            stage += name in stage_ends

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        self.network.train(mode and not self.keep_statistics)
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {OUTPUT_NAME: self.network(fastest_layout(images, self))[0]}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {OUTPUT_NAME: ShapeSpec(channels=self.channels, stride=FEATURE_STRIDE)}


def _build(cfg: CfgNode, architecture: str) -> TimmBackbone:
    # The ImageNet weights are not downloaded if MODEL.WEIGHTS is going to replace them.
    replaced = cfg.MODEL.WEIGHTS and "backbone" not in cfg.MODEL.HOI.NEW_PARTS
    weights = "" if replaced else cfg.MODEL.TIMM.WEIGHTS
    return TimmBackbone(
        architecture,
        weights,
        cfg.MODEL.BACKBONE.FREEZE_AT,
        keep_statistics=bool(cfg.MODEL.TIMM.WEIGHTS),
    )


@BACKBONE_REGISTRY.register()
def build_vgg16_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return _build(cfg, "vgg16")


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return _build(cfg, cfg.MODEL.TIMM.ARCHITECTURE)
