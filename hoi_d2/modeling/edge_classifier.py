"""The edge model's scorer: verbs classified on edges, helped by what SigLIP knows of each phrase."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.data.translate import equivalent_actions
from hoi_d2.modeling.feature_maps import FeatureMaps
from hoi_d2.modeling.graph import Graph, GraphState, Widths, gather_rows
from hoi_d2.modeling.graph_networks import PairMixer
from hoi_d2.modeling.phrases import embed_combinations
from hoi_d2.modeling.regions import RegionEmbedder
from hoi_d2.modeling.registry import SCORER_REGISTRY
from hoi_d2.modeling.scorers import ActionScores, real_interactions
from hoi_d2.structures import NO_OBJECT, Vocabulary

# Cosine similarities differ by hundredths between verbs, and logits by whole numbers.
SIMILARITY_SCALE = 30.0
# How sharply a new verb borrows from the known verbs that are nearest to it in meaning.
BORROWING_SHARPNESS = 10.0


@SCORER_REGISTRY.register()
class EdgeClassifier(nn.Module):
    """
    Args:
        interactiveness: multiply each verb by a probability that the pair interacts at all.
        language_source: the SigLIP model that the features come from. Empty for no phrases.

    Attributes:
        phrases: (combinations, C) text embeddings. They are saved with the weights, so that
            prediction does not load the text tower.
    """

    combination_ids: Tensor
    is_real: Tensor
    phrases: Tensor

    @configurable
    def __init__(
        self, *, vocabulary: Vocabulary, inputs: Widths, interactiveness: bool, language_source: str
    ) -> None:
        super().__init__()
        self.vocabulary, self.language_source = vocabulary, language_source
        self.mix = PairMixer(inputs, inputs.edges)
        self.actions = nn.Linear(inputs.edges, len(vocabulary.actions))
        nn.init.constant_(self.actions.bias, -1.0)
        self.combination_bias = nn.Parameter(torch.zeros(len(vocabulary.combinations)))
        self.interactiveness = nn.Linear(inputs.edges, 1) if interactiveness else None
        ids = torch.from_numpy(vocabulary.combination_ids.T.clip(min=0))
        self.register_buffer("combination_ids", ids, persistent=False)
        self.register_buffer("is_real", real_interactions(vocabulary), persistent=False)

        self.regions = RegionEmbedder(language_source) if language_source else None
        if self.regions:
            shape = len(vocabulary.combinations), self.regions.width
            self.register_buffer("phrases", torch.zeros(shape, dtype=torch.float16))
            self.region_weights = nn.Parameter(torch.full((2,), 0.5))

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> dict[str, Any]:
        settings = cfg.MODEL.HOI.SCORER
        return {
            "vocabulary": vocabulary,
            "inputs": inputs,
            "interactiveness": settings.INTERACTIVENESS,
            "language_source": cfg.MODEL.HOI.FEATURES.SOURCE if settings.PHRASES else "",
        }

    def forward(self, graph: Graph, state: GraphState, maps: FeatureMaps | None) -> ActionScores:
        hidden = self.mix(graph, state)
        combinations = self.combination_ids[graph.pair_objects.classes]
        bias = gather_rows(self.combination_bias, combinations.flatten()).view_as(combinations)
        logits = self.actions(hidden).float() + bias
        if self.regions and maps is not None:
            logits = logits + self._phrase_logits(graph, maps, self.regions).gather(1, combinations)
        if self.interactiveness is None:
            return ActionScores(F.logsigmoid(logits), logits)
        interactiveness = self.interactiveness(hidden).float()
        log_probabilities = F.logsigmoid(logits) + F.logsigmoid(interactiveness) * self.is_real
        return ActionScores(log_probabilities, logits, interactiveness[:, 0])

    def _phrase_logits(self, graph: Graph, maps: FeatureMaps, regions: RegionEmbedder) -> Tensor:
        """(E, combinations). Pooling per node, not per edge, keeps crowds cheap."""
        phrases = SIMILARITY_SCALE * self.phrases.float().T
        humans = regions(graph.humans, graph.humans.boxes, maps) @ phrases
        objects = regions(graph.objects, graph.objects.boxes, maps) @ phrases
        weights = self.region_weights
        return weights[0] * humans[graph.edge_human] + weights[1] * objects[graph.edge_object]

    def prepare_training(self) -> None:
        if self.regions and not self.phrases.any():
            combinations = self.vocabulary.combinations
            self.phrases.copy_(
                embed_combinations(self.language_source, self.vocabulary, combinations)
            )

    def inherit(self, weights: dict[str, Tensor], old: Vocabulary) -> dict[str, Tensor]:
        """
        Weights learnt for another vocabulary. A known verb keeps its classifier. A new one gets a
        blend of the classifiers of verbs with a similar meaning.
        """
        new = self.vocabulary
        blend = torch.from_numpy(equivalent_actions(old, new)).float().T
        old_rows = [old.find_object(name) for name in new.objects] + [NO_OBJECT]
        namesakes = [old.find_action(*action) for action in new.actions]
        sources = torch.tensor(
            [
                -1 if None in (pair := (namesakes[a], old_rows[o])) else old.combination_ids[pair]
                for a, o in new.combinations
            ]
        )
        inherited = {"combination_bias": weights["combination_bias"][sources] * (sources >= 0)}
        affinity = real_interactions(old).float().log().expand_as(blend)
        if self.regions and "phrases" in weights:
            phrases = weights["phrases"][sources].float()
            if unknown := (sources < 0).nonzero()[:, 0].tolist():
                combinations = [new.combinations[index] for index in unknown]
                phrases[unknown] = embed_combinations(self.language_source, new, combinations)
            inherited["phrases"] = phrases.half()
            similarity = _meanings(new, phrases) @ _meanings(old, weights["phrases"]).T
            affinity = affinity + BORROWING_SHARPNESS * similarity
        shares = blend.sum(dim=1, keepdim=True)
        blend = torch.where(shares > 0, blend / shares, affinity.softmax(dim=1))
        names = "actions.weight", "actions.bias"
        return inherited | {name: blend @ weights[name] for name in names}


def _meanings(vocabulary: Vocabulary, phrases: Tensor) -> Tensor:
    """(A, C) the mean direction of each action's phrases."""
    actions = torch.tensor([action for action, _ in vocabulary.combinations])
    totals = torch.zeros(len(vocabulary.actions), phrases.shape[1])
    return F.normalize(totals.index_add(0, actions, phrases.float()), dim=1)
