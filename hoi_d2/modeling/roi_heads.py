"""The ROI head: from boxes and feature maps to scored interactions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor, nn

from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.graph import Graph, GraphBuilder, GraphState, Widths
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.losses import log_box_prior, log_complement
from hoi_d2.modeling.head.scorers import ActionScores
from hoi_d2.modeling.head.targets import label_graph
from hoi_d2.modeling.registry import (
    ENCODER_REGISTRY,
    GRAPH_NETWORK_REGISTRY,
    LOSS_REGISTRY,
    SCORER_REGISTRY,
    get_part,
)
from hoi_d2.structures import NO_OBJECT, HOIRecord, Vocabulary


@dataclass
class ScoredGraph:
    """
    Attributes:
        scores: (E, A) probabilities. Zero marks what is impossible or was pruned.
        attention, human_maps: as in `GraphState`.
    """

    graph: Graph
    scores: Tensor
    attention: Tensor | None
    human_maps: Tensor | None


@ROI_HEADS_REGISTRY.register()
class HOIROIHeads(nn.Module):
    """
    All images of a batch and all their pairs go through together.

    Args:
        encoders: their outputs are concatenated.
        box_score_power: the exponent on the detection scores at inference.

    Attributes:
        calibration: slope and offset on the logit of the final score.
    """

    possible: Tensor
    calibration: Tensor

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        build_graph: GraphBuilder,
        encoders: dict[str, nn.Module],
        graph_network: nn.Module,
        scorer: nn.Module,
        loss: nn.Module,
        box_score_power: float = 1.0,
    ) -> None:
        super().__init__()
        self.build_graph = build_graph
        self.encoders = nn.ModuleDict(encoders)
        self.graph_network, self.scorer, self.loss = graph_network, scorer, loss
        self.box_score_power = box_score_power
        self.register_buffer("possible", torch.from_numpy(vocabulary.valid.T), persistent=False)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int) -> dict[str, Any]:
        hoi = cfg.MODEL.HOI
        encoders = {
            name: get_part(ENCODER_REGISTRY, name)(cfg, vocabulary, channels)
            for name in hoi.ENCODERS
        }
        widths = Widths(*map(sum, zip(*(part.widths for part in encoders.values()), strict=True)))
        network = get_part(GRAPH_NETWORK_REGISTRY, hoi.GRAPH_NETWORK.NAME)(cfg, vocabulary, widths)
        valid = vocabulary.valid
        return {
            "vocabulary": vocabulary,
            "build_graph": GraphBuilder(
                person=vocabulary.person,
                person_objects=hoi.GRAPH.PERSON_OBJECTS and bool(valid[:, vocabulary.person].any()),
                null_object=bool(valid[:, NO_OBJECT].any()),
                object_copies=hoi.GRAPH.OBJECT_COPIES,
            ),
            "encoders": encoders,
            "graph_network": network,
            "scorer": get_part(SCORER_REGISTRY, hoi.SCORER.NAME)(cfg, vocabulary, network.widths),
            "loss": get_part(LOSS_REGISTRY, hoi.LOSS.NAME)(cfg, vocabulary),
            "box_score_power": hoi.SCORER.BOX_SCORE_POWER,
        }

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

    def forward(self, detections: Detections, maps: FeatureMaps | None) -> ScoredGraph:
        """`maps` is None for boxes without pixels."""
        graph = self.build_graph(detections)
        state, scores = self._classify(graph, maps)
        log_scores = scores.log_probabilities + self.box_score_power * log_box_prior(graph)
        logits = log_scores - log_complement(log_scores)
        probabilities = (self.calibration[0] * logits + self.calibration[1]).sigmoid()
        probabilities = probabilities * self.possible[graph.pair_objects.classes]
        return ScoredGraph(graph, probabilities, state.attention, state.human_maps)

    def losses(
        self,
        detections: Detections,
        maps: FeatureMaps | None,
        targets: Sequence[HOIRecord],
        known_actions: np.ndarray,
    ) -> dict[str, Tensor]:
        graph = self.build_graph(detections)
        possible = self.possible[graph.pair_objects.classes]
        labels = label_graph(graph, targets, known_actions, possible)
        return self.loss(graph, *self._classify(graph, maps), labels)
