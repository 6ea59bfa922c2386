"""Where boxes come from. Each source gives "boxes" (Q, 4) in 0..1, "labels" and "scores"."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from hoi_d2.errors import HOIError
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.hub import fetch_json
from hoi_d2.modeling.pretrained.networks import DetectorNetwork
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY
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

    is_distinct = False
    """Whether it has merged the repeats of each thing. A second vote would only blur its boxes."""

    def __init__(self, labels: Sequence[str], vocabulary: Vocabulary) -> None:
        super().__init__()
        self.labels, classes = list(labels), []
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

    @property
    def detector(self) -> "BoxSource":
        """The source within all wrappers."""
        return self

    def unfindable(self, records: Sequence[HOIRecord]) -> list[str]:
        """The objects that the records' interactions have, and this source has no class for."""
        used = {
            r.vocabulary.objects[c] for r in records for c in r.object_classes.tolist() if c >= 0
        }
        return [name for name in self.unknown_objects if name in used]


@BOX_SOURCE_REGISTRY.register()
class GivenBoxes(BoxSource):
    """No detector: the ground truth in training and evaluation, the user's boxes otherwise."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, input_shape: None) -> None:
        super().__init__(vocabulary.objects, vocabulary)

    def forward(self, photos: Photos) -> list[StageOutput]:
        raise HOIError(
            "This model has no detector. Give it boxes: `--boxes FILE` on the command line, or "
            "`boxes=` in Python."
        )


@BOX_SOURCE_REGISTRY.register()
class TransformersDetector(BoxSource):
    """A frozen detector of the DETR family, from a hub repository or a folder."""

    network: FrozenNetwork

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, input_shape: None) -> None:
        repo = cfg.MODEL.HOI.BOXES.SOURCE
        names = fetch_json(repo, "config.json").get("id2label")
        if not names:
            raise HOIError(f"{repo} is not a detector: its config.json has no id2label.")
        super().__init__([names.get(str(index), "") for index in range(len(names))], vocabulary)
        # RT-DETR and its kin work at one size only.
        size = fetch_json(repo, "preprocessor_config.json").get("size", {})
        fixed = isinstance(size, dict) and size.get("height")
        self.network = FrozenNetwork(
            repo, DetectorNetwork, (size["height"], size["width"]) if fixed else None
        )

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for probabilities, boxes in self.network(photos.rgb):
            scores, labels = probabilities.max(dim=-1)
            outputs.append({"boxes": boxes, "labels": labels, "scores": scores})
        return outputs


@BOX_SOURCE_REGISTRY.register()
class FasterRCNN(BoxSource):
    """The model's own proposal generator and box head."""

    uses_backbone = True

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, input_shape: object) -> None:
        super().__init__(vocabulary.objects, vocabulary)
        model = cfg.MODEL
        sections = model.ANCHOR_GENERATOR, model.RPN, model.ROI_HEADS, model.ROI_BOX_HEAD
        limits = model.HOI.BOXES.SCORE_THRESH, cfg.TEST.DETECTIONS_PER_IMAGE
        self.settings = f"{sections} {backbone_settings(cfg)} {limits}"

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for found in photos.run_detector(*photos.backbone_output):
            height, width = found.image_size
            x1, y1, x2, y2 = found.pred_boxes.tensor.unbind(1)
            boxes = torch.stack([x1 / width, y1 / height, x2 / width, y2 / height], dim=1)
            outputs.append({"boxes": boxes, "labels": found.pred_classes, "scores": found.scores})
        return outputs
