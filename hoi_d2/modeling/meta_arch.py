"""The whole model: a box source and a feature source around the ROI head."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    Backbone,
    build_backbone,
)
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn.utils.rnn import pad_sequence

from hoi_d2.data.mapper import Sample
from hoi_d2.data.vocabularies import configured_vocabulary
from hoi_d2.modeling.boxes.detections import BoxSelector, Detections
from hoi_d2.modeling.boxes.sources import BoxSource, GivenBoxes
from hoi_d2.modeling.feature_sources import FeatureSource
from hoi_d2.modeling.head.decoding import to_records
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY, FEATURE_SOURCE_REGISTRY, get_part
from hoi_d2.modeling.roi_heads import HOIROIHeads
from hoi_d2.modeling.stage import Photos, Stage, StageOutput
from hoi_d2.streams import group_by
from hoi_d2.structures import HOIRecord, Vocabulary


@META_ARCH_REGISTRY.register()
class HOIRCNN(nn.Module):
    """
    Takes one dict for each photo:

    - "image": (3, H, W) in 0..255 and the config's `INPUT.FORMAT`. Absent for boxes alone.
    - "width", "height": of the original photo, the frame of all boxes in and out.
    - "boxes": optionally a record whose boxes replace the detector's.
    - "box_source", "feature_source": optionally those stages' stored outputs.
    - "hoi", "known_actions": in training the annotations, and the (A,) actions that they cover.

    Training gives named losses. Inference gives for each photo {"hoi": `HOIRecord`, "instances":
    the same boxes as Detectron2 `Instances`}.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        backbone: Backbone | None,
        box_source: BoxSource,
        feature_source: FeatureSource,
        select_boxes: BoxSelector,
        roi_heads: HOIROIHeads,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str,
        append_ground_truth: bool = True,
    ) -> None:
        super().__init__()
        self.vocabulary, self.backbone = vocabulary, backbone
        self.box_source, self.feature_source = box_source, feature_source
        self.select_boxes, self.roi_heads = select_boxes, roi_heads
        self.is_bgr, self.append_ground_truth = input_format == "BGR", append_ground_truth
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary | None = None) -> dict[str, Any]:
        hoi = cfg.MODEL.HOI
        vocabulary = vocabulary or configured_vocabulary(cfg)
        boxes = get_part(BOX_SOURCE_REGISTRY, hoi.BOXES.NAME)
        features = get_part(FEATURE_SOURCE_REGISTRY, hoi.FEATURES.NAME)
        backbone = None
        if boxes.uses_backbone or features.uses_backbone:
            get_part(BACKBONE_REGISTRY, cfg.MODEL.BACKBONE.NAME)  # for a clear error
            backbone = build_backbone(cfg)
        shapes = backbone.output_shape() if backbone else None
        box_source, feature_source = boxes(cfg, vocabulary, shapes), features(cfg, shapes)
        if hoi.FREEZE_DETECTOR:
            for part in filter(None, (backbone, box_source)):
                part.requires_grad_(False)
        heads = get_part(ROI_HEADS_REGISTRY, cfg.MODEL.ROI_HEADS.NAME)
        return {
            "vocabulary": vocabulary,
            "backbone": backbone,
            "box_source": box_source,
            "feature_source": feature_source,
            "select_boxes": BoxSelector(
                vocabulary.person,
                hoi.BOXES.SCORE_THRESH,
                hoi.BOXES.NMS_THRESH,
                hoi.BOXES.MAX_PEOPLE,
                hoi.BOXES.MAX_OBJECTS,
                hoi.BOXES.VOTING,
            ),
            "roi_heads": heads(cfg, vocabulary, feature_source.channels),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
            "append_ground_truth": hoi.BOXES.APPEND_GROUND_TRUTH,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def stages(self) -> dict[str, Stage]:
        return {"box_source": self.box_source, "feature_source": self.feature_source}

    @property
    def has_detector(self) -> bool:
        return not isinstance(self.box_source, GivenBoxes)

    def train(self, mode: bool = True) -> "HOIRCNN":
        super().train(mode)
        for part in filter(None, (self.backbone, self.box_source)):
            if not any(weight.requires_grad for weight in part.parameters()):
                part.eval()
        return self

    def forward(self, batched_inputs: Sequence[Sample], attention: bool = False) -> Any:
        samples = [dict(sample) for sample in batched_inputs]
        for sample in samples:
            if "width" not in sample:
                sample["height"], sample["width"] = sample["image"].shape[-2:]
        if self.training:
            return self._losses(samples)
        self.look(samples)
        records: dict[int, HOIRecord] = {}
        for positions in group_by(samples, _kind):
            detections, maps = self._head_inputs([samples[position] for position in positions])
            scored = self.roi_heads(detections, maps)
            found = to_records(detections, scored, self.vocabulary, maps, attention)
            records.update(zip(positions, found, strict=True))
        ordered = [records[position] for position in range(len(samples))]
        return [{"instances": _instances(record), "hoi": record} for record in ordered]

    def look(self, samples: Sequence[Sample]) -> None:
        """Add to each sample with an image the stage outputs that it needs and lacks."""
        samples = [sample for sample in samples if "image" in sample]
        for positions in group_by(samples, lambda sample: sample["image"].shape):
            group = [samples[position] for position in positions]
            for sample in group:
                sample["image"] = sample["image"].to(self.device, non_blocking=True)
            photos = self.photos(group)
            self._run_stage("box_source", group, photos)
            # Without a person there are no pairs, and a separate backbone need not run.
            if not self.feature_source.uses_backbone:
                for sample in group:
                    if not self._may_have_people(sample):
                        sample.setdefault("feature_source", self.feature_source.blank())
                group = [sample for sample in group if "feature_source" not in sample]
                photos = self.photos(group)
            self._run_stage("feature_source", group, photos)

    def photos(self, samples: Sequence[Sample]) -> Photos:
        images = [sample["image"].to(self.device, non_blocking=True) for sample in samples]
        return Photos(images, self.is_bgr, self._run_backbone)

    def _run_backbone(self, images: Sequence[Tensor]) -> tuple[ImageList, dict[str, Tensor]]:
        assert self.backbone is not None
        normalized = [(image - self.pixel_mean) / self.pixel_std for image in images]
        batch = ImageList.from_tensors(normalized, self.backbone.size_divisibility)
        # With AVX2 alone, the gradient of a convolution takes twice as long channels-last.
        if self.backbone.training and self.device.type == "cpu" and get_cpu_capability() == "AVX2":
            return batch, self.backbone(batch.tensor.contiguous())
        return batch, self.backbone(batch.tensor.contiguous(memory_format=torch.channels_last))

    def _run_stage(self, name: str, samples: Sequence[Sample], photos: Photos) -> None:
        needless = {name, "boxes"} if name == "box_source" else {name}
        if any(needless.isdisjoint(sample) for sample in samples):
            for sample, output in zip(samples, self.stages[name](photos), strict=True):
                sample.setdefault(name, output)

    def _may_have_people(self, sample: Sample) -> bool:
        if "boxes" in sample:
            return self.vocabulary.person in sample["boxes"].classes
        found = sample["box_source"]
        if found["scores"].is_cuda:
            return True  # Asking would stall the GPU for longer than the backbone takes.
        is_person = self.box_source.label_classes[found["labels"]] == self.vocabulary.person
        return bool((is_person & (found["scores"] >= self.select_boxes.score_threshold)).any())

    def detections(self, found: StageOutput, sizes: Tensor) -> Detections:
        """The graph's boxes, from a batch of box source outputs and the photos' (B, 2) sizes."""
        boxes = found["boxes"].clamp(0, 1) * torch.cat([sizes, sizes], dim=1)[:, None]
        classes = self.box_source.label_classes[found["labels"]]
        present = (classes >= 0) & (found["scores"] > 0)
        table = Detections(boxes, classes.clamp(min=0), found["scores"], present, sizes)
        return self.select_boxes(table)

    def _head_inputs(self, samples: Sequence[Sample]) -> tuple[Detections, FeatureMaps | None]:
        """For samples of one `_kind`."""
        given, has_pixels = _kind(samples[0])
        if given:
            detections = Detections.from_records([s["boxes"] for s in samples], self.device)
        else:
            outputs = [sample["box_source"] for sample in samples]
            found = {
                key: pad_sequence([output[key] for output in outputs], batch_first=True)
                for key in outputs[0]
            }
            sizes = torch.tensor([[s["width"], s["height"]] for s in samples], dtype=torch.float32)
            found = {key: values.to(self.device) for key, values in found.items()}
            detections = self.detections(found, sizes.to(self.device))
            if self.training and self.append_ground_truth:
                truth = Detections.from_records([s["hoi"] for s in samples], self.device)
                detections = detections.joined(truth)
        features = [sample["feature_source"] for sample in samples] if has_pixels else None
        return detections, FeatureMaps.stack(features, self.device) if features else None

    def _losses(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        losses: dict[str, Any] = defaultdict(float)
        if with_images := [sample for sample in samples if "image" in sample]:
            photos = self.photos(with_images)
            losses.update(self.box_source.losses(photos, [s["hoi"] for s in with_images]))
            for name in self.stages:
                self._run_stage(name, with_images, photos)
        every_action = np.ones(len(self.vocabulary.actions), dtype=bool)
        for positions in group_by(samples, _kind):
            group = [samples[position] for position in positions]
            known = np.stack([sample.get("known_actions", every_action) for sample in group])
            targets = [sample["hoi"] for sample in group]
            for name, loss in self.roi_heads.losses(
                *self._head_inputs(group), targets, known
            ).items():
                losses[name] = losses[name] + loss * (len(group) / len(samples))
        return dict(losses)


def _kind(sample: Sample) -> tuple[bool, bool]:
    """Whether a sample brings its own boxes, and whether it has pixels."""
    return "boxes" in sample, "feature_source" in sample


def _instances(record: HOIRecord) -> Instances:
    return Instances(
        (record.height, record.width),
        pred_boxes=Boxes(torch.tensor(record.boxes, dtype=torch.float32)),
        pred_classes=torch.tensor(record.classes),
        scores=torch.tensor(record.box_scores, dtype=torch.float32),
    )
