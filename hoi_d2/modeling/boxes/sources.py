"""Where boxes come from. Each source gives "boxes" (Q, 4) in 0..1, "labels" and "scores"."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, build_proposal_generator
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from hoi_d2.errors import HOIError
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.hub import fetch_json
from hoi_d2.modeling.pretrained.networks import DetectorNetwork
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY, get_part
from hoi_d2.modeling.stage import Photos, Stage, StageOutput, backbone_settings
from hoi_d2.structures import HOIRecord, Vocabulary

# Older checkpoints of COCO detectors keep the names of Pascal VOC.
_SYNONYMS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class BoxSource(Stage):
    """
    Args:
        labels: the source's own class names, which are matched to the vocabulary's.

    Attributes:
        label_classes: each label's class in the vocabulary, or -1.
    """

    label_classes: Tensor

    def __init__(self, labels: Sequence[str], vocabulary: Vocabulary) -> None:
        super().__init__()
        classes = []
        for label in labels:
            found = vocabulary.find_object(label)
            found = vocabulary.find_object(_SYNONYMS.get(label, "")) if found is None else found
            classes.append(-1 if found is None else found)
        if vocabulary.person not in classes:
            raise HOIError(f"The detector has no class 'person', only: {', '.join(labels)}.")
        self.unknown_objects = [
            name for index, name in enumerate(vocabulary.objects) if index not in classes
        ]
        self.register_buffer("label_classes", torch.tensor(classes), persistent=False)

    def unfindable(self, records: Sequence[HOIRecord]) -> list[str]:
        """The objects that the records' interactions have, and this source has no class for."""
        used = {
            r.vocabulary.objects[c] for r in records for c in r.object_classes.tolist() if c >= 0
        }
        return [name for name in self.unknown_objects if name in used]

    def losses(self, photos: Photos, targets: Sequence[HOIRecord]) -> dict[str, Tensor]:
        """The losses of a source that trains."""
        return {}


@BOX_SOURCE_REGISTRY.register()
class GivenBoxes(BoxSource):
    """No detector: the ground truth in training and evaluation, the user's boxes otherwise."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, input_shape: None) -> None:
        super().__init__(vocabulary.objects, vocabulary)

    def identity(self, backbone: nn.Module | None) -> None:
        return None

    def forward(self, photos: Photos) -> list[StageOutput]:
        raise HOIError(
            "This model has no detector. Give it boxes: `--boxes FILE` on the command line, or "
            "`boxes=` in Python."
        )


@BOX_SOURCE_REGISTRY.register()
class TransformersDetector(BoxSource):
    """A frozen detector of the DETR family, from a hub repository or a folder."""

    network: FrozenNetwork

    @configurable
    def __init__(self, *, source: str, vocabulary: Vocabulary) -> None:
        names = fetch_json(source, "config.json").get("id2label")
        if not names:
            raise HOIError(f"{source} is not a detector: its config.json has no id2label.")
        super().__init__([names.get(str(index), "") for index in range(len(names))], vocabulary)
        # RT-DETR and its kin work at one size only.
        size = fetch_json(source, "preprocessor_config.json").get("size", {})
        fixed = isinstance(size, dict) and size.get("height")
        self.network = FrozenNetwork(
            source, DetectorNetwork, (size["height"], size["width"]) if fixed else None
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, input_shape: None) -> dict[str, Any]:
        return {"source": cfg.MODEL.HOI.BOXES.SOURCE, "vocabulary": vocabulary}

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for probabilities, boxes in self.network(photos.rgb):
            scores, labels = probabilities.max(dim=-1)
            outputs.append({"boxes": boxes, "labels": labels, "scores": scores})
        return outputs


@BOX_SOURCE_REGISTRY.register()
class FasterRCNN(BoxSource):
    """Detectron2's proposal network and box head, on the model's backbone."""

    uses_backbone = True

    @configurable
    def __init__(
        self,
        *,
        proposal_generator: nn.Module,
        roi_heads: nn.Module,
        vocabulary: Vocabulary,
        settings: str = "",
    ) -> None:
        super().__init__(vocabulary.objects, vocabulary)
        self.proposal_generator, self.roi_heads = proposal_generator, roi_heads
        self.settings = settings

    @classmethod
    def from_config(
        cls, cfg: CfgNode, vocabulary: Vocabulary, input_shape: dict[str, ShapeSpec]
    ) -> dict[str, Any]:
        if cfg.MODEL.HOI.BOXES.ROI_HEADS == "StandardROIHeads" and not cfg.MODEL.ROI_BOX_HEAD.NAME:
            raise HOIError(
                "FasterRCNN needs a backbone and a box head. Copy their keys from "
                "configs/Base-VGG16-RCNN.yaml, or from one of Detectron2's base configs."
            )
        cfg = cfg.clone()
        cfg.defrost()
        model = cfg.MODEL
        model.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
        model.ROI_HEADS.SCORE_THRESH_TEST = model.HOI.BOXES.SCORE_THRESH
        sections = model.ANCHOR_GENERATOR, model.RPN, model.ROI_HEADS, model.ROI_BOX_HEAD
        return {
            "proposal_generator": build_proposal_generator(cfg, input_shape),
            "roi_heads": get_part(ROI_HEADS_REGISTRY, model.HOI.BOXES.ROI_HEADS)(cfg, input_shape),
            "vocabulary": vocabulary,
            "settings": f"{sections} {backbone_settings(cfg)} {cfg.TEST.DETECTIONS_PER_IMAGE}",
        }

    def losses(self, photos: Photos, targets: Sequence[HOIRecord]) -> dict[str, Tensor]:
        if not any(weight.requires_grad for weight in self.parameters()):
            return {}
        images, features = photos.backbone_output
        ground_truth = []
        for (height, width), target in zip(images.image_sizes, targets, strict=True):
            boxes = Boxes(torch.from_numpy(target.resized(width, height).boxes))
            classes = torch.from_numpy(target.classes)
            instances = Instances((height, width), gt_boxes=boxes, gt_classes=classes)
            ground_truth.append(instances.to(images.device))
        features = _in_float32(features)
        proposals, losses = self.proposal_generator(images, features, ground_truth)
        return losses | self.roi_heads(images, features, proposals, ground_truth)[1]

    def forward(self, photos: Photos) -> list[StageOutput]:
        images, features = photos.backbone_output
        # In training the stock heads give sampled proposals, but a graph needs real detections.
        was_training = self.training
        self.eval()
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            features = _in_float32(features)
            proposals, _ = self.proposal_generator(images, features)
            detections, _ = self.roi_heads(images, features, proposals)
        self.train(was_training)
        outputs = []
        for found in detections:
            height, width = found.image_size
            x1, y1, x2, y2 = found.pred_boxes.tensor.unbind(1)
            boxes = torch.stack([x1 / width, y1 / height, x2 / width, y2 / height], dim=1)
            outputs.append({"boxes": boxes, "labels": found.pred_classes, "scores": found.scores})
        return outputs


def _in_float32(features: dict[str, Tensor]) -> dict[str, Tensor]:
    # ROIAlign rounds box coordinates to the type of the features.
    return {name: level.float() for name, level in features.items()}
