"""Building the bank of background phrases, and fitting the weights of a phrase's evidence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from hoi_d2.data.images import read_photo
from hoi_d2.data.mapper import Sample
from hoi_d2.data.phrases import Phrase, read_phrases
from hoi_d2.engine.fitting import regress
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.boxes.detections import MATCH_IOU
from hoi_d2.modeling.geometry import box_iou
from hoi_d2.modeling.head.regions import RegionEmbedder
from hoi_d2.modeling.phrases.bank import Bank, embed_clauses
from hoi_d2.modeling.phrases.observation import baselines
from hoi_d2.modeling.phrases.scorer import PhraseScorer
from hoi_d2.runtime.runners import accelerate
from hoi_d2.runtime.workers import side_by_side, worker_count
from hoi_d2.structures import NO_INTERACTION

# Scores are probabilities where each true question comes with this many false ones. A near miss is
# true of somebody else in the photo, or has the object of a true phrase.
NEAR_MISSES, OTHER_MISSES = 3, 26
# Free phrases are not complete, so one that is this like a true one is no sure negative.
SYNONYM_LIKENESS = 0.88
NONSENSE = "blorf", "quizzle", "snarg"
Line = dict[str, Any]


@dataclass
class Examples:
    """
    N people and P phrases.

    Attributes:
        evidence: (2, N, P, F), without crops and with them.
        has_crop: (N,)
        is_true, is_near: (N, P)
    """

    phrases: Sequence[Phrase]
    captions: Tensor
    evidence: Tensor
    has_crop: Tensor
    is_true: Tensor
    is_near: Tensor


def _true_phrases(line: Line) -> Iterator[tuple[int, str]]:
    yield from ((phrase["subject"], phrase["text"]) for phrase in line["phrases"])
    for item in line["interactions"]:
        yield item["subject"], f"{item['verb']} {line['instances'][item['object']]['label']}"


def background(model: HOIRCNN, cfg: CfgNode, lines: Iterable[Line]) -> tuple[list[Phrase], Bank]:
    """The free phrases of the labels and the model's own classes, as yet without weights."""
    known = model.vocabulary
    free = sorted({phrase["text"] for line in lines for phrase in line["phrases"]})
    named = [(known.actions[action].verb, known.objects[row]) for action, row in known.combinations]
    own = [f"{verb} {name}" for verb, name in named if verb != NO_INTERACTION]
    phrases = read_phrases(free + own, known)
    clauses = list(dict.fromkeys(phrase.clause for phrase in phrases))
    embeddings = embed_clauses(cfg.MODEL.HOI.FEATURES.SOURCE, clauses)
    return phrases, Bank(clauses, embeddings, torch.zeros(0))


