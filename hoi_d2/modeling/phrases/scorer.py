"""
Who does what a phrase says, and with which box. Each score is a logistic regression on evidence
about one person and one phrase, so it does not depend on the other phrases.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.data import english
from hoi_d2.data.builtin import hico_vocabulary, vcoco_pair_vocabulary
from hoi_d2.data.phrases import Phrase, phrase_vocabulary
from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.geometry import box_gap
from hoi_d2.modeling.graph import segment_max
from hoi_d2.modeling.head.decoding import BOX_COLUMNS, INTERACTION_COLUMNS, ScoredGraph
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.regions import SIMILARITY_SCALE, RegionEmbedder
from hoi_d2.modeling.head.scorers import real_interactions
from hoi_d2.modeling.phrases.bank import Bank, embed_clauses
from hoi_d2.modeling.phrases.objects import OpenDetector
from hoi_d2.modeling.stage import Photos
from hoi_d2.structures import NO_OBJECT, Action, Attention, HOIRecord, Vocabulary

RIVALS = 20  # A likeness is measured against the mean of the bank's best few.
SURE_PERSON = 0.8  # A box with a lower score may be no person, or only part of one.
LEAST_LINK = 0.005  # Below these, a phrase gets no box of the detector's, or of OWL-ViT's.
LEAST_OPEN_SCORE = 0.03


@dataclass
class Findings:
    """
    For the H human nodes and E edges of one photo, and P phrases.

    Attributes:
        evidence: F tensors that broadcast to (H, P).
        has_crop: (H,)
        trained: (H, P) the trained model's best score, where it has the phrase as a class.
        links: (E, P) how well each edge's object suits each phrase.
    """

    evidence: list[Tensor]
    has_crop: Tensor
    trained: Tensor
    links: Tensor


class PhraseScorer(nn.Module):
    """
    Args:
        known: the vocabulary of the trained model, whose scores are part of the evidence.
        language_repo, open_repo: the SigLIP of that model's features, and an OWL-ViT.

    Attributes:
        vocabulary: that of the results.
    """

    def __init__(
        self,
        phrases: Sequence[Phrase],
        known: Vocabulary,
        unfindable: Sequence[str],
        language_repo: str,
        open_repo: str,
        bank: Bank | None = None,
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary = phrase_vocabulary(phrases, known)
        self.regions, bank = RegionEmbedder(language_repo), bank or Bank.load(language_repo)
        findable = {"", *known.objects} - set(unfindable)
        names = list(dict.fromkeys(p.object for p in phrases if p.object not in findable))
        self.open_detector = OpenDetector(open_repo, names) if names else None

        # The same noun with an idle verb shows how much of a likeness the noun alone explains.
        clauses = [phrase.clause for phrase in phrases]
        idle = [
            c._replace(verb="stand", particles=("near",) * bool(c.noun), rest=()) for c in clauses
        ]
        captions, foils = embed_clauses(language_repo, clauses + idle).chunk(2)
        columns = {
            "captions": captions,
            "foils": foils,
            "bank": bank.embeddings,
            "weights": bank.weights,
            "is_real": real_interactions(known),
            "classes": [object_class for _, object_class in vocabulary.combinations],
            "open_classes": [vocabulary.find_object(name) for name in names],
            "open_columns": [names.index(p.object) if p.object in names else -1 for p in phrases],
            "actions": [-1 if p.trained is None else p.trained for p in phrases],
            "is_own": [
                p.trained is not None and _is_own(known.actions[p.trained]) for p in phrases
            ],
            "is_word": [p.trained is not None or _makes_sense(p) for p in phrases],
        }
        for name, values in columns.items():
            tensor = values if isinstance(values, Tensor) else torch.tensor(values).long()
            self.register_buffer(name, tensor, persistent=False)

    captions: Tensor
    foils: Tensor
    bank: Tensor
    weights: Tensor
    is_real: Tensor
    classes: Tensor
    open_classes: Tensor
    open_columns: Tensor
    actions: Tensor
    is_own: Tensor
    is_word: Tensor

    def examine(self, maps: FeatureMaps, scored: ScoredGraph, open_scores: Tensor) -> Findings:
        """For one photo. Each part of the evidence has its weight in the bank."""
        graph = scored.scenes.graph
        humans = graph.humans
        close, has_crop = self.regions(humans, maps), torch.zeros_like(humans.image)
        if maps.crops is not None:
            rows, crops = maps.crops_of(humans)
            close, has_crop = close.index_copy(0, rows, crops), has_crop.index_fill(0, rows, 1)
        scene = self.regions.whole(maps.tokens)[humans.image]
        both = torch.stack([close, scene]).mean(dim=0)
        own = self._margins(close)
        # A likeness that the whole scene has belongs to the person who shows it most.
        rivals = own + humans.scores.log()[:, None]
        behind = own - segment_max(rivals, humans.image, maps.values.shape[0])[humans.image]
        sides = (humans.boxes[:, 2:] - humans.boxes[:, :2]).clamp(min=1) / humans.sizes

        is_trained, is_open = self.actions >= 0, self.open_columns >= 0
        is_detected = (self.classes != NO_OBJECT) & ~is_open & ~is_trained
        suits = (graph.pair_objects.classes[:, None] == self.classes) & (self.classes != NO_OBJECT)
        any_verb = (scored.scores * self.is_real).amax(dim=1, keepdim=True)
        trained = scored.scores[:, self.actions] * is_trained
        touches = box_gap(graph.pair_humans.boxes, graph.pair_objects.boxes) == 0
        links = trained + 0.1 * any_verb + 0.01 * (touches * graph.pair_objects.scores)[:, None]

        def best(values: Tensor) -> Tensor:
            return segment_max(values * suits, graph.edge_human, humans.count).clamp(min=0)

        best_trained = best(trained)
        open_evidence = _log_scale(F.pad(open_scores, (0, 1))[:, self.open_columns], 0.005)
        evidence = [
            self._margins(both),
            own,
            behind.clamp(max=0),
            SIMILARITY_SCALE * both @ (self.captions - self.foils).T,
            sides.log().mean(dim=1, keepdim=True),
            _log_scale(best_trained, 0.002),
            _log_scale(best(any_verb), 0.002) * is_detected,
            open_evidence,
            *(flag.float() for flag in (is_trained, is_detected, is_open, self.is_word == 0)),
            torch.ones_like(own[:, :1]),
        ]
        return Findings(evidence, has_crop, best_trained, links * suits)

    def _margins(self, embeddings: Tensor) -> Tensor:
        """(N, P) how much better each phrase fits than the best of the bank."""
        baseline = (embeddings @ self.bank.T).topk(RIVALS, dim=1).values.mean(dim=1, keepdim=True)
        return SIMILARITY_SCALE * (embeddings @ self.captions.T - baseline)

    def find_open(
        self, photos: Photos, maps: FeatureMaps, scored: ScoredGraph
    ) -> tuple[Tensor, Tensor]:
        """For the N names that only OWL-ViT knows: (H, N) scores and (H, N, 4) boxes."""
        humans = scored.scenes.graph.humans
        if self.open_detector is None:
            return humans.boxes[:, :0], humans.boxes[:, None][:, :0]
        scores, boxes = self.open_detector(photos, maps, humans)
        if maps.windows is not None:
            corners = maps.windows[humans.image, :2] * scored.graph.humans.sizes
            boxes = boxes + corners.repeat(1, 2)[:, None]
        return scores, boxes

    def forward(
        self, photos: Photos, table: Detections, maps: FeatureMaps, scored: ScoredGraph
    ) -> list[Tensor]:
        """One photo's `BOX_COLUMNS` and `INTERACTION_COLUMNS`. New boxes follow the table's."""
        open_scores, open_boxes = self.find_open(photos, maps, scored)
        found, graph = self.examine(maps, scored, open_scores), scored.graph
        weights = self.weights[found.has_crop]
        logits = sum(weights[:, [column]] * part for column, part in enumerate(found.evidence))
        is_person = (graph.humans.scores / SURE_PERSON).clamp(max=1).square()
        scores = torch.as_tensor(logits).sigmoid() * is_person[:, None]
        scores = torch.where(self.is_own > 0, found.trained, scores)
        scores = scores * scored.scenes.owners[:, None]

        # A person's score goes to the best of the detector's boxes, and less to the others.
        links = found.links * (found.links >= LEAST_LINK)
        best = segment_max(links, graph.edge_human, graph.humans.count)
        edges, linked = links.nonzero().unbind(1)
        linked_people = graph.edge_human[edges]
        shares = links[edges, linked] / best[linked_people, linked]

        # The other scores go to OWL-ViT's box, or to no box.
        people, phrases = ((best <= 0) & (scores > 0)).nonzero().unbind(1)
        boxes, classes, box_scores = (
            column[table.present] for column in (table.boxes, table.classes, table.scores)
        )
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

        subjects = graph.humans.row[torch.cat([linked_people, people])]
        objects = torch.cat([graph.pair_objects.row[edges], objects])
        values = torch.cat([scores[linked_people, linked] * shares**2, scores[people, phrases]])
        values, order = values.sort(descending=True)
        actions = torch.cat([linked, phrases])
        return [boxes, classes, box_scores, subjects[order], objects[order], actions[order], values]

    def to_record(self, record: HOIRecord, columns: Sequence[Tensor]) -> HOIRecord:
        """The trained model's record, with the result of `forward` in place of its own."""
        arrays = (column.detach().cpu().numpy() for column in columns)
        fields = dict(zip(BOX_COLUMNS + INTERACTION_COLUMNS, arrays, strict=True))
        more, attention = (0, len(fields["boxes"]) - len(record.boxes)), record.attention
        if attention:
            maps = attention.maps
            maps = None if maps is None else np.pad(maps, [more, (0, 0), (0, 0)])
            attention = Attention(np.pad(attention.graph, more), maps)
        return record.replace(vocabulary=self.vocabulary, attention=attention, **fields)


def _is_own(action: Action) -> bool:
    """A verb of a user's own means what their labels say, whatever it means to SigLIP."""
    builtin = hico_vocabulary(), vcoco_pair_vocabulary()
    return all(vocabulary.find_action(*action) is None for vocabulary in builtin)


def _makes_sense(phrase: Phrase) -> bool:
    """False for an unknown word before a noun, whose likeness would come from the noun alone."""
    return english.is_english(phrase.clause.verb) or not phrase.clause.noun


def _log_scale(values: Tensor, least: float) -> Tensor:
    """From 0 at `least` and below, to 1 for certain."""
    return 1 - values.clamp(min=least).log() / np.log(least)
