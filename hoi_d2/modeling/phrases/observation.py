"""All that scoring a phrase needs to know about a photo, whatever the phrase is."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.geometry import box_gap
from hoi_d2.modeling.head.decoding import ScoredGraph
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.regions import RegionEmbedder
from hoi_d2.modeling.head.scorers import real_interactions
from hoi_d2.structures import Vocabulary

RIVALS = 20  # A likeness is measured against the mean of the bank's best few.
LEAST_VERB_SCORE = 1e-4


class Things(NamedTuple):
    """The detector's (K, 4) boxes in the photo's pixels, with their classes and scores."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor


class Views(NamedTuple):
    """The photo or its V windows: (V, 4) boxes in 0..1, and (V, C) SigLIP embeddings."""

    boxes: Tensor
    embeddings: Tensor


class People(NamedTuple):
    """
    H people, once for each view that shows them.

    Attributes:
        view, thing: (H,) rows of `Views` and of `Things`.
        boxes, sizes: (H, 4) in the pixels of the view, and its (H, 2) width and height.
        is_owner: (H,) True in the one view that answers for the person.
        embeddings: (H, C) of their crop if they have one, or else of their part of the view.
        baselines: (H, 2) how well the bank fits that embedding, and its mean with the view's.
    """

    view: Tensor
    thing: Tensor
    boxes: Tensor
    sizes: Tensor
    scores: Tensor
    is_owner: Tensor
    has_crop: Tensor
    embeddings: Tensor
    baselines: Tensor


class Pairs(NamedTuple):
    """
    Attributes:
        person, thing: (E,) rows of `People` and of `Things`.
        classes: (E,) of the things.
        touch: (E,) the thing's score if the two boxes touch.
        any_verb: (E,) the trained model's best score for the pair.
    """

    person: Tensor
    thing: Tensor
    classes: Tensor
    touch: Tensor
    any_verb: Tensor


class Verbs(NamedTuple):
    """The trained model's (T,) scores, each for a row of `Pairs` and one of its actions."""

    pair: Tensor
    actions: Tensor
    scores: Tensor


@dataclass
class Observation:
    """Embeddings are float16, so that a stored observation gives the same scores."""

    things: Things
    views: Views
    people: People
    pairs: Pairs
    verbs: Verbs


class Observer(nn.Module):
    """
    Args:
        known: the vocabulary of the trained model.
        bank: (N, C) embeddings of the background phrases.
    """

    bank: Tensor
    is_real: Tensor

    def __init__(self, known: Vocabulary, regions: RegionEmbedder, bank: Tensor) -> None:
        super().__init__()
        self.regions = regions
        self.register_buffer("bank", bank, persistent=False)
        self.register_buffer("is_real", real_interactions(known), persistent=False)

    def forward(self, table: Detections, maps: FeatureMaps, scored: ScoredGraph) -> Observation:
        """For one photo."""
        scenes, graph = scored.scenes, scored.scenes.graph
        humans = graph.humans
        close, has_crop = self.regions.people(humans, maps)
        whole = self.regions.whole(maps.tokens)
        windows = whole.new_tensor([[0, 0, 1, 1]]) if maps.windows is None else maps.windows
        people = People(
            *(humans.image, scored.graph.humans.row, humans.boxes, humans.sizes, humans.scores),
            *(scenes.owners, has_crop, close.half()),
            baselines(close, whole[humans.image], self.bank),
        )

        edges = scenes.owned[:, 0].nonzero()[:, 0]
        scores, things = scored.scores[edges], scored.graph.pair_objects[edges]
        touches = box_gap(scored.graph.pair_humans.boxes[edges], things.boxes) == 0
        any_verb = (scores * self.is_real).amax(dim=1)
        ends = scenes.edge_owner[edges], things.row
        rows, actions = (scores >= LEAST_VERB_SCORE).nonzero().unbind(1)
        return Observation(
            Things(*(part[table.present] for part in (table.boxes, table.classes, table.scores))),
            Views(windows, whole.half()),
            people,
            Pairs(*ends, things.classes, touches * things.scores, any_verb),
            Verbs(rows, actions, scores[rows, actions]),
        )


def baselines(close: Tensor, scene: Tensor, bank: Tensor) -> Tensor:
    """`People.baselines`, from (H, C) embeddings."""
    likeness = close @ bank.T, (close + scene) / 2 @ bank.T
    return torch.stack([part.topk(RIVALS, dim=1).values.mean(dim=1) for part in likeness], dim=1)
