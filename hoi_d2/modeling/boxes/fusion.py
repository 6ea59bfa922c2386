"""
One box for each thing that several looks at a photo found, and the probability that it is right.
Boxes and windows are x1, y1, x2, y2 in the photo's pixels, on the CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import batched_nms, box_area

from hoi_d2.modeling.boxes.detections import MATCH_IOU, VOTING_POWER
from hoi_d2.modeling.boxes.windows import is_cut
from hoi_d2.modeling.geometry import box_iou, covered_share

LEAST_PROPOSAL = 0.05
REPEAT_IOU = 0.4


@dataclass
class Look:
    """
    Attributes:
        window: (4,) the part of the photo that was shown.
        boxes: (N, 4)
        scores: (N, labels)
    """

    window: Tensor
    boxes: Tensor
    scores: Tensor

    def without_cut_boxes(self, frame: Tensor) -> "Look":
        rows = ~is_cut(self.boxes, self.window, frame)
        return Look(self.window, self.boxes[rows], self.scores[rows])


@dataclass
class Candidates:
    """(N, 4) boxes, their (N,) labels and the (N, F) evidence for each, best supported first."""

    boxes: Tensor
    labels: Tensor
    evidence: Tensor


def candidates(looks: Sequence[Look], person: int) -> Candidates:
    """The first look covers the photo."""
    frame = looks[0].window
    looks = [look.without_cut_boxes(frame) for look in looks]
    scores, labels = torch.cat([look.scores for look in looks]).max(dim=1)
    rows = scores >= LEAST_PROPOSAL
    boxes, labels, scores = torch.cat([x.boxes for x in looks])[rows], labels[rows], scores[rows]

    overlaps = box_iou(boxes[:, None], boxes) * (labels[:, None] == labels)
    votes = ((overlaps > MATCH_IOU) | torch.eye(len(boxes)).bool()) * scores**VOTING_POWER
    boxes = F.normalize(votes, p=1) @ boxes
    support = overlaps.square() @ scores * scores
    rows = batched_nms(boxes, support, labels, MATCH_IOU)
    boxes, labels, scores, support = boxes[rows], labels[rows], scores[rows], support[rows]

    evidence = [part for look in looks for part in _testimony(look, boxes, labels, frame)]
    evidence += _rivalry(boxes, labels, torch.ones(len(boxes), len(boxes)).tril(-1) * scores)
    size = (box_area(boxes).clamp(min=1) / box_area(frame[None])).log() / 4
    evidence += [support.log1p(), size, (labels == person).float()]
    return Candidates(boxes, labels, torch.stack(evidence, dim=1))


def _testimony(look: Look, boxes: Tensor, labels: Tensor, frame: Tensor) -> list[Tensor]:
    """What one look says about each candidate."""
    # The added column stands for no box at all.
    overlaps = F.pad(box_iou(boxes[:, None], look.boxes), (0, 1))
    scores = F.pad(look.scores, (0, 0, 0, 1))
    votes = (overlaps > MATCH_IOU) * scores[:, labels].T
    best, columns = votes.max(dim=1)
    as_anything = ((overlaps > MATCH_IOU) * scores.amax(dim=1)).amax(dim=1)
    # A look's silence says nothing about what lay outside its window.
    could_see = (best > 0) | ~is_cut(boxes, look.window, frame)
    return [
        could_see.float(),
        *(part.logit(0.005) * could_see / 4 for part in (best, as_anything)),
        overlaps.gather(1, columns[:, None])[:, 0] * (best > 0),
        votes.sum(dim=1).log1p(),
    ]


def lone_evidence(boxes: Tensor, labels: Tensor, scores: Tensor, person: int) -> Tensor:
    """(N, F) for the unmerged (N, 4) boxes of a single look, in 0..1 and on any device."""
    boxes = 1000 * boxes.clamp(0, 1)
    overlaps = box_iou(boxes[:, None], boxes) * (labels[:, None] == labels)
    # Near-repeats are merged later, and are no rivals.
    better = (scores[:, None] < scores) * scores * (overlaps < REPEAT_IOU)
    sure = scores.clamp(0.001, 0.999)
    evidence = [
        (sure / (1 - sure)).log() / 4,
        (box_area(boxes).clamp(min=1) / 1000**2).log() / 4,
        (labels == person).float(),
        ((overlaps.square() * scores).sum(dim=1) * scores + 1).log(),
    ]
    return torch.stack(evidence + _rivalry(boxes, labels, better), dim=1)


def _rivalry(boxes: Tensor, labels: Tensor, better: Tensor) -> list[Tensor]:
    """
    How far each candidate is a part, a surrounding or another name of a better one, whose scores
    are in its row of the (N, N) `better`.
    """
    same, overlaps = labels[:, None] == labels, box_iou(boxes[:, None], boxes)
    inside = covered_share(boxes[:, None], boxes)
    relations = same * inside, same * inside.T, same * overlaps, ~same * overlaps
    return [F.pad(relation * better, (0, 1)).amax(dim=1) for relation in relations]


def new_judge(inputs: int, width: int = 24) -> nn.Sequential:
    """From the evidence for a box to the logit that it is right, and no repeat of a better one."""
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, 1), nn.Flatten(0))


def judge_file(name: str) -> Path:
    """For the box source of that name."""
    return Path(__file__).with_name(f"{name}.safetensors")


def load_judge(name: str, device: torch.device) -> nn.Sequential:
    weights = load_file(judge_file(name))
    # Building draws random numbers. The meta device would not, but it imports SymPy.
    with torch.random.fork_rng(devices=[]):
        judge = new_judge(*reversed(weights["0.weight"].shape))
    judge.load_state_dict(weights, assign=True)
    return judge.to(device).requires_grad_(False)
