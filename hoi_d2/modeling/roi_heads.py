"""The ROI head: Detectron2's box head, and the interaction branch on top of its detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.evaluation import inference_context
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads, StandardROIHeads
from detectron2.modeling.roi_heads import CascadeROIHeads, Res5ROIHeads
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from hoi_d2.data.vocabularies import configured_vocabulary
from hoi_d2.errors import HOIError
from hoi_d2.modeling import registry
from hoi_d2.modeling.boxes.detections import BoxSelector, Detections
from hoi_d2.modeling.feature_sources import backbone_level
from hoi_d2.modeling.graph import Graph, GraphBuilder, GraphState, Widths
from hoi_d2.modeling.head.decoding import ScoredGraph, to_records
from hoi_d2.modeling.head.feature_maps import FeatureMaps, strided_output
from hoi_d2.modeling.head.losses import log_box_prior, log_complement
from hoi_d2.modeling.head.regions import RegionEmbedder
from hoi_d2.modeling.head.scorers import ActionScores
from hoi_d2.modeling.head.targets import label_graph, read_targets
from hoi_d2.modeling.registry import get_part
from hoi_d2.modeling.scenes import Scenes
from hoi_d2.modeling.settings import checked, outside_parts
from hoi_d2.modeling.training_images import TrainingImages
from hoi_d2.structures import HOIRecord, Vocabulary
from hoi_d2.structures.interactions import Interactions

Features = dict[str, Tensor]


class InteractionBranch(ROIHeads):
    """
    Adds interactions to one of Detectron2's ROI heads, which must follow it among the base classes.
    It reads `gt_interactions` from the targets, and adds `pred_interactions` to the results.

        detections -> graph -> encoders -> graph network -> scorer -> loss, or interactions

    Args:
        level: the name and stride of the backbone's map that the encoders read.
        select_boxes: chooses the detections that become nodes.
        encoders: by name, as a dict or as pairs. Their outputs are concatenated.
        box_score_power: the exponent on the detection scores at inference.
        append_ground_truth: in training, add the annotated boxes that the detector missed.
        num_proposals: how many of the best training proposals the graph's boxes come from.

    Attributes:
        calibration: slope and offset on the logit of the final score.
    """

    possible: Tensor
    calibration: Tensor
    _is_prepared = False

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        level: tuple[str, int],
        select_boxes: BoxSelector,
        build_graph: GraphBuilder,
        encoders: dict[str, nn.Module],
        graph_network: nn.Module,
        scorer: nn.Module,
        loss: nn.Module,
        box_score_power: float = 1.0,
        append_ground_truth: bool = True,
        num_proposals: int = 1000,
        training_images: TrainingImages | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes=len(vocabulary.objects), **kwargs)
        self.vocabulary, self.level = vocabulary, level
        self.select_boxes, self.build_graph = select_boxes, build_graph
        self.encoders = nn.ModuleDict(dict(encoders))
        self.graph_network, self.scorer, self.loss = graph_network, scorer, loss
        self.box_score_power, self.append_ground_truth = box_score_power, append_ground_truth
        self.num_proposals, self.training_images = num_proposals, training_images
        self.register_buffer("possible", torch.from_numpy(vocabulary.valid.T), persistent=False)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    @classmethod
    def from_config(
        cls,
        cfg: CfgNode,
        input_shape: dict[str, ShapeSpec] | None,
        vocabulary: Vocabulary | None = None,
        channels: int | None = None,
    ) -> dict[str, Any]:
        """`HOIRCNN` passes the vocabulary, and the channels of its feature source."""
        cfg, level = checked(cfg), ("", 0)
        hoi, vocabulary = cfg.MODEL.HOI, vocabulary or configured_vocabulary(cfg)
        if channels is None:
            if key := outside_parts(cfg):
                raise HOIError(f"With this {key}, set MODEL.META_ARCHITECTURE to HOIRCNN.")
            name, shape = backbone_level(cfg, input_shape or {})
            level, channels = (name, shape.stride), shape.channels
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = hoi.BOXES.SCORE_THRESH
        box_head = super().from_config(cfg, input_shape)
        del box_head["num_classes"]

        encoders = {
            name: get_part(registry.ENCODER_REGISTRY, name)(cfg, vocabulary, channels)
            for name in hoi.ENCODERS
        }
        widths = Widths(*map(sum, zip(*(part.widths for part in encoders.values()), strict=True)))
        build_network = get_part(registry.GRAPH_NETWORK_REGISTRY, hoi.GRAPH_NETWORK.NAME)
        network = build_network(cfg, vocabulary, widths)
        build_scorer = get_part(registry.SCORER_REGISTRY, hoi.SCORER.NAME)
        return box_head | {
            "vocabulary": vocabulary,
            "level": level,
            "select_boxes": BoxSelector.from_config(cfg, vocabulary),
            "build_graph": GraphBuilder(
                vocabulary, hoi.GRAPH.PERSON_OBJECTS, hoi.GRAPH.OBJECT_COPIES, hoi.GRAPH.NEIGHBOURS
            ),
            "encoders": encoders,
            "graph_network": network,
            "scorer": build_scorer(cfg, vocabulary, network.widths),
            "loss": get_part(registry.LOSS_REGISTRY, hoi.LOSS.NAME)(cfg, vocabulary),
            "box_score_power": hoi.SCORER.BOX_SCORE_POWER,
            "append_ground_truth": hoi.BOXES.APPEND_GROUND_TRUTH,
            "num_proposals": cfg.MODEL.RPN.POST_NMS_TOPK_TEST,
            "training_images": TrainingImages.from_config(cfg),
        }

    def forward(
        self,
        images: ImageList,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Boxes are in the pixels of `images`, as everywhere in Detectron2."""
        features = in_float32(features)
        if not self.training:
            table = self.select_boxes(Detections.from_instances(self.detect(features, proposals)))
            return self.forward_with_given_boxes(features, table.to_instances()), {}
        records, known_actions = read_targets(targets or [None])
        losses = self.box_losses(images, features, proposals, targets)
        # The box head trains on sampled proposals, but a graph needs real detections.
        with inference_context(self):
            found = self.detect(features, [best[: self.num_proposals] for best in proposals])
        table, maps = (
            self.select_boxes(Detections.from_instances(found)),
            self._maps(features, found),
        )
        if self.training_images and self.training_images.is_due():
            pixels = self.training_images.restore(images[0])
            self.training_images.put(pixels, records[0], self.preview(table, maps))
        table = self.with_ground_truth(table, records)
        return proposals, losses | self.interaction_losses(table, maps, records, known_actions)

    def forward_with_given_boxes(
        self, features: Features, instances: list[Instances]
    ) -> list[Instances]:
        """Every instance becomes a node. Each needs `pred_boxes` and `pred_classes`."""
        instances = super().forward_with_given_boxes(features, instances)
        records = self.predict(
            Detections.from_instances(instances), self._maps(features, instances)
        )
        for found, record in zip(instances, records, strict=True):
            found.pred_interactions = Interactions(record)
        return instances

    @property
    def regions(self) -> RegionEmbedder | None:
        """SigLIP's pooling, if one of the parts uses it."""
        return next((part for part in self.modules() if isinstance(part, RegionEmbedder)), None)

    def _maps(self, features: Features, instances: Sequence[Instances]) -> FeatureMaps:
        name, stride = self.level
        maps = zip(features[name].permute(0, 2, 3, 1), instances, strict=True)
        outputs = [strided_output(values, found.image_size, stride) for values, found in maps]
        return FeatureMaps.stack(outputs, features[name].device)

    def box_losses(self, *arguments: Any) -> dict[str, Tensor]:
        """Detectron2's own losses. Takes the arguments of `forward`."""
        return super().forward(*arguments)[1]

    @torch.no_grad()
    def detect(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        """The box head's detections alone, in evaluation mode."""
        with torch.autocast(self.calibration.device.type, enabled=False):
            return self._forward_box(features, proposals)

    def with_ground_truth(self, table: Detections, records: Sequence[HOIRecord]) -> Detections:
        if not self.append_ground_truth:
            return table
        return table.with_missed(Detections.from_records(records, table.boxes.device))

    def _classify(self, graph: Graph, maps: FeatureMaps | None) -> tuple[GraphState, ActionScores]:
        parts = [encoder(graph, maps) for encoder in self.encoders.values()]
        state = GraphState(
            torch.cat([part.humans for part in parts], dim=1),
            torch.cat([part.objects for part in parts], dim=1),
            torch.cat([part.edges for part in parts], dim=1),
        )
        state = self.graph_network(graph, state)
        state.human_maps = next((p.human_maps for p in parts if p.human_maps is not None), None)
        return state, self.scorer(graph, state, maps)

    def interaction_losses(
        self,
        table: Detections,
        maps: FeatureMaps | None,
        records: Sequence[HOIRecord],
        known_actions: np.ndarray,
    ) -> dict[str, Tensor]:
        """`maps` is None for boxes without pixels. `records` are in the pixels of `table`."""
        if not self._is_prepared:
            self._is_prepared = True
            with torch.autocast(table.boxes.device.type, enabled=False):
                self.apply(lambda part: getattr(part, "prepare_training", lambda: None)())
        scenes = Scenes.build(table, maps, self.build_graph)
        graph = scenes.graph
        possible = self.possible[graph.pair_objects.classes]
        labels = label_graph(scenes.on_photos, records, known_actions, possible)
        labels.annotated &= scenes.owned
        return self.loss(graph, *self._classify(graph, maps), labels)

    def score(self, table: Detections, maps: FeatureMaps | None) -> ScoredGraph:
        scenes = Scenes.build(table, maps, self.build_graph)
        graph = scenes.graph
        state, scores = self._classify(graph, maps)
        log_scores = scores.log_probabilities + self.box_score_power * log_box_prior(graph)
        logits = log_scores - log_complement(log_scores)
        probabilities = (self.calibration[0] * logits + self.calibration[1]).sigmoid()
        probabilities = probabilities * self.possible[graph.pair_objects.classes] * scenes.owned
        # A window's map does not cover its photo.
        human_maps = state.human_maps if graph is scenes.on_photos else None
        return ScoredGraph(scenes, probabilities, state.attention, human_maps)

    def predict(
        self, table: Detections, maps: FeatureMaps | None, attention: bool = False
    ) -> list[HOIRecord]:
        return to_records(table, self.score(table, maps), self.vocabulary, maps, attention)

    @torch.no_grad()
    def preview(self, table: Detections, maps: FeatureMaps | None) -> HOIRecord:
        """What the model would predict for the first image of a training batch."""
        with inference_context(self):
            return self.predict(table, maps)[0]


@ROI_HEADS_REGISTRY.register()
class HOIROIHeads(InteractionBranch, StandardROIHeads):
    """It has no box head if `MODEL.HOI.BOXES.NAME` takes the boxes from elsewhere."""

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if cfg.MODEL.HOI.BOXES.NAME == "FasterRCNN":
            return super()._init_box_head(cfg, input_shape)
        return dict.fromkeys(["box_in_features", "box_pooler", "box_head", "box_predictor"])


@ROI_HEADS_REGISTRY.register()
class HOICascadeROIHeads(InteractionBranch, CascadeROIHeads):
    """The interaction branch on a Cascade R-CNN."""


@ROI_HEADS_REGISTRY.register()
class HOIRes5ROIHeads(InteractionBranch, Res5ROIHeads):
    """The interaction branch on a C4 R-CNN."""

    def _forward_box(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        boxes = [found.proposal_boxes for found in proposals]
        pooled = self._shared_roi_transform([features[name] for name in self.in_features], boxes)
        return self.box_predictor.inference(self.box_predictor(pooled.mean((2, 3))), proposals)[0]


def in_float32(features: Features) -> Features:
    """ROIAlign rounds box coordinates to the type of the features, which must not be bfloat16."""
    return {name: level.float() for name, level in features.items()}
