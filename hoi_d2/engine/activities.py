"""Learning actions without an object from a few examples, and judging each example by the rest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.mapper import Sample
from hoi_d2.engine.fitting import regress
from hoi_d2.files import write_atomically
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.boxes.detections import MATCH_IOU
from hoi_d2.modeling.boxes.windows import LIKELY_PERSON
from hoi_d2.modeling.head.activities import Prototypes, evidence
from hoi_d2.modeling.pretrained.hub import weights_digest
from hoi_d2.modeling.scenes import Scenes
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.boxes import nesting, pairwise_iou

EVERYDAY_FILE = Path(__file__).with_name("everyday_people.safetensors")
SHRINKAGE = 2.0  # of the covariance, in mean variances
# Scores are probabilities where one question in this many has the answer yes, as for phrases.
MISSES = 30
# These hold where there are too few examples to say otherwise. They were fitted on COCO's photos.
USUAL_WEIGHTS, RIDGE, USUAL_COHESION = (13.0, 10.0, -0.7), (0.3, 0.3, 3.0), 0.3


@dataclass
class People:
    """
    Attributes:
        boxes, scores: (N, 4) in the photo's pixels, and the detector's (N,) scores.
        embeddings: (2, N, C) without their crops and, where they have one, with it.
    """

    boxes: np.ndarray
    scores: np.ndarray
    embeddings: Tensor

    def __getitem__(self, rows: np.ndarray) -> "People":
        return People(self.boxes[rows], self.scores[rows], self.embeddings[:, rows])


@dataclass
class Example:
    """
    One labelled person, who is any one of `people`. There are none if the detector found nobody.

    Attributes:
        does, is_known: (A,) their actions, and the actions that the labels speak of.
    """

    record: HOIRecord
    people: People
    does: np.ndarray
    is_known: np.ndarray


@torch.no_grad()
def people_in(model: HOIRCNN, sample: Sample) -> People:
    """For a model with a `PersonEncoder`, and a sample with the outputs of its stages."""
    table, maps = model.head_inputs([sample])
    assert maps is not None
    scenes = Scenes.build(table, maps, model.roi_heads.build_graph)
    encoder, humans = model.roi_heads.encoders["PersonEncoder"], scenes.on_photos.humans
    parts = [
        encoder(scenes.graph, each).humans[:, :-1] for each in (replace(maps, crops=None), maps)
    ]
    people = People(
        humans.boxes.cpu().numpy(), humans.scores.cpu().numpy(), torch.stack(parts).cpu()
    )
    return people[np.flatnonzero(scenes.owners.cpu().numpy() & (people.scores >= LIKELY_PERSON))]


def everyday_statistics(people: Iterable[People]) -> dict[str, Tensor]:
    """The `means` and the `whitening` of `Prototypes`."""
    embeddings = torch.cat([each.embeddings for each in people], dim=1)
    means = embeddings.mean(dim=1)
    centred = embeddings - means[:, None]
    variances, axes = torch.linalg.eigh(centred.mT @ centred / centred.shape[1])
    floor = SHRINKAGE * variances.mean(dim=1, keepdim=True) + 1e-12
    scales = (floor / (variances.clamp(min=0) + floor)).sqrt()
    return {"means": means, "whitening": (axes * scales[:, None] @ axes.mT).half()}


def save_everyday(people: Iterable[People], repo: str) -> None:
    tensors = {name: part.contiguous() for name, part in everyday_statistics(people).items()}
    write_atomically(EVERYDAY_FILE, save(tensors, {"network": weights_digest(repo)}))


def _everyday(repo: str, examples: Sequence[Example]) -> dict[str, Tensor]:
    """The file is for one SigLIP. With another, the user's own people have to do."""
    with safe_open(EVERYDAY_FILE, "pt") as file:
        if file.metadata()["network"] == weights_digest(repo):
            return {name: file.get_tensor(name) for name in ("means", "whitening")}
    return everyday_statistics(example.people for example in examples)


def examples_of(annotations: Annotations, record: HOIRecord, people: People) -> Iterator[Example]:
    is_known, _ = annotations.labelled.known(record, record.vocabulary)
    actions = np.arange(len(is_known))
    if not len(record) and (record.unlabelled is None or not record.unlabelled.any()):
        yield Example(record, people, actions < 0, is_known)
        return
    overlaps = pairwise_iou(record.boxes, people.boxes)
    for row in np.flatnonzero(record.classes == record.vocabulary.person).tolist():
        if record.unlabelled is None or not record.unlabelled[row]:
            # A box may also be around the hands alone, or around a whole group.
            rows = np.flatnonzero(nesting(record.boxes[[row]], people.boxes)[0])
            if annotations.has_boxes and overlaps[row].max(initial=0) >= MATCH_IOU:
                rows = overlaps[row].argmax(keepdims=True)
            does = np.isin(actions, record.actions[record.subjects == row])
            yield Example(record, people[rows], does, is_known)