def gather(
    model: HOIRCNN,
    cfg: CfgNode,
    phrases: Sequence[Phrase],
    bank: Bank,
    photos: Iterable[tuple[Sample, Line]],
) -> Examples:
    """The evidence for the labelled people of photos that the model was not trained on."""
    known, hoi = model.vocabulary, cfg.MODEL.HOI
    meanings = {p.text: p.clause if p.trained is None else (p.trained, p.object) for p in phrases}
    phrases = list({meanings[phrase.text]: phrase for phrase in phrases}.values())
    # Asked again without their classifiers, the classes stand in for new verbs on known objects.
    untrained = [
        replace(p, text=f"{p.text}?", trained=None) for p in phrases if p.trained is not None
    ]
    nouns = [name for name, _ in Counter(p.object for p in untrained).most_common(12)]
    nonsense = read_phrases([f"{verb} {noun}" for verb in NONSENSE for noun in nouns], known)
    phrases = [*phrases, *untrained, *nonsense]
    regions = RegionEmbedder(hoi.FEATURES.SOURCE)
    scorer = PhraseScorer(phrases, known, [], regions, hoi.OPEN_DETECTOR, bank)
    accelerate(scorer.to(model.device), model.device, hoi.EXACT)
    columns = [meanings.get(phrase.text.removesuffix("?")) for phrase in phrases]

    @torch.inference_mode()
    def examine(photo: tuple[Sample, Line]) -> list[tuple[Tensor, ...]]:
        sample, line = photo
        table, maps = model.head_inputs([sample])
        assert maps is not None
        scored = model.roi_heads.score(table, maps)
        humans, truths = scored.graph.humans, list(_true_phrases(line))
        if not (humans.count and truths):
            return []
        image = torch.from_numpy(read_photo(sample["file_name"])).permute(2, 0, 1)
        far, close = (scorer.observe(table, m, scored) for m in (replace(maps, crops=None), maps))
        open_scores, _ = scorer.find_open(close, image.to(model.device))
        in_photo = {meanings[text] for _, text in truths}
        # The bank was made from these very labels, whereas users' photos also show what it lacks.
        rivals = scorer.observe.bank
        if len(line["instances"]) % 2:
            true_captions = scorer.captions[[meaning in in_photo for meaning in columns]]
            rivals = rivals[(rivals @ true_captions.T).amax(dim=1) < SYNONYM_LIKENESS]
        evidence = []
        for seen in (far, close):
            scenes = seen.views.embeddings[seen.people.view].float()
            seen.people.baselines[:] = baselines(seen.people.embeddings.float(), scenes, rivals)
            parts = scorer.examine(seen, open_scores).evidence
            evidence.append(torch.stack(torch.broadcast_tensors(*parts), dim=2))
        people: list[tuple[Tensor, ...]] = []
        for row, instance in enumerate(line["instances"]):
            fits = box_iou(humans.boxes, humans.boxes.new_tensor(instance["box"])) >= MATCH_IOU
            fits &= scored.scenes.owners
            if instance["label"] == "person" and not instance.get("unlabelled") and fits.any():
                node = (fits * humans.scores).argmax()
                true = {meanings[text] for subject, text in truths if subject == row}
                is_true = torch.tensor([meaning in true for meaning in columns])
                things = {p.object for p in compress(phrases, is_true) if p.object}
                is_near = torch.tensor(
                    [
                        m in in_photo or p.object in things
                        for m, p in zip(columns, phrases, strict=True)
                    ]
                )
                own = torch.stack([part[node] for part in evidence]).half().cpu()
                people.append((own, close.people.has_crop[node].cpu() > 0, is_true, is_near))
        return people

    found = side_by_side(examine, photos, worker_count(model.device))
    evidence, *rest = zip(*(row for people in found for row in people), strict=True)
    stacked = torch.stack(evidence, dim=1), *map(torch.stack, rest)
    return Examples(phrases, scorer.captions.cpu(), *stacked)


def fit_weights(examples: Examples) -> Tensor:
    """(2, F) logistic regressions. Rare phrases count for more, since users ask for anything."""
    is_true = examples.is_true
    synonyms = examples.captions @ examples.captions.T > SYNONYM_LIKENESS
    is_false = (is_true.float() @ synonyms.float() == 0) & ~is_true
    is_class = torch.tensor([p.trained is not None or "?" in p.text for p in examples.phrases])
    is_nonsense = torch.tensor([p.clause.verb in NONSENSE for p in examples.phrases])
    # The model's classes were all judged, so they need no such doubt.
    is_false |= (is_class | is_nonsense) & ~is_true
    positive = is_true / is_true.sum(dim=0).clamp(min=1).sqrt()
    weights = []
    everybody = torch.ones_like(examples.has_crop)
    for evidence, rows in zip(examples.evidence, (everybody, examples.has_crop), strict=True):
        shares = positive[rows].clone()
        for count, kind in ((NEAR_MISSES, examples.is_near), (OTHER_MISSES, ~examples.is_near)):
            misses = (is_false & kind)[rows]
            shares += misses * (count * positive[rows].sum() / misses.sum())
        weights.append(
            regress(evidence[rows].flatten(0, 1), is_true[rows].flatten(), shares.flatten())
        )
    return torch.stack(weights)
