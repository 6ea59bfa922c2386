"""Tensor-in, tensor-out forms of pretrained networks. Each takes RGB (B, 3, H, W) in 0..255."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.errors import HOIError
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE, fetch, fetch_json, load_transformers

FEATURE_STRIDE = 16
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Normalize(nn.Module):
    """From (B, 3, H, W) in 0..255 to what a network was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    @classmethod
    def for_transformers(cls, repo: str) -> "Normalize":
        settings = fetch_json(repo, "preprocessor_config.json")
        if not settings.get("do_normalize", True):
            return cls((0.0,) * 3, (1.0,) * 3)
        mean, std = settings.get("image_mean"), settings.get("image_std")
        return cls(mean or IMAGENET_MEAN, std or IMAGENET_STD)

    def forward(self, images: Tensor) -> Tensor:
        return (images.float() - self.mean) / self.std


class DetectorNetwork(nn.Module):
    """A transformers detector. Gives (B, Q, labels) probabilities and (B, Q, 4) boxes in 0..1."""

    def __init__(self, repo: str) -> None:
        super().__init__()
        self.normalize = Normalize.for_transformers(repo)
        self.model = load_transformers("AutoModelForObjectDetection", repo)
        self.num_labels = len(fetch_json(repo, "config.json")["id2label"])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(pixel_values=self.normalize(images))
        logits = outputs.logits.float()
        # DETR has one more class, for "nothing". Its successors score each class on its own.
        has_background = logits.shape[-1] > self.num_labels
        probabilities = logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()
        return probabilities, _corners(outputs.pred_boxes)


class OwlNetwork(nn.Module):
    """
    OWL-ViT's image side, which does not depend on any text. Gives (B, Q, C + 1) linear classifiers
    and their (B, Q, 4) boxes in 0..1. A classifier maps a name's unit vector, followed by a one,
    to the logit that its box shows such a thing.
    """

    def __init__(self, repo: str) -> None:
        super().__init__()
        self.normalize = Normalize.for_transformers(repo)
        model: Any = load_transformers("OwlViTForObjectDetection", repo)
        del model.owlvit.text_model
        self.model: Any = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        grid, _ = self.model.image_embedder(self.normalize(images), interpolate_pos_encoding=True)
        cells, head = grid.flatten(1, 2), self.model.class_head
        classifiers = [F.normalize(head.dense0(cells).float(), dim=-1), head.logit_shift(cells)]
        scale = F.elu(head.logit_scale(cells)) + 1
        boxes = self.model.box_predictor(cells, grid, interpolate_pos_encoding=True)
        return torch.cat(classifiers, dim=-1) * scale, _corners(boxes)


def _corners(boxes: Tensor) -> Tensor:
    centres, sides = boxes.float().chunk(2, dim=-1)
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)


class VisionTransformerNetwork(nn.Module):
    """A transformers ViT, such as DINOv2, on square images. Gives the (B, h, w, C) patch tokens."""

    class_name = "AutoModel"

    def __init__(self, repo: str) -> None:
        super().__init__()
        self.normalize = Normalize.for_transformers(repo)
        self.model: Any = load_transformers(self.class_name, repo)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        pixels = self.normalize(images)
        tokens = self.model(pixel_values=pixels, interpolate_pos_encoding=True).last_hidden_state
        side = images.shape[-1] // self.model.config.patch_size
        # Class and register tokens come first.
        return (tokens[:, -side * side :].unflatten(1, (side, side)),)


def is_siglip(repo: str) -> bool:
    return fetch_json(repo, "config.json").get("model_type") == "siglip"


class SiglipNetwork(VisionTransformerNetwork):
    """SigLIP's image tower without its pooling head, which runs per box instead."""

    class_name = "SiglipVisionModel"

    def __init__(self, repo: str) -> None:
        super().__init__(repo)
        self.model.use_head = False


def create_timm_features(architecture: str, weights: str = "") -> tuple[nn.Module, int]:
    """
    A timm network cut after its last map of stride 16, and that map's channels.

    Args:
        weights: the hub repository or folder to load from. Empty for random weights.
    """
    import timm

    if not timm.is_model(architecture):
        raise HOIError(f"timm has no architecture named {architecture!r}.")
    with torch.device("meta"):
        levels = timm.create_model(architecture, features_only=True).feature_info.info
    matching = [index for index, level in enumerate(levels) if level["reduction"] == FEATURE_STRIDE]
    if not matching:
        raise HOIError(f"{architecture} has no feature map of stride {FEATURE_STRIDE}.")
    network = timm.create_model(
        architecture,
        features_only=True,
        out_indices=matching[-1:],
        pretrained=bool(weights),
        pretrained_cfg_overlay={"file": str(fetch(weights, WEIGHTS_FILE))} if weights else None,
    )
    return network, levels[matching[-1]]["num_chs"]


class TimmNetwork(nn.Module):
    """A timm network, such as VGG16. Gives its (B, h, w, C) map of stride 16."""

    def __init__(self, repo: str) -> None:
        super().__init__()
        config = fetch_json(repo, "config.json")
        self.normalize = Normalize(
            config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]
        )
        self.model, _ = create_timm_features(config["architecture"], repo)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        (feature_map,) = self.model(self.normalize(images))
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return (feature_map if channels_last else feature_map.permute(0, 2, 3, 1),)