@dataclass
class Verdicts:
    """
    For the N examples and A actions. No example has a part in its own scores.

    Attributes:
        scores, actors: (N, A) the best score of each example's people, and that person's row.
        as_unknown: (N, A) the scores if the model had never learnt the example's own actions.
    """

    scores: np.ndarray
    actors: np.ndarray
    as_unknown: np.ndarray


def fit_activities(scorer: Prototypes, examples: Sequence[Example], repo: str) -> Verdicts:
    """Set the buffers of a scorer on the CPU."""
    for name, values in _everyday(repo, examples).items():
        scorer.get_buffer(name).copy_(values)
    return [_fit_part(scorer, examples, part) for part in (0, 1)][-1]


def _fit_part(scorer: Prototypes, examples: Sequence[Example], part: int) -> Verdicts:
    does = torch.from_numpy(np.array([example.does for example in examples]))
    is_known = torch.from_numpy(np.array([example.is_known for example in examples]))
    counts = torch.tensor([len(example.people.boxes) for example in examples])
    owner, starts = torch.repeat_interleave(counts), counts.cumsum(0) - counts
    people = scorer.whiten(torch.cat([e.people.embeddings[part] for e in examples]), part)
    boxes = np.concatenate([example.people.boxes for example in examples])
    is_used = does & (counts > 0)[:, None]

    def best(values: Tensor) -> tuple[Tensor, Tensor]:
        """Of each example's rows in (people, A) values: the greatest, and where it is."""
        parts = (
            F.pad(x, (0, 0, 0, 1), value=-1.0).max(dim=0) for x in values.split(counts.tolist())
        )
        greatest, rows = map(torch.stack, zip(*parts, strict=True))
        return greatest, rows

    # The largest person is the first guess at who acts. Then it is the one most like the others.
    areas = torch.from_numpy((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    _, actors = best(areas[:, None].expand(-1, does.shape[1]))
    rows, actions = is_used.nonzero().unbind(1)
    person, action = is_used[owner].nonzero().unbind(1)
    for _ in range(3):
        chosen = people[starts[rows] + actors[rows, actions]]
        sums = torch.zeros(does.shape[1], people.shape[1]).index_add(0, actions, chosen)
        likeness = people @ F.normalize(sums).T
        others = sums[action] - people[starts[owner[person]] + actors[owner[person], action]]
        likeness[person, action] = (people[person] * F.normalize(others, eps=1e-3)).sum(dim=1)
        greatest, actors = best(likeness)

    # An action whose examples are much alike must not pass more easily than a varied one.
    is_judged = is_used & (is_used.sum(dim=0) > 1)
    cohesion = ((greatest * is_judged).sum(dim=0) + USUAL_COHESION) / (is_judged.sum(dim=0) + 1)
    scales = cohesion.clamp(min=0.1).sqrt()
    scorer.prototypes[part] = F.normalize(sums) / scales[:, None]
    likeness /= scales

    # Without its own action, each example stands in for an activity that the model never saw.
    at = (starts[:, None] + actors).clamp(max=len(people) - 1), torch.arange(does.shape[1])
    signs, unknown = (evidence(x) for x in (likeness, likeness.masked_fill(does[owner], 0)))
    is_miss = ~does & is_known & (counts > 0)[:, None]
    hits, misses = signs[at][is_judged], torch.cat([signs[at][is_miss], unknown[at][is_miss]])
    is_true = torch.arange(len(hits) + len(misses)) < len(hits)
    # With few misses, or none, the fit would learn that nearly everything is a hit.
    shares: Any = torch.where(is_true, min(1, len(misses) / max(len(hits), 1)), 0.0)
    shares[~is_true] = MISSES * shares.sum() / max(len(misses), 1)
    weights = regress(torch.cat([hits, misses]), is_true, shares, USUAL_WEIGHTS, RIDGE)
    scorer.weights[part] = weights

    sureness = torch.from_numpy(np.concatenate([e.people.scores for e in examples]))[:, None] ** 2
    (scores, actors), (as_unknown, _) = (
        best((x @ weights).sigmoid() * sureness) for x in (signs, unknown)
    )
    return Verdicts(
        scores.clamp(min=0).numpy(), actors.numpy(), (as_unknown * ~does).clamp(min=0).numpy()
    )
