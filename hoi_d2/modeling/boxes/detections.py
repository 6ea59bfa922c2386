"""The padded box table of a batch, and the choice of boxes that enter the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hoi_d2.modeling.geometry import box_iou
from hoi_d2.structures import HOIRecord, Vocabulary

MATCH_IOU = 0.5
VOTING_IOU = 0.5
VOTING_POWER = 4  # A box's weight is its score to this power, so doubtful boxes count for little.


def stack_padded(arrays: Sequence[np.ndarray], dtype: type, fill: float = 0) -> Tensor:
    """Stack arrays of different lengths. There is always at least one column."""
    lengths = np.array([len(array) for array in arrays])
    table: np.ndarray = np.full(
        (len(arrays), max(lengths.max(), 1), *arrays[0].shape[1:]), fill, dtype=dtype
    )
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.concatenate(arrays)
    return torch.from_numpy(table)


@dataclass
class Detections:
    """
    B images with K rows each.

    Attributes:
        boxes: (B, K, 4) continuous x1, y1, x2, y2 in the pixels of `sizes`.
        classes, scores: (B, K).
        present: (B, K) False for rows that are padding or were rejected.
        sizes: (B, 2) width and height of the photos.
    """

    boxes: Tensor
    classes: Tensor
    scores: Tensor
    present: Tensor
    sizes: Tensor

    @classmethod
    def from_records(cls, records: Sequence[HOIRecord], device: torch.device) -> "Detections":
        scores = [np.ones(len(r.boxes)) if r.box_scores is None else r.box_scores for r in records]
        classes = stack_padded([record.classes for record in records], np.int64, -1).to(device)
        return cls(
            stack_padded([record.boxes for record in records], np.float32).to(device),
            classes.clamp(min=0),
            stack_padded(scores, np.float32).to(device),
            classes >= 0,
            torch.tensor([[r.width, r.height] for r in records], dtype=torch.float32).to(device),
        )

    @classmethod
    def from_instances(cls, instances: Sequence[Instances]) -> "Detections":
        """Instances without `scores` count as certain."""
        classes = pad_sequence([found.pred_classes for found in instances], True, -1)
        scores = [i.scores if i.has("scores") else i.pred_classes >= 0 for i in instances]
        return cls(
            pad_sequence([found.pred_boxes.tensor for found in instances], True),
            classes.clamp(min=0),
            pad_sequence([column.float() for column in scores], True),
            classes >= 0,
            torch.tensor([found.image_size[::-1] for found in instances])
            .float()
            .to(classes.device),
        )

    def to_instances(self) -> list[Instances]:
        return [
            Instances(
                (int(height), int(width)),
                pred_boxes=Boxes(self.boxes[image]),
                pred_classes=self.classes[image],
                scores=self.scores[image],
            )[self.present[image]]
            for image, (width, height) in enumerate(self.sizes.tolist())
        ]

    def with_missed(self, truth: "Detections") -> "Detections":
        """Add the rows of `truth` that no row here matches, so that nothing has two nodes."""
        overlaps = box_iou(truth.boxes[:, :, None], self.boxes[:, None]) >= MATCH_IOU
        matched = overlaps & (truth.classes[:, :, None] == self.classes[:, None])
        found = (matched & self.present[:, None]).any(dim=2)
        return self.joined(replace(truth, present=truth.present & ~found))

    def joined(self, other: "Detections") -> "Detections":
        """The rows of both tables, for the same images."""
        return Detections(
            torch.cat([self.boxes, other.boxes], dim=1),
            torch.cat([self.classes, other.classes], dim=1),
            torch.cat([self.scores, other.scores], dim=1),
            torch.cat([self.present, other.present], dim=1),
            self.sizes,
        )

    def present_first(self) -> Tensor:
        """The (B, K') positions of each image's present rows, padded with absent ones."""
        rows = (~self.present).long().argsort(dim=1, stable=True)
        return rows[:, : max(int(self.present.sum(dim=1).max()), 1)]

    def reordered(self, columns: Tensor) -> "Detections":
        """Each image's rows at the (B, K') positions."""
        return Detections(
            self.boxes.gather(1, columns[..., None].expand(-1, -1, 4)),
            self.classes.gather(1, columns),
            self.scores.gather(1, columns),
            self.present.gather(1, columns),
            self.sizes,
        )


@dataclass(frozen=True)
class BoxSelector:
    """
    Score threshold, per-class NMS, and a cap on people and on objects, for a whole batch.

    Attributes:
        voting: move each box to the weighted mean of those of its class that overlap it.
    """

    person: int
    score_threshold: float = 0.2
    nms_threshold: float = 0.5
    max_people: int = 15
    max_objects: int = 15
    voting: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary) -> "BoxSelector":
        boxes = cfg.MODEL.HOI.BOXES
        limits = boxes.SCORE_THRESH, boxes.NMS_THRESH, boxes.MAX_PEOPLE, boxes.MAX_OBJECTS
        return cls(vocabulary.person, *limits, voting=boxes.VOTING)

    def __call__(self, detections: Detections) -> Detections:
        table = detections.reordered(detections.scores.argsort(dim=1, descending=True))
        sides = table.boxes[..., 2:] - table.boxes[..., :2]
        eligible = table.present & (table.scores >= self.score_threshold) & (sides.amin(-1) > 0)

        rank = torch.arange(eligible.shape[1], device=eligible.device)
        overlaps = box_iou(table.boxes[:, :, None], table.boxes[:, None])
        overlaps = overlaps * (table.classes[:, :, None] == table.classes[:, None])
        if self.voting:
            voters = ((overlaps > VOTING_IOU) & table.present[:, None]) | (rank[:, None] == rank)
            weights = voters * (table.scores**VOTING_POWER + 1e-12)[:, None]
            # A matrix product could be rounded to bfloat16, and one sum would need (B, K, K, 4).
            votes = torch.stack([(weights * x[:, None]).sum(2) for x in table.boxes.unbind(2)], 2)
            limits = torch.cat([table.sizes, table.sizes], dim=1)[:, None]
            # Rounding can push a mean just outside the photo.
            table.boxes = (votes / weights.sum(dim=2, keepdim=True)).minimum(limits)
        beats = ((overlaps > self.nms_threshold) & (rank[:, None] < rank)).float()
        # Cluster-NMS: a fixed number of rounds needs no host synchronisation. It equals greedy
        # NMS unless a chain of more boxes than rounds each suppress the next.
        kept = eligible
        for _ in range(6):
            kept = eligible & ((kept.float()[:, None] @ beats)[:, 0] == 0)

        people = kept & (table.classes == self.person)
        objects = kept & ~people
        table.present = (people & (people.long().cumsum(1) <= self.max_people)) | (
            objects & (objects.long().cumsum(1) <= self.max_objects)
        )
        kept_first = (rank + rank.shape[0] * (~table.present).long()).argsort(dim=1)
        return table.reordered(kept_first[:, : self.max_people + self.max_objects])
