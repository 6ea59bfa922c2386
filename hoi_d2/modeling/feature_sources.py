"""
Where the head's image features come from. Each source gives "map" (h, w, C) and "extent", the
photo's (width, height) measured in cells of that map.
"""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torchvision.ops import box_area

from hoi_d2.data.preprocessing import image_size
from hoi_d2.errors import HOIError
from hoi_d2.modeling.boxes.windows import is_elongated, is_large_scene, plan_windows, whole
from hoi_d2.modeling.geometry import grown
from hoi_d2.modeling.head.feature_maps import strided_output
from hoi_d2.modeling.head.regions import RegionEmbedder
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
from hoi_d2.modeling.stage import Photos, Stage, StageOutput, backbone_settings, crop, size_of

CROP_MARGIN = 0.12


class FeatureSource(Stage):
    channels: int

    def blank(self) -> StageOutput:
        """A placeholder for a photo without people, whose features nothing will read."""
        return {"map": torch.zeros(1, 1, self.channels), "extent": torch.ones(2)}


def backbone_level(cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> tuple[str, ShapeSpec]:
    """The backbone's map that the head reads."""
    name = cfg.MODEL.HOI.FEATURES.LEVEL or min(
        shapes, key=lambda name: abs(shapes[name].stride - FEATURE_STRIDE)
    )
    if name not in shapes:
        raise HOIError(f"MODEL.HOI.FEATURES.LEVEL must be one of {list(shapes)}.")
    return name, shapes[name]


@FEATURE_SOURCE_REGISTRY.register()
class BackboneFeatures(FeatureSource):
    """One level of the Detectron2 backbone, shared with the model's own detector."""

    uses_backbone = True

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self.level, shape = backbone_level(cfg, input_shape)
        self.channels, self.stride = shape.channels, shape.stride
        self.settings = f"{self.level} {backbone_settings(cfg)}"

    def forward(self, photos: Photos) -> list[StageOutput]:
        maps = photos.backbone_output[1][self.level].permute(0, 2, 3, 1)
        return [
            strided_output(feature_map, image.shape[-2:], self.stride)
            for feature_map, image in zip(maps, photos.images, strict=True)
        ]


@FEATURE_SOURCE_REGISTRY.register()
class PretrainedFeatures(FeatureSource):
    """A frozen timm network, SigLIP, or another transformers ViT such as DINOv2."""

    network: FrozenNetwork

    def __init__(self, cfg: CfgNode, input_shape: None) -> None:
        super().__init__()
        hoi = cfg.MODEL.HOI
        repo, side = hoi.FEATURES.SOURCE, (hoi.FAST and hoi.FEATURES.FAST_SIZE) or hoi.FEATURES.SIZE
        config = fetch_json(repo, "config.json")
        size = (side, side) if side else None
        if "architecture" in config:
            self.network = FrozenNetwork(repo, TimmNetwork, size)
            with torch.device("meta"):
                _, self.channels = create_timm_features(config["architecture"])
            return
        if size is None:
            raise HOIError(f"{repo} takes square images: set MODEL.HOI.FEATURES.SIZE.")
        self.network = FrozenNetwork(
            repo, SiglipNetwork if is_siglip(repo) else VisionTransformerNetwork, size
        )
        # transformers leaves defaults out of a config, and all its ViTs default to the base width.
        self.channels = config.get("vision_config", config).get("hidden_size", 768)

    def forward(self, photos: Photos) -> list[StageOutput]:
        maps = [feature_map for (feature_map,) in self.network(photos.rgb)]
        if self.network.size is None:
            pairs = zip(maps, photos.images, strict=True)
            return [strided_output(m, image.shape[-2:], FEATURE_STRIDE) for m, image in pairs]
        extent = image_size(maps[0][..., 0]).float()
        return [{"map": feature_map, "extent": extent} for feature_map in maps]


@FEATURE_SOURCE_REGISTRY.register()
class CloseFeatures(PretrainedFeatures):
    """
    SigLIP, looking where the people are. A large scene has a "map" (N, h, w, C) for its "windows"
    (N, 4). "crops" (P, C) embeds the largest people, whose boxes are "crop_boxes" (P, 4) in 0..1.
    """

    uses_people = True

    def __init__(self, cfg: CfgNode, input_shape: None) -> None:
        super().__init__(cfg, input_shape)
        features = cfg.MODEL.HOI.FEATURES
        if not is_siglip(features.SOURCE):
            raise HOIError(f"CloseFeatures needs SigLIP, which {features.SOURCE} is not.")
        self.regions, self.num_crops = RegionEmbedder(features.SOURCE), features.CROPS
        self.settings = f"{self.num_crops} {CROP_MARGIN}"

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs, pictures = [], []
        for image, original, people in zip(
            photos.images, photos.originals, photos.people, strict=True
        ):
            size = size_of(original)
            scale = torch.tensor(size).repeat(2)
            people = people[box_area(people).argsort(descending=True)] * scale
            output, views = {}, [image]
            if is_large_scene(people, size):
                windows = plan_windows(people, size)
                # Only the whole picture shows a person together with something far away.
                windows = windows if is_elongated(size) else torch.cat([windows, whole(size)])
                output["windows"], views = windows / scale, [crop(original, w) for w in windows]
            if len(people := people[: self.num_crops]):
                output["crop_boxes"] = people / scale
            outputs.append(output)
            pictures.append((views, [crop(original, box) for box in grown(people, CROP_MARGIN)]))

        every_picture = [photos.as_rgb(p) for views, crops in pictures for p in views + crops]
        maps = (feature_map for (feature_map,) in self.network(every_picture))
        for output, (views, crops) in zip(outputs, pictures, strict=True):
            own = torch.stack([next(maps) for _ in views])
            output["map"] = own if "windows" in output else own[0]
            output["extent"] = image_size(own[0, ..., 0]).float()
            if crops:
                tokens = torch.stack([next(maps) for _ in crops]).flatten(1, 2)
                output["crops"] = self.regions.whole(tokens).cpu()
        return outputs
