"""
Who does what a phrase says, and with which box. Each score is a logistic regression on evidence
about one person and one phrase, so it does not depend on the other phrases.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.data import english
from hoi_d2.data.builtin import hico_vocabulary, vcoco_pair_vocabulary
from hoi_d2.data.phrases import Phrase, phrase_vocabulary
from hoi_d2.modeling.graph import segment_max, segment_sum
from hoi_d2.modeling.head.decoding import BOX_COLUMNS, INTERACTION_COLUMNS
from hoi_d2.modeling.head.regions import SIMILARITY_SCALE, RegionEmbedder
from hoi_d2.modeling.phrases.bank import Bank, embed_clauses
from hoi_d2.modeling.phrases.objects import OpenDetector
from hoi_d2.modeling.phrases.observation import Observation, Observer
from hoi_d2.structures import NO_OBJECT, Action, HOIRecord, Vocabulary

SURE_PERSON = 0.8  # A box with a lower score may be no person, or only part of one.
LEAST_LINK = 0.005  # Below these, a phrase gets no box of the detector's, or of OWL-ViT's.
LEAST_OPEN_SCORE = 0.03


@dataclass
class Findings:
    """
    For the H people and E pairs of an observation, and P phrases.

    Attributes:
        evidence: F tensors that broadcast to (H, P).
        trained: (H, P) the trained model's best score, where it has the phrase as a class.
        links: (E, P) how well each pair's object suits each phrase.
    """

    evidence: list[Tensor]
    trained: Tensor
    links: Tensor


class PhraseScorer(nn.Module):
    """
    Args:
        known: the vocabulary of the trained model, whose scores are part of the evidence.
        regions: from the SigLIP of that model's features.
        open_repo: an OWL-ViT.

    Attributes:
        vocabulary: that of the results.
    """

    def __init__(
        self,
        phrases: Sequence[Phrase],
        known: Vocabulary,
        unfindable: Sequence[str],
        regions: RegionEmbedder,
        open_repo: str,
        bank: Bank | None = None,
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary = phrase_vocabulary(phrases, known)
        bank = bank or Bank.load(regions.repo)
        self.observe = Observer(known, regions, bank.embeddings)
        findable = {"", *known.objects} - set(unfindable)
        names = list(dict.fromkeys(p.object for p in phrases if p.object not in findable))
        self.open_detector = OpenDetector(open_repo, names) if names else None

        # The same noun with an idle verb shows how much of a likeness the noun alone explains.
        clauses = [phrase.clause for phrase in phrases]
        idle = [
            c._replace(verb="stand", particles=("near",) * bool(c.noun), rest=()) for c in clauses
        ]
        captions, foils = embed_clauses(regions.repo, clauses + idle).chunk(2)
        columns = {
            "captions": captions,
            "foils": foils,
            "weights": bank.weights,
            "classes": [object_class for _, object_class in vocabulary.combinations],
            "open_classes": [vocabulary.find_object(name) for name in names],
            "open_columns": [names.index(p.object) if p.object in names else -1 for p in phrases],
            "actions": [-1 if p.trained is None else p.trained for p in phrases],
            "is_own": [
                p.trained is not None and _is_own(known.actions[p.trained], p.object)
                for p in phrases
            ],
            "is_word": [p.trained is not None or _makes_sense(p) for p in phrases],
        }
        for name, values in columns.items():
            tensor = values if isinstance(values, Tensor) else torch.tensor(values).long()
            self.register_buffer(name, tensor, persistent=False)

    captions: Tensor
    foils: Tensor
    weights: Tensor
    classes: Tensor
    open_classes: Tensor
    open_columns: Tensor
    actions: Tensor
    is_own: Tensor
    is_word: Tensor

    def examine(self, seen: Observation, open_scores: Tensor) -> Findings:
        """Each part of the evidence has its weight in the bank."""
        people, pairs, verbs = seen.people, seen.pairs, seen.verbs
        count, views = people.view.shape[0], seen.views.boxes.shape[0]
        texts = SIMILARITY_SCALE * torch.cat([self.captions, self.foils]).T
        close = people.embeddings.float() @ texts
        scene = (seen.views.embeddings.float() @ texts)[people.view]
        both, foil = ((close + scene) / 2).split(len(self.captions), dim=1)
        baselines = SIMILARITY_SCALE * people.baselines
        own = close[:, : len(self.captions)] - baselines[:, :1]

        def behind(values: Tensor) -> Tensor:
            """What the whole view has belongs to the person who shows it most."""
            rivals = values + people.scores.log()[:, None]
            return (values - segment_max(rivals, people.view, views)[people.view]).clamp(max=0)

        is_trained, is_open = self.actions >= 0, self.open_columns >= 0
        is_detected = (self.classes != NO_OBJECT) & ~is_open & ~is_trained
        suits = pairs.classes[:, None] == self.classes
        trained = verbs.scores[:, None] * (verbs.actions[:, None] == self.actions)
        trained = segment_sum(trained, verbs.pair, pairs.person.shape[0])
        links = trained + (0.1 * pairs.any_verb + 0.01 * pairs.touch)[:, None]

        def best(values: Tensor) -> Tensor:
            return segment_max(values * suits, pairs.person, count).clamp(min=0)

        best_trained = best(trained)
        opened = _log_scale(F.pad(open_scores, (0, 1))[:, self.open_columns], 0.005)
        sides = (people.boxes[:, 2:] - people.boxes[:, :2]).clamp(min=1) / people.sizes
        evidence = [
            both - baselines[:, 1:],
            own,
            both,
            behind(own),
            both - foil,
            sides.log().mean(dim=1, keepdim=True),
            _log_scale(best_trained, 0.002),
            _log_scale(best(pairs.any_verb[:, None]), 0.002) * is_detected,
            opened,
            behind(5 * opened),
            *(flag.float() for flag in (is_trained, is_detected, is_open, self.is_word == 0)),
            torch.ones_like(own[:, :1]),
        ]
        return Findings(evidence, best_trained, links * suits * (self.classes != NO_OBJECT))

    def score(self, seen: Observation, open_scores: Tensor) -> tuple[Tensor, Tensor]:
        """The (H, P) scores and `Findings.links`, for one photo or for many that are joined."""
        found, people = self.examine(seen, open_scores), seen.people
        weights = self.weights[people.has_crop]
        logits = sum(weights[:, [column]] * part for column, part in enumerate(found.evidence))
        is_person = (people.scores / SURE_PERSON).clamp(max=1).square()
        scores = torch.as_tensor(logits).sigmoid() * is_person[:, None]
        scores = torch.where(self.is_own > 0, found.trained, scores)
        return scores * people.is_owner[:, None], found.links

    def find_open(self, seen: Observation, image: Tensor | None) -> tuple[Tensor, Tensor]:
        """
        For the N names that only OWL-ViT knows: (H, N) scores and (H, N, 4) boxes. With no (3, H,
        W) RGB image, nothing is found.
        """
        if self.open_detector and image is not None:
            return self.open_detector(image, seen)
        nothing = seen.people.boxes[:, None].expand(-1, len(self.open_classes), -1) * 0
        return nothing[..., 0], nothing

    def forward(self, seen: Observation, image: Tensor | None) -> list[Tensor]:
        """One photo's `BOX_COLUMNS` and `INTERACTION_COLUMNS`. New boxes follow the detector's."""
        open_scores, open_boxes = self.find_open(seen, image)
        scores, links = self.score(seen, open_scores)

        # A person's score goes to the best of the detector's boxes, and less to the others.
        links = links * (links >= LEAST_LINK)
        best = segment_max(links, seen.pairs.person, scores.shape[0])
        edges, linked = links.nonzero().unbind(1)
        linked_people = seen.pairs.person[edges]
        shares = links[edges, linked] / best[linked_people, linked]

        # The other scores go to OWL-ViT's box, or to no box.
        people, phrases = ((best <= 0) & (scores > 0)).nonzero().unbind(1)
        boxes, classes, box_scores = seen.things
        objects = torch.full_like(people, NO_OBJECT)
        if self.open_detector:
            columns = self.open_columns[phrases]
            is_boxed = (columns >= 0) & (open_scores[people, columns] >= LEAST_OPEN_SCORE)
            named = self.open_classes[columns, None].float()
            wanted = torch.cat([open_boxes[people, columns], named], dim=1)
            # People who share a thing share its row. A box is as sure as its best use.
            (rows,) = is_boxed.nonzero().unbind(1)
            new, new_rows = wanted[rows].unique(dim=0, return_inverse=True)
            uses = segment_max(scores[people, phrases][rows, None], new_rows, new.shape[0])
            objects = objects.scatter(0, rows, new_rows + boxes.shape[0])
            boxes, classes = torch.cat([boxes, new[:, :4]]), torch.cat([classes, new[:, 4].long()])
            box_scores = torch.cat([box_scores, uses[:, 0]])

        subjects = seen.people.thing[torch.cat([linked_people, people])]
        objects = torch.cat([seen.pairs.thing[edges], objects])
        values = torch.cat([scores[linked_people, linked] * shares**2, scores[people, phrases]])
        values, order = values.sort(descending=True)
        actions = torch.cat([linked, phrases])
        return [boxes, classes, box_scores, subjects[order], objects[order], actions[order], values]

    def to_record(self, columns: Sequence[Tensor], width: int, height: int) -> HOIRecord:
        """The result of `forward`."""
        arrays = (column.detach().cpu().numpy() for column in columns)
        fields: Any = dict(zip(BOX_COLUMNS + INTERACTION_COLUMNS, arrays, strict=True))
        return HOIRecord(vocabulary=self.vocabulary, width=width, height=height, **fields)


def _is_own(action: Action, name: str) -> bool:
    """A class of a user's own means what their labels say, whatever it means to SigLIP."""
    builtin = hico_vocabulary(), vcoco_pair_vocabulary()
    return all(None in (each.find_action(*action), each.find_object(name)) for each in builtin)


def _makes_sense(phrase: Phrase) -> bool:
    """False for an unknown word before a noun, whose likeness would come from the noun alone."""
    return english.is_english(phrase.clause.verb) or not phrase.clause.noun


def _log_scale(values: Tensor, least: float) -> Tensor:
    """From 0 at `least` and below, to 1 for certain."""
    return 1 - values.clamp(min=least).log() / np.log(least)
