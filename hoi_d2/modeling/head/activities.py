"""
Parts for actions without an object that are learnt from a few examples. A person is compared with
each action's mean example, in a space where what varies most among all people counts least. Unlike
a linear classifier, that stays quiet far away from every example.
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.modeling.graph import Graph, GraphState, Widths, segment_max
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.regions import RegionEmbedder
from hoi_d2.modeling.head.scorers import ActionScores
from hoi_d2.modeling.registry import ENCODER_REGISTRY, GRAPH_NETWORK_REGISTRY, SCORER_REGISTRY
from hoi_d2.structures import Vocabulary

USUAL_LIKENESS = 0.35  # of an example that is only just recognised


@ENCODER_REGISTRY.register()
class PersonEncoder(nn.Module):
    """SigLIP's embedding of each person with their scene, and then whether it is from a crop."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, channels: int) -> None:
        super().__init__()
        self.regions = RegionEmbedder(cfg.MODEL.HOI.FEATURES.SOURCE)
        self.widths = Widths(channels + 1, 0, 0)

    def forward(self, graph: Graph, maps: FeatureMaps | None) -> GraphState:
        state = GraphState.zeros(graph, self.widths)
        if maps is not None:
            close, has_crop = self.regions.people(graph.humans, maps)
            both = F.normalize(close + self.regions.whole(maps.tokens)[graph.humans.image])
            state.humans = torch.cat([both, has_crop[:, None].float()], dim=1)
        return state


@GRAPH_NETWORK_REGISTRY.register()
class NoGraph(nn.Module):
    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> None:
        super().__init__()
        self.widths = inputs

    def forward(self, graph: Graph, state: GraphState) -> GraphState:
        return state


@SCORER_REGISTRY.register()
class Prototypes(nn.Module):
    """
    It is fitted by `hoi_d2.engine.activities`, not by gradients. Each buffer has one part for
    people without a crop, and one for those with one.

    Attributes:
        means, whitening: (2, C) and (2, C, C) of everyday people.
        prototypes: (2, A, C)
        weights: (2, 3) on the `evidence`.
    """

    means: Tensor
    whitening: Tensor
    prototypes: Tensor
    weights: Tensor

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> None:
        super().__init__()
        width = inputs.humans - 1
        self.register_buffer("means", torch.zeros(2, width))
        self.register_buffer("whitening", torch.zeros(2, width, width, dtype=torch.float16))
        self.register_buffer("prototypes", torch.zeros(2, len(vocabulary.actions), width))
        self.register_buffer("weights", torch.zeros(2, 3))

    def whiten(self, embeddings: Tensor, part: int) -> Tensor:
        return F.normalize((embeddings - self.means[part]) @ self.whitening[part].float())

    def forward(self, graph: Graph, state: GraphState, maps: FeatureMaps | None) -> ActionScores:
        embeddings, has_crop = state.humans[:, :-1], state.humans[:, -1].long()
        far, close = (self.whiten(embeddings, part) @ self.prototypes[part].T for part in (0, 1))
        likeness, humans = torch.where(has_crop[:, None] > 0, close, far), graph.humans
        weights = self.weights[has_crop]
        logits = (evidence(likeness) * weights[:, None]).sum(dim=2)
        # Everybody shares the scene, so the action belongs to the person who shows it most.
        views = 1 if maps is None else maps.values.shape[0]
        best = segment_max(likeness * humans.scores[:, None], humans.image, views)[humans.image]
        logits = (logits + weights[:, :1] * (likeness - best).clamp(max=0))[graph.edge_human]
        return ActionScores(F.logsigmoid(logits), logits)


def evidence(likeness: Tensor) -> Tensor:
    """From (N, A) to (N, A, 3): the likeness, how far another action's leads, and a constant."""
    behind = (likeness - likeness.amax(dim=1, keepdim=True).clamp(min=0)).clamp(max=0)
    return torch.stack([likeness - USUAL_LIKENESS, behind, torch.ones_like(likeness)], dim=2)
