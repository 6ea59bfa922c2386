"""
Losses. Each maps (graph, state, scores, labels) to named scalars, which stay finite and attached
to the model when the graph is empty.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.modeling.graph import Graph, GraphState, segment_sum
from hoi_d2.modeling.head.scorers import ActionScores, real_interactions
from hoi_d2.modeling.head.targets import Labels
from hoi_d2.modeling.registry import LOSS_REGISTRY
from hoi_d2.structures import Vocabulary


def log_box_prior(graph: Graph) -> Tensor:
    """(E, 1) logarithm of the product of each edge's two detection scores."""
    return (graph.pair_humans.scores * graph.pair_objects.scores).clamp(min=1e-6).log()[:, None]


def log_complement(log_probabilities: Tensor) -> Tensor:
    """log(1 - p) from log(p)."""
    return (1 - log_probabilities.exp()).clamp(min=1e-6).log()


def soft_margin(logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    """PyTorch's multi-label soft margin loss, as a mean over the `counted` entries."""
    losses = F.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none")
    return (losses * counted).sum() / counted.expand_as(losses).sum().clamp(min=1)


@LOSS_REGISTRY.register()
class NodeSoftMargin(nn.Module):
    """The paper's loss. A node's target is the union of its pairs' actions."""

    def __init__(self, cfg: CfgNode | None = None, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()

    def forward(
        self, graph: Graph, state: GraphState, scores: ActionScores, labels: Labels
    ) -> dict[str, Tensor]:
        def any_edge(values: Tensor) -> Tensor:
            humans = segment_sum(values.float(), graph.edge_human, graph.humans.count)
            objects = segment_sum(values.float(), graph.edge_object, graph.objects.count)
            return torch.cat([humans, objects]) > 0

        # A person with no edge has nothing to act on, which is a negative.
        counted = any_edge(labels.annotated) | ~any_edge(torch.ones_like(labels.annotated))
        counted[: graph.humans.count] &= labels.human_annotated[:, None]
        logits = torch.cat([state.humans, state.objects])
        return {"loss_hoi": soft_margin(logits, any_edge(labels.actions).float(), counted)}


@LOSS_REGISTRY.register()
class EdgeSoftMargin(nn.Module):
    """The paper's loss on pairs, for its ablation without a graph."""

    def __init__(self, cfg: CfgNode | None = None, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()

    def forward(
        self, graph: Graph, state: GraphState, scores: ActionScores, labels: Labels
    ) -> dict[str, Tensor]:
        assert scores.logits is not None
        return {"loss_hoi": soft_margin(scores.logits, labels.actions, labels.annotated)}


@LOSS_REGISTRY.register()
class EdgeFocal(nn.Module):
    """Focal loss on the product of detection and verb scores, over the possible combinations."""

    is_real: Tensor

    @configurable
    def __init__(self, *, vocabulary: Vocabulary, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.register_buffer("is_real", real_interactions(vocabulary), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary) -> dict[str, Any]:
        return {"vocabulary": vocabulary, "gamma": cfg.MODEL.HOI.LOSS.GAMMA}

    def _focal(self, log_probabilities: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        log_right = torch.where(targets > 0, log_probabilities, log_complement(log_probabilities))
        losses = -log_right * (1 - log_right.detach().exp()) ** self.gamma
        return (losses * counted).sum() / (targets * counted).sum().clamp(min=1)

    def forward(
        self, graph: Graph, state: GraphState, scores: ActionScores, labels: Labels
    ) -> dict[str, Tensor]:
        prior = log_box_prior(graph)
        counted = labels.annotated & labels.possible
        losses = {
            "loss_hoi": self._focal(scores.log_probabilities + prior, labels.actions, counted)
        }
        if scores.interactiveness is not None:
            interacts = (labels.actions * self.is_real).amax(dim=1, keepdim=True)
            # A data set that lacks some verbs cannot show that a pair does nothing.
            settled = (labels.annotated | ~self.is_real).all(dim=1, keepdim=True)
            log_probabilities = F.logsigmoid(scores.interactiveness)[:, None] + prior
            losses["loss_interactiveness"] = self._focal(log_probabilities, interacts, settled)
        return losses
