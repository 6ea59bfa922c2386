"""The edge model's scorer: verbs classified on edges, with evidence from SigLIP."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.data.translate import equivalent_actions
from hoi_d2.modeling.graph import Graph, GraphState, Widths, gather_rows
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.graph_networks import PairMixer
from hoi_d2.modeling.head.regions import RegionEmbedder, RegionEvidence
from hoi_d2.modeling.head.scorers import ActionScores, real_interactions
from hoi_d2.modeling.pretrained.networks import is_siglip
from hoi_d2.modeling.pretrained.phrases import embed_combinations
from hoi_d2.modeling.registry import SCORER_REGISTRY
from hoi_d2.structures import NO_OBJECT, Vocabulary

# How sharply a new verb borrows from the known phrases that are nearest to its own.
BORROWING_SHARPNESS = 50.0
_ROW_PER_ACTION = (
    *("actions.weight", "actions.bias"),
    *("human_evidence.action_probes", "object_evidence.action_probes"),
)


@SCORER_REGISTRY.register()
class EdgeClassifier(nn.Module):
    """
    Args:
        interactiveness: multiply each verb by a probability that the pair interacts at all.
        language_repo: the SigLIP model that the features come from. Empty for no phrases.

    Attributes:
        phrases: (combinations, C) text embeddings. They are saved with the weights, so that
            prediction does not load the text tower.
    """

    combination_ids: Tensor
    is_real: Tensor
    phrases: Tensor
    human_evidence: Any
    object_evidence: Any

    @configurable
    def __init__(
        self, *, vocabulary: Vocabulary, inputs: Widths, interactiveness: bool, language_repo: str
    ) -> None:
        super().__init__()
        self.vocabulary, self.language_repo = vocabulary, language_repo
        self.mix = PairMixer(inputs, inputs.edges)
        self.actions = nn.Linear(inputs.edges, len(vocabulary.actions))
        nn.init.constant_(self.actions.bias, -1.0)
        self.combination_bias = nn.Parameter(torch.zeros(len(vocabulary.combinations)))
        self.interactiveness = nn.Linear(inputs.edges, 1) if interactiveness else None
        ids = torch.from_numpy(vocabulary.combination_ids.T.clip(min=0))
        self.register_buffer("combination_ids", ids, persistent=False)
        self.register_buffer("is_real", real_interactions(vocabulary), persistent=False)

        self.regions = RegionEmbedder(language_repo) if language_repo else None
        self.human_evidence = self.object_evidence = None
        if self.regions:
            shape = len(vocabulary.combinations), self.regions.width
            self.register_buffer("phrases", torch.zeros(shape, dtype=torch.float16))
            self.human_evidence = RegionEvidence(self.regions.width, len(vocabulary.actions))
            self.object_evidence = RegionEvidence(self.regions.width, len(vocabulary.actions))

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> dict[str, Any]:
        settings, features = cfg.MODEL.HOI.SCORER, cfg.MODEL.HOI.FEATURES
        phrases = settings.PHRASES and features.NAME in ("PretrainedFeatures", "CloseFeatures")
        phrases = phrases and is_siglip(features.SOURCE)
        return {
            "vocabulary": vocabulary,
            "inputs": inputs,
            "interactiveness": settings.INTERACTIVENESS,
            "language_repo": features.SOURCE if phrases else "",
        }

    def forward(self, graph: Graph, state: GraphState, maps: FeatureMaps | None) -> ActionScores:
        hidden = self.mix(graph, state)
        combinations = self.combination_ids[graph.pair_objects.classes]
        bias = gather_rows(self.combination_bias, combinations.flatten()).view_as(combinations)
        logits = self.actions(hidden).float() + bias
        if self.regions and maps is not None:
            # One embedding for each node keeps crowds cheap. One for each edge scores no better.
            for evidence, nodes, ends in (
                (self.human_evidence, graph.humans, graph.edge_human),
                (self.object_evidence, graph.objects, graph.edge_object),
            ):
                by_action, by_phrase = evidence(self.regions(nodes, maps), self.phrases)
                by_phrase = gather_rows(by_phrase, ends).gather(1, combinations)
                logits = logits + gather_rows(by_action, ends) + by_phrase
        if self.interactiveness is None:
            return ActionScores(F.logsigmoid(logits), logits)
        interactiveness = self.interactiveness(hidden).float()
        log_probabilities = F.logsigmoid(logits) + F.logsigmoid(interactiveness) * self.is_real
        return ActionScores(log_probabilities, logits, interactiveness[:, 0])

    def prepare_training(self) -> None:
        if self.regions and not self.phrases.any():
            combinations = self.vocabulary.combinations
            self.phrases.copy_(
                embed_combinations(self.language_repo, self.vocabulary, combinations)
            )

    def inherit(self, weights: dict[str, Tensor], old: Vocabulary) -> dict[str, Tensor]:
        """
        Weights learnt for another vocabulary. A known verb keeps its classifier. A new one gets a
        blend of the classifiers of the known phrases nearest to its own.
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
        likeness = torch.zeros(len(new.combinations), len(old.combinations))
        if self.regions and "phrases" in weights:
            phrases = weights["phrases"][sources].float()
            if unknown := (sources < 0).nonzero()[:, 0].tolist():
                combinations = [new.combinations[index] for index in unknown]
                phrases[unknown] = embed_combinations(self.language_repo, new, combinations)
            inherited["phrases"] = phrases.half()
            likeness = BORROWING_SHARPNESS * phrases @ weights["phrases"].float().T
        # From the new combinations to the old ones, and from both to their actions.
        old_actions, new_actions = _actions_of_combinations(old), _actions_of_combinations(new)
        is_real = old_actions @ real_interactions(old).float()
        borrowed = new_actions.T @ (likeness + is_real.log()).softmax(dim=1) @ old_actions
        blend = F.normalize(torch.where(blend.any(dim=1, keepdim=True), blend, borrowed), p=1)
        return inherited | {key: blend @ weights[key] for key in _ROW_PER_ACTION if key in weights}


def _actions_of_combinations(vocabulary: Vocabulary) -> Tensor:
    """(combinations, A), one-hot."""
    actions = torch.tensor([action for action, _ in vocabulary.combinations])
    return F.one_hot(actions, len(vocabulary.actions)).float()
