"""
Where the head's image features come from. Each source gives "map" (h, w, C) and "extent", the
photo's (width, height) measured in cells of that map.
"""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor

from hoi_d2.data.preprocessing import image_size
from hoi_d2.errors import HOIError
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.hub import fetch_json
from hoi_d2.modeling.pretrained.networks import (
    FEATURE_STRIDE,
    SiglipNetwork,
    TimmNetwork,
    VisionTransformerNetwork,
    create_timm_features,
    is_siglip,
)
from hoi_d2.modeling.registry import FEATURE_SOURCE_REGISTRY
from hoi_d2.modeling.stage import Photos, Stage, StageOutput, backbone_settings


class FeatureSource(Stage):
    channels: int

    def blank(self) -> StageOutput:
        """What stands for a photo whose features nothing will read."""
        return {"map": torch.zeros(1, 1, self.channels), "extent": torch.ones(2)}


def _strided_output(feature_map: Tensor, image: Tensor, stride: int) -> StageOutput:
    height, width = ((side + stride - 1) // stride for side in image.shape[-2:])
    return {"map": feature_map[:height, :width], "extent": image_size(image) / stride}


@FEATURE_SOURCE_REGISTRY.register()
class BackboneFeatures(FeatureSource):
    """One level of the Detectron2 backbone, shared with the model's own detector."""

    uses_backbone = True

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self.level = cfg.MODEL.HOI.FEATURES.LEVEL or min(
            input_shape, key=lambda name: abs(input_shape[name].stride - FEATURE_STRIDE)
        )
        if self.level not in input_shape:
            raise HOIError(f"MODEL.HOI.FEATURES.LEVEL must be one of {list(input_shape)}.")
        self.channels, self.stride = (
            input_shape[self.level].channels,
            input_shape[self.level].stride,
        )
        self.settings = f"{self.level} {backbone_settings(cfg)}"

    def forward(self, photos: Photos) -> list[StageOutput]:
        maps = photos.backbone_output[1][self.level].permute(0, 2, 3, 1)
        return [
            _strided_output(feature_map, image, self.stride)
            for feature_map, image in zip(maps, photos.images, strict=True)
        ]


@FEATURE_SOURCE_REGISTRY.register()
class PretrainedFeatures(FeatureSource):
    """A frozen timm network, SigLIP, or another transformers ViT such as DINOv2."""

    network: FrozenNetwork

    def __init__(self, cfg: CfgNode, input_shape: None) -> None:
        super().__init__()
        source, side = cfg.MODEL.HOI.FEATURES.SOURCE, cfg.MODEL.HOI.FEATURES.SIZE
        config = fetch_json(source, "config.json")
        size = (side, side) if side else None
        if "architecture" in config:
            self.network = FrozenNetwork(source, TimmNetwork, size)
            with torch.device("meta"):
                _, self.channels = create_timm_features(config["architecture"])
            return
        if size is None:
            raise HOIError(f"{source} takes square images: set MODEL.HOI.FEATURES.SIZE.")
        self.network = FrozenNetwork(
            source, SiglipNetwork if is_siglip(source) else VisionTransformerNetwork, size
        )
        # transformers leaves defaults out of a config, and all its ViTs default to the base width.
        self.channels = config.get("vision_config", config).get("hidden_size", 768)

    def forward(self, photos: Photos) -> list[StageOutput]:
        maps = [feature_map for (feature_map,) in self.network(photos.rgb)]
        if self.network.size is None:
            pairs = zip(maps, photos.images, strict=True)
            return [_strided_output(*pair, FEATURE_STRIDE) for pair in pairs]
        extent = image_size(maps[0][..., 0]).float()
        return [{"map": feature_map, "extent": extent} for feature_map in maps]
