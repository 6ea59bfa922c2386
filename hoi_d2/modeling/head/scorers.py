"""Scorers turn the graph network's output into the probability of each action on each edge."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.modeling.graph import Graph, GraphState, Widths, gather_rows, segment_max
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.registry import SCORER_REGISTRY
from hoi_d2.structures import NO_INTERACTION, NO_OBJECT, Vocabulary, name_key


@dataclass
class ActionScores:
    """
    Attributes:
        log_probabilities: (E, A), given that both boxes are right. Minus infinity drops an entry.
        logits: (E, A), of a scorer that classifies edges.
        interactiveness: (E,) logit of "these two interact at all".
    """

    log_probabilities: Tensor
    logits: Tensor | None = None
    interactiveness: Tensor | None = None


def real_interactions(vocabulary: Vocabulary) -> Tensor:
    """(A,) False for HICO-DET's `no_interaction`, a label that says the two do not interact."""
    return torch.tensor([name_key(verb) != NO_INTERACTION for verb, _ in vocabulary.actions])


@SCORER_REGISTRY.register()
class NodeProduct(nn.Module):
    """
    The paper's inference: keep the edges that the person attends to, and multiply node scores.

    Args:
        keep_ratio: an edge stays if its attention is at least this share of the person's greatest.
    """

    is_real: Tensor

    @configurable
    def __init__(self, *, vocabulary: Vocabulary, keep_ratio: float) -> None:
        super().__init__()
        self.keep_ratio = keep_ratio
        self.register_buffer("is_real", real_interactions(vocabulary), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> dict[str, Any]:
        return {"vocabulary": vocabulary, "keep_ratio": cfg.MODEL.HOI.SCORER.KEEP_RATIO}

    def forward(self, graph: Graph, state: GraphState, maps: FeatureMaps | None) -> ActionScores:
        humans, objects = F.logsigmoid(state.humans.float()), F.logsigmoid(state.objects.float())
        product = gather_rows(humans, graph.edge_human) + gather_rows(objects, graph.edge_object)
        if state.attention is None or self.training:
            return ActionScores(product)
        # The null object neither competes with real ones nor is dropped.
        visible = (graph.pair_objects.classes != NO_OBJECT)[:, None]
        attention = state.attention[:, None] * visible
        greatest = segment_max(attention, graph.edge_human, graph.humans.count)[graph.edge_human]
        dropped = (attention < self.keep_ratio * greatest) & self.is_real & visible
        return ActionScores(product.masked_fill(dropped, -torch.inf))


@SCORER_REGISTRY.register()
class StreamSum(nn.Module):
    """Adds the logits of the person, the object and their edge."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> None:
        super().__init__()

    def forward(self, graph: Graph, state: GraphState, maps: FeatureMaps | None) -> ActionScores:
        logits = state.edges + gather_rows(state.humans, graph.edge_human)
        logits = (logits + gather_rows(state.objects, graph.edge_object)).float()
        return ActionScores(F.logsigmoid(logits), logits)
