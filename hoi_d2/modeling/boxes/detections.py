"""The padded box table of a batch, and the choice of boxes that enter the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hoi_d2.modeling.geometry import box_iou
from hoi_d2.structures import HOIRecord

VOTING_IOU = 0.5
VOTING_POWER = 4  # on the scores, so that doubtful boxes have little say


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
        boxes: (B, K, 4) continuous x1, y1, x2, y2 in pixels of the original photos.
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

    def joined(self, other: "Detections") -> "Detections":
        """The rows of both tables, for the same images."""
        return Detections(
            torch.cat([self.boxes, other.boxes], dim=1),
            torch.cat([self.classes, other.classes], dim=1),
            torch.cat([self.scores, other.scores], dim=1),
            torch.cat([self.present, other.present], dim=1),
            self.sizes,
        )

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
    score_threshold: float
    nms_threshold: float
    max_people: int
    max_objects: int
    voting: bool = False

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
            votes = (weights[..., None] * table.boxes[:, None]).sum(dim=2)
            limits = torch.cat([table.sizes, table.sizes], dim=1)[:, None]
            table.boxes = (votes / weights.sum(dim=2, keepdim=True)).minimum(limits)  # rounding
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
