"""Interactions as a field of Detectron2's `Instances`, and the way back to a record."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord


class Interactions:
    """
    The `gt_interactions` or `pred_interactions` of N instances. Selecting instances keeps the
    interactions whose two ends are both selected, and renumbers them. Coordinates stay in the box
    field, so flipping and rescaling that field is enough.

    Attributes:
        subjects, objects, actions, scores: (T,) tensors, with the meanings of `HOIRecord`'s.
        known_actions: (A,) the actions that the data set annotates. The rest are not negatives.
            It may also be (A, classes + 1), where that depends on the object.
    """

    def __init__(self, record: HOIRecord, known_actions: np.ndarray | None = None) -> None:
        self._record, self.vocabulary = record, record.vocabulary
        every_action = np.ones(len(self.vocabulary.actions), dtype=bool)
        self.known_actions = every_action if known_actions is None else known_actions

    def __getattr__(self, name: str) -> Tensor | None:
        if name not in ("subjects", "objects", "actions", "scores"):
            raise AttributeError(name)
        column = getattr(self._record, name)
        return column if column is None else torch.from_numpy(column)

    def __len__(self) -> int:
        return len(self._record.boxes)

    def __getitem__(self, item: Any) -> "Interactions":
        rows = item.cpu().numpy() if isinstance(item, Tensor) else item
        return Interactions(self._record.select_boxes(rows), self.known_actions)

    def __repr__(self) -> str:
        return f"Interactions({len(self._record)} among {len(self)} instances)"


def target_instances(record: HOIRecord, known_actions: np.ndarray | None = None) -> Instances:
    return Instances(
        (record.height, record.width),
        gt_boxes=Boxes(torch.from_numpy(record.boxes.astype(np.float32))),
        gt_classes=torch.from_numpy(record.classes.copy()),
        gt_interactions=Interactions(record, known_actions),
    )


def predicted_instances(record: HOIRecord) -> Instances:
    return Instances(
        (record.height, record.width),
        pred_boxes=Boxes(torch.tensor(record.boxes, dtype=torch.float32)),
        pred_classes=torch.tensor(record.classes),
        scores=torch.tensor(record.box_scores, dtype=torch.float32),
        pred_interactions=Interactions(record),
    )


def to_record(result: Any) -> HOIRecord:
    """One photo's `Instances`, or a model's output dict, as a record in the same pixels."""
    if isinstance(result, Mapping):
        instances: Any = result.get("instances")
        # A user who filters the instances expects that to count, so they come before "hoi".
        has_field = isinstance(instances, Instances) and instances.has("pred_interactions")
        result = instances if has_field else result.get("hoi", instances)
    if isinstance(result, HOIRecord):
        return result
    fields = result.get_fields() if isinstance(result, Instances) else {}
    kind = "pred" if "pred_interactions" in fields else "gt"
    if f"{kind}_interactions" not in fields:
        raise HOIError("Pass the HOIRecord, or an interaction model's output dict, of one photo.")
    height, width = map(int, result.image_size)
    return fields[f"{kind}_interactions"]._record.replace(
        width=width,
        height=height,
        boxes=fields[f"{kind}_boxes"].tensor.detach().cpu().numpy(),
        classes=fields[f"{kind}_classes"].cpu().numpy(),
    )
