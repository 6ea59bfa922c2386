"""Boxes for objects that a user has named and boxed, and that no detector knows."""

import hashlib

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.data.cache import TensorCache
from hoi_d2.modeling.boxes.detections import MATCH_IOU
from hoi_d2.modeling.boxes.sources import BoxSource
from hoi_d2.modeling.boxes.wrappers import Wrapper, open_detector
from hoi_d2.modeling.geometry import box_iou
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.hub import fetch_json
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY
from hoi_d2.modeling.stage import Photos, StageOutput
from hoi_d2.structures import Vocabulary

NEIGHBOURS = 8  # how many of the other network's boxes may speak for a box
MOST_BOXES = 60
EVIDENCE = 7


@BOX_SOURCE_REGISTRY.register()
class OwnObjects(Wrapper):
    """
    Adds `MODEL.HOI.BOXES.OWN_OBJECTS` to the boxes of the wrapped source. The candidates are that
    source's boxes and OWL-ViT's. `hoi_d2.engine.own_objects` fits the buffers.

    Attributes:
        queries: (N, C + 2) linear functions of OWL-ViT's classifiers, which give about 1 for each
            object and 0 for anything else.
        aliases: (N, labels) how often the wrapped source gives each label to each object.
        weights: on the `evidence`.
        store: if set, keeps what the networks give, so that fitting costs no second pass.
    """

    one_pass = "OwnObjects"
    network: FrozenNetwork
    queries: Tensor
    aliases: Tensor
    weights: Tensor

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inner: BoxSource) -> None:
        names = cfg.MODEL.HOI.BOXES.OWN_OBJECTS
        super().__init__(cfg, vocabulary, inner, names)
        self.network = open_detector(cfg, "OwnObjects")
        text = fetch_json(self.network.repo, "config.json")["text_config"]
        shape = len(names), text.get("hidden_size", 512) + 2
        self.register_buffer("queries", torch.zeros(shape))
        self.register_buffer("aliases", torch.zeros(len(names), len(inner.labels)))
        self.register_buffer("weights", torch.zeros(EVIDENCE))
        self.store: TensorCache | None = None

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for seen in self.examine(photos):
            seen = {key: column.to(self.weights.device) for key, column in seen.items()}
            boxes, evidence = self.evidence(seen, self.queries, self.aliases)
            logits, names = (evidence @ self.weights).max(dim=1)
            logits, rows = logits.topk(min(MOST_BOXES, seen["cell_boxes"].shape[0]))
            labels = names[rows] + len(self.inner.labels)
            # As in CloseLook, the root puts a probability on the scale of DETR's scores.
            own = {"boxes": boxes[rows], "labels": labels, "scores": logits.sigmoid().sqrt()}
            outputs.append({key: torch.cat([seen[key], own[key]]) for key in own})
        return outputs

    def examine(self, photos: Photos) -> list[StageOutput]:
        """The wrapped source's output, with OWL-ViT's "cells" and "cell_boxes"."""
        if self.store is None:
            return self._look(photos)
        images = (image.cpu().contiguous().numpy() for image in photos.originals)
        keys = [f"{image.shape} {hashlib.sha256(image.data).hexdigest()}" for image in images]
        if len(stored := list(filter(None, map(self.store.get, keys)))) == len(keys):
            return stored
        for key, seen in zip(keys, stored := self._look(photos), strict=True):
            self.store.store(key, seen)
        return stored

    def _look(self, photos: Photos) -> list[StageOutput]:
        opened = self.network([photos.as_rgb(image) for image in photos.originals])
        return [
            found | {"cells": cells.half(), "cell_boxes": boxes.clamp(0, 1)}
            for found, (cells, boxes) in zip(self.inner(photos), opened, strict=True)
        ]

    @staticmethod
    def evidence(seen: StageOutput, queries: Tensor, aliases: Tensor) -> tuple[Tensor, Tensor]:
        """The (M, 4) candidates in 0..1, and the (M, N, EVIDENCE) signs of each object."""
        likeness = (F.pad(seen["cells"].float(), (0, 1), value=1.0) @ queries.T).clamp(0, 1.5)
        votes = seen["scores"][:, None] * aliases.T[seen["labels"]]
        overlaps = share_iou(seen["boxes"], seen["cell_boxes"])
        likeness = torch.cat([_nearby(overlaps, likeness), likeness])
        votes = torch.cat([votes, _nearby(overlaps.T, votes)]).sqrt()
        is_cell = torch.cat([seen["scores"] * 0, seen["cell_boxes"][:, 0] * 0 + 1])[:, None]
        by_kind = [
            x * kind for x in (likeness, votes, votes * 0 + 1) for kind in (1 - is_cell, is_cell)
        ]
        boxes = torch.cat([seen["boxes"], seen["cell_boxes"]])
        return boxes, torch.stack([*by_kind, likeness * votes], dim=2)


def share_iou(first: Tensor, second: Tensor) -> Tensor:
    """(N, M) for boxes in 0..1."""
    return box_iou(1000 * first[:, None], 1000 * second)


def _nearby(overlaps: Tensor, values: Tensor) -> Tensor:
    """For each row of (N, M) overlaps, the best of the (M, C) values of much the same boxes."""
    # The padding gives enough columns to choose from, however few boxes there are.
    overlaps, columns = F.pad(overlaps, (0, NEIGHBOURS)).topk(NEIGHBOURS, dim=1)
    values = F.pad(values, (0, 0, 0, NEIGHBOURS))[columns]
    return (values * (overlaps >= MATCH_IOU)[..., None]).amax(dim=1)
