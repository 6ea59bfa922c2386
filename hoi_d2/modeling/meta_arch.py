"""The wrapper that feeds the ROI head with boxes or features from outside Detectron2."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.evaluation import inference_context
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    Backbone,
    build_backbone,
    build_proposal_generator,
)
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hoi_d2.data.mapper import Sample
from hoi_d2.data.preprocessing import resize_shortest_edge
from hoi_d2.data.vocabularies import configured_vocabulary
from hoi_d2.modeling.backbone import fastest_layout
from hoi_d2.modeling.boxes.detections import MATCH_IOU, Detections
from hoi_d2.modeling.boxes.sources import BoxSource, GivenBoxes
from hoi_d2.modeling.boxes.windows import LIKELY_PERSON
from hoi_d2.modeling.feature_sources import FeatureSource
from hoi_d2.modeling.head.decoding import attention_of
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.targets import read_targets
from hoi_d2.modeling.phrases.observation import Observation
from hoi_d2.modeling.phrases.scorer import PhraseScorer
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY, FEATURE_SOURCE_REGISTRY, get_part
from hoi_d2.modeling.roi_heads import Features, InteractionBranch, in_float32
from hoi_d2.modeling.settings import checked
from hoi_d2.modeling.stage import Photos, Stage, StageOutput
from hoi_d2.streams import group_by
from hoi_d2.structures import HOIRecord, Vocabulary
from hoi_d2.structures.interactions import predicted_instances

# Detectron2's names for the modules that find boxes. The rest of the ROI head finds interactions.
DETECTOR = (
    *("proposal_generator", "roi_heads.res5"),
    *("roi_heads.box_head", "roi_heads.box_predictor"),
)


@META_ARCH_REGISTRY.register()
class HOIRCNN(nn.Module):
    """
    Has the modules and weights of a `GeneralizedRCNN`, as far as the config needs them. Boxes and
    features come from two stages, whose outputs can be cached. It takes one dict for each photo:

    - "image": (3, H, W) in 0..255 and the config's `INPUT.FORMAT`. Absent for boxes alone.
    - "width", "height": of the original photo, in whose pixels the head works.
    - "instances": in training, the targets with `gt_interactions`.
    - "boxes": optionally a record whose boxes replace the detector's.
    - "box_source", "feature_source": optionally those stages' cached outputs.

    Inference gives for each photo "instances", and the same result as a `HOIRecord` in "hoi".
    With a `PhraseScorer` in `phrases`, the result is about its phrases.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    is_rounding = False
    """Whether the Detectron2 backbone runs in bfloat16. Only the predictor turns this on."""

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone | None,
        proposal_generator: nn.Module | None,
        box_source: BoxSource,
        feature_source: FeatureSource,
        roi_heads: InteractionBranch,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str,
        freeze_detector: bool = False,
        view_size: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.backbone, self.proposal_generator = backbone, proposal_generator
        self.box_source, self.feature_source = box_source, feature_source
        self.roi_heads, self.vocabulary = roi_heads, roi_heads.vocabulary
        if box_source.is_distinct:
            settings: Any = {"voting": False, "nms_threshold": MATCH_IOU}
            roi_heads.select_boxes = replace(roi_heads.select_boxes, **settings)
        self.phrases: PhraseScorer | None = None
        self.is_bgr, self.view_size = input_format == "BGR", tuple(view_size)
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)
        if freeze_detector:
            for part in self._modules_behind("box_source") + [backbone] * bool(backbone):
                part.requires_grad_(False)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary | None = None) -> dict[str, Any]:
        cfg = checked(cfg)
        hoi, vocabulary = cfg.MODEL.HOI, vocabulary or configured_vocabulary(cfg)
        boxes = get_part(BOX_SOURCE_REGISTRY, hoi.BOXES.NAME)
        features = get_part(FEATURE_SOURCE_REGISTRY, hoi.FEATURES.NAME)
        backbone = build_backbone(cfg) if boxes.uses_backbone or features.uses_backbone else None
        shapes = backbone.output_shape() if backbone else None
        proposes = hoi.BOXES.NAME == "FasterRCNN"
        proposal_generator = build_proposal_generator(cfg, shapes) if proposes else None
        feature_source = features(cfg, shapes)
        box_source = boxes(cfg, vocabulary, shapes)
        for name in hoi.BOXES.WRAPPERS:
            box_source = get_part(BOX_SOURCE_REGISTRY, name)(cfg, vocabulary, box_source)
        heads = get_part(ROI_HEADS_REGISTRY, cfg.MODEL.ROI_HEADS.NAME)
        return {
            "backbone": backbone,
            "proposal_generator": proposal_generator,
            "box_source": box_source,
            "feature_source": feature_source,
            "roi_heads": heads(cfg, shapes, vocabulary, feature_source.channels),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
            "freeze_detector": hoi.FREEZE_DETECTOR,
            "view_size": (hoi.FAST and hoi.FAST_VIEW_SIZE) or hoi.VIEW_SIZE,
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

    @property
    def looks_again(self) -> bool:
        """Whether `MODEL.HOI.FAST` would change anything."""
        wrappers = (part for part in self.box_source.modules() if hasattr(part, "inner"))
        changes = (getattr(part, "one_pass", None) != type(part).__name__ for part in wrappers)
        return any(changes) or self.feature_source.uses_people

    def _modules_behind(self, stage: str) -> list[Any]:
        """The modules whose weights decide a stage's output."""
        paths = [stage, *["backbone"] * self.stages[stage].uses_backbone]
        paths += DETECTOR * (stage == "box_source")
        return [module for path, module in self.named_modules() if path in paths]

    def cache_key(self, stage: str) -> str | None:
        """A digest of all that decides a stage's output, or None if training changes that."""
        modules = self._modules_behind(stage)
        settings: list[object] = [self.view_size]
        if self.stages[stage].uses_people:
            selector = replace(self.roi_heads.select_boxes, person=0)
            settings += [self.cache_key("box_source"), selector]
        if None in settings or any(map(_trains, modules)):
            return None
        digest = hashlib.sha256(repr(settings + self.stages[stage].identity).encode())
        for module in modules:
            for tensor in module.state_dict().values():
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def train(self, mode: bool = True) -> Self:
        """Frozen parts stay in evaluation mode, so that their BatchNorm statistics stay too."""
        super().train(mode)
        for path, module in self.named_modules():
            if path in ("backbone", "box_source", *DETECTOR) and not _trains(module):
                module.eval()
        return self

    def forward(self, batched_inputs: Sequence[Sample], attention: bool = False) -> Any:
        samples = [dict(sample) for sample in batched_inputs]
        for sample in samples:
            if "width" not in sample:
                sample["height"], sample["width"] = sample["image"].shape[-2:]
        if self.training:
            return self._losses(samples)
        self.run_stages(samples)
        records: dict[int, HOIRecord] = {}
        for positions in group_by(samples, id if self.phrases else _kind):
            group = [samples[position] for position in positions]
            records.update(zip(positions, self._predict(group, attention), strict=True))
        return [
            {"instances": predicted_instances(record), "hoi": record}
            for _, record in sorted(records.items())
        ]

    def _predict(self, samples: Sequence[Sample], attention: bool) -> list[HOIRecord]:
        table, maps = self.head_inputs(samples)
        if self.phrases is None:
            return self.roi_heads.predict(table, maps, attention)
        assert maps is not None
        scored = self.roi_heads.score(table, maps)
        record = self.answer(self.phrases.observe(table, maps, scored), samples[0])
        seen = attention_of(scored, maps, 0, len(record.boxes)) if attention else None
        return [record.replace(attention=seen)]

    def observe(self, samples: Sequence[Sample]) -> list[Observation]:
        """The part of scoring `phrases` that is the same for any others."""
        assert self.phrases is not None
        self.run_stages(samples)
        return [
            self.phrases.observe(table, maps, self.roi_heads.score(table, maps))
            for table, maps in (self.head_inputs([sample]) for sample in samples)
        ]

    def answer(self, seen: Observation, sample: Sample) -> HOIRecord:
        """The rest. Without an "image", what only OWL-ViT can find counts as absent."""
        assert self.phrases is not None
        image = None
        if "image" in sample and len(seen.people.view):
            photos = self.photos([sample])
            image = photos.as_rgb(photos.originals[0])
        return self.phrases.to_record(self.phrases(seen, image), sample["width"], sample["height"])

    def _losses(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        heads = self.roi_heads
        losses: Any = Counter()  # Its `update` adds to the losses that are there already.
        if with_images := [sample for sample in samples if "image" in sample]:
            photos = self.photos(with_images)
            if self.proposal_generator and _trains(self.proposal_generator):
                targets = [sample["instances"].to(self.device) for sample in with_images]
                images, features = photos.backbone_output
                proposals, proposal_losses = self.proposal_generator(images, features, targets)
                losses.update(proposal_losses)
                losses.update(heads.box_losses(images, features, proposals, targets))
            for name in self.stages:
                self.run_stage(name, with_images, photos)
        for positions in group_by(samples, _kind):
            group = [samples[position] for position in positions]
            records, known_actions = read_targets([sample.get("instances") for sample in group])
            records = [
                record.resized(sample["width"], sample["height"])
                for record, sample in zip(records, group, strict=True)
            ]
            table, maps = self.head_inputs(group)
            if "image" in group[0] and heads.training_images and heads.training_images.is_due():
                heads.training_images.put(group[0]["image"], records[0], heads.preview(table, maps))
            if "boxes" not in group[0]:
                table = heads.with_ground_truth(table, records)
            found = heads.interaction_losses(table, maps, records, known_actions)
            losses.update(
                {name: loss * (len(group) / len(samples)) for name, loss in found.items()}
            )
        return dict(losses)

    def run_stages(self, samples: Sequence[Sample]) -> None:
        """Add to each sample with an image the stage outputs that it needs and lacks."""
        samples = [sample for sample in samples if "image" in sample]
        # Only equal sizes share a batch, because padding would change the results.
        for positions in group_by(samples, lambda sample: sample["image"].shape):
            group = [samples[position] for position in positions]
            photos = self.photos(group)
            self.run_stage("box_source", group, photos)
            # Without a person there are no pairs, and a separate backbone need not run.
            if not self.feature_source.uses_backbone:
                for sample in group:
                    if not self._may_have_people(sample):
                        sample.setdefault("feature_source", self.feature_source.blank())
                if any("feature_source" in sample for sample in group):
                    group = [sample for sample in group if "feature_source" not in sample]
                    photos = self.photos(group)
            self.run_stage("feature_source", group, photos)

    def photos(self, samples: Sequence[Sample]) -> Photos:
        for sample in samples:
            sample["image"] = sample["image"].to(self.device, non_blocking=True)
        originals = [sample["image"] for sample in samples]
        return Photos(originals, self.is_bgr, self._view, self._run_backbone, self._run_detector)

    def _view(self, image: Tensor) -> Tensor:
        return resize_shortest_edge(image, *self.view_size) if self.view_size else image

    def _run_backbone(self, images: Sequence[Tensor]) -> tuple[ImageList, Features]:
        assert self.backbone is not None
        normalized = [(image - self.pixel_mean) / self.pixel_std for image in images]
        batch = ImageList.from_tensors(normalized, self.backbone.size_divisibility)
        with (
            torch.autocast(self.device.type, torch.bfloat16) if self.is_rounding else nullcontext()
        ):
            return batch, in_float32(self.backbone(fastest_layout(batch.tensor, self.backbone)))

    @torch.no_grad()
    def _run_detector(self, images: ImageList, features: Features) -> list[Instances]:
        assert self.proposal_generator is not None
        mode = inference_context(self) if self.training else nullcontext()
        with mode, torch.autocast(self.device.type, enabled=False):
            return self.roi_heads.detect(features, self.proposal_generator(images, features)[0])

    def run_stage(self, name: str, samples: Sequence[Sample], photos: Photos) -> None:
        """Add one stage's output to the samples of `photos`, unless they all have it."""
        supplied_by = {name, "boxes"} if name == "box_source" else {name}
        if any(supplied_by.isdisjoint(sample) for sample in samples):
            if self.stages[name].uses_people:
                photos.people = [self._people(sample) for sample in samples]
            for sample, output in zip(samples, self.stages[name](photos), strict=True):
                sample.setdefault(name, output)

    def _people(self, sample: Sample) -> Tensor:
        """The (P, 4) boxes in 0..1, on the CPU, of the people who are worth a close look."""
        table = self._table([sample])
        likely = table.present & (table.scores >= LIKELY_PERSON)
        boxes = table.boxes / table.sizes.repeat(1, 2)
        return boxes[likely & (table.classes == self.vocabulary.person)].cpu()

    def _may_have_people(self, sample: Sample) -> bool:
        if "boxes" in sample:
            return self.vocabulary.person in sample["boxes"].classes
        found, threshold = sample["box_source"], self.roi_heads.select_boxes.score_threshold
        if found["scores"].is_cuda:
            return True  # Reading the scores would stall the GPU longer than the backbone takes.
        is_person = self.box_source.label_classes.cpu()[found["labels"]] == self.vocabulary.person
        return bool((is_person & (found["scores"] >= threshold)).any())

    def detections(self, found: StageOutput, sizes: Tensor) -> Detections:
        """The graph's boxes, from a batch of box source outputs and the photos' (B, 2) sizes."""
        boxes = found["boxes"].clamp(0, 1) * torch.cat([sizes, sizes], dim=1)[:, None]
        classes = self.box_source.label_classes[found["labels"]]
        present = (classes >= 0) & (found["scores"] > 0)
        table = Detections(boxes, classes.clamp(min=0), found["scores"], present, sizes)
        return self.roi_heads.select_boxes(table)

    def head_inputs(self, samples: Sequence[Sample]) -> tuple[Detections, FeatureMaps | None]:
        """For samples of one `_kind`."""
        _, has_pixels = _kind(samples[0])
        features = [sample["feature_source"] for sample in samples] if has_pixels else None
        maps = FeatureMaps.stack(features, self.device) if features else None
        return self._table(samples), maps

    def _table(self, samples: Sequence[Sample]) -> Detections:
        if "boxes" in samples[0]:
            return Detections.from_records([s["boxes"] for s in samples], self.device)
        found = {
            key: pad_sequence([s["box_source"][key] for s in samples], True).to(self.device)
            for key in samples[0]["box_source"]
        }
        sizes = torch.tensor([[s["width"], s["height"]] for s in samples], dtype=torch.float32)
        table = self.detections(found, sizes.to(self.device))
        return table.reordered(table.present_first())


def _kind(sample: Sample) -> tuple[bool, bool]:
    """Whether a sample brings its own boxes, and whether it has pixels."""
    return "boxes" in sample, "feature_source" in sample


def _trains(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())
