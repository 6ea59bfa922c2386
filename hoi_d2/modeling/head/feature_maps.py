"""The feature maps of a batch, and pooling from them as one matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from hoi_d2.modeling.geometry import box_iou
from hoi_d2.modeling.graph import Nodes
from hoi_d2.modeling.stage import StageOutput

SAME_PERSON_IOU = 0.6


def strided_output(feature_map: Tensor, size: Sequence[int], stride: int) -> StageOutput:
    """Cut the batch padding off the (h, w, C) map of an image of `size` (height, width)."""
    height, width = ((side + stride - 1) // stride for side in size)
    extent = torch.stack([torch.as_tensor(size[1]), torch.as_tensor(size[0])]) / stride
    return {"map": feature_map[:height, :width], "extent": extent}


def _by_window(output: StageOutput) -> list[StageOutput]:
    """The output for a photo, as that for each of its windows."""
    if "windows" not in output:
        return [output | {"window": torch.tensor([0.0, 0.0, 1.0, 1.0])}]
    views = []
    for feature_map, window in zip(output["map"], output["windows"], strict=True):
        views.append(output | {"map": feature_map, "window": window})
        if "crops" in output:
            sides = (window[2:] - window[:2]).repeat(2)
            boxes = ((output["crop_boxes"] - window[:2].repeat(2)) / sides).clamp(0, 1)
            rows = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
            views[-1] |= {"crops": output["crops"][rows], "crop_boxes": boxes[rows]}
    return views


@dataclass
class FeatureMaps:
    """
    Attributes:
        values: (B, h, w, C), padded at the right and the bottom.
        extents: (B, 2) width and height of each photo, measured in cells.
        filled: (B, 2) how many columns and rows are not padding.
        windows, photos: if some photo has a map for each of its windows, every map's (B, 4) window
            in 0..1 and (B,) photo. Each window then counts as a photo in the other attributes.
        crops, crop_boxes: (B, P, C) embeddings of people's crops, and those people's (B, P, 4)
            boxes in 0..1.
    """

    values: Tensor
    extents: Tensor
    filled: Tensor
    windows: Tensor | None = None
    photos: Tensor | None = None
    crops: Tensor | None = None
    crop_boxes: Tensor | None = None

    @classmethod
    def stack(cls, outputs: Sequence[StageOutput], device: torch.device) -> "FeatureMaps":
        parts = [_by_window(output) for output in outputs]
        views = list(chain(*parts))
        maps = cls._of_maps(views, device)
        if any("windows" in output for output in outputs):
            maps.windows = torch.stack([view["window"] for view in views]).to(device)
            maps.photos = torch.repeat_interleave(torch.tensor(list(map(len, parts)))).to(device)
        if any("crops" in view for view in views):
            widths = {"crops": maps.values.shape[-1], "crop_boxes": 4}
            maps.crops, maps.crop_boxes = (
                pad_sequence([v.get(key, torch.zeros(0, width)).to(device) for v in views], True)
                for key, width in widths.items()
            )
        return maps

    @classmethod
    def _of_maps(cls, outputs: Sequence[StageOutput], device: torch.device) -> "FeatureMaps":
        # Stored maps are float16, which bfloat16 autocast refuses to stack.
        maps = [output["map"].to(device, non_blocking=True).float() for output in outputs]
        filled = [(feature_map.shape[1], feature_map.shape[0]) for feature_map in maps]
        width, height = (max(sides) for sides in zip(*filled, strict=True))
        if len(set(filled)) > 1:
            maps = [F.pad(m, (0, 0, 0, width - m.shape[1], 0, height - m.shape[0])) for m in maps]
        extents = torch.stack([output["extent"] for output in outputs]).float()
        return cls(torch.stack(maps), extents.to(device), torch.tensor(filled).to(device))

    @property
    def tokens(self) -> Tensor:
        """(B, h * w, C)"""
        return self.values.flatten(1, 2)

    @property
    def is_padding(self) -> Tensor:
        """(B, h * w)"""
        rows, columns = self._positions(1), self._positions(0)
        below, beside = rows >= self.filled[:, 1:], columns >= self.filled[:, :1]
        return (below[:, :, None] | beside[:, None]).flatten(1)

    def _positions(self, axis: int) -> Tensor:
        return torch.arange(self.values.shape[2 - axis], device=self.values.device)

    def box_weights(self, nodes: Nodes, boxes: Tensor, resolution: int) -> Tensor:
        """
        (N, h * w) share of each cell in the mean of a ROIAlign crop, which has `resolution` bins a
        side and 2x2 samples a bin. Bilinear sampling is separable, so no crop need be made.
        """
        samples = 2 * resolution
        steps = (torch.arange(samples, device=boxes.device) + 0.5) / samples
        cells_per_pixel = self.extents[nodes.image] / nodes.sizes
        last_cell = self.filled[nodes.image] - 1
        shares = []
        for axis in (0, 1):
            start, end = boxes[:, axis, None], boxes[:, axis + 2, None]
            points = (start + (end - start) * steps) * cells_per_pixel[:, axis, None] - 0.5
            points = points.clamp(min=0).minimum(last_cell[:, axis, None].float())
            distances = (points[:, :, None] - self._positions(axis)).abs()
            shares.append((1 - distances).clamp(min=0).mean(dim=1))
        return (shares[1][:, :, None] * shares[0][:, None]).flatten(1)

    def crops_of(self, humans: Nodes) -> tuple[Tensor, Tensor]:
        """The rows of `humans` that have a crop, and those crops' (N, C) embeddings."""
        assert self.crops is not None and self.crop_boxes is not None
        boxes = self.crop_boxes[humans.image] * humans.sizes.repeat(1, 2)[:, None]
        overlaps, columns = box_iou(humans.boxes[:, None], boxes).max(dim=1)
        rows = (overlaps >= SAME_PERSON_IOU).nonzero()[:, 0]
        return rows, self.crops[humans.image[rows], columns[rows]]

    def pool(self, nodes: Nodes, boxes: Tensor, resolution: int) -> Tensor:
        """(N, C) ROIAlign and global average pooling of (N, 4) boxes in the photos of `nodes`."""
        return multiply_per_image(self.box_weights(nodes, boxes, resolution), nodes, self.tokens)


def multiply_per_image(rows: Tensor, nodes: Nodes, matrices: Tensor) -> Tensor:
    """Multiply each of (N, ..., K) rows by its image's (B, K, C) matrix, giving (N, ..., C)."""
    batch = matrices.shape[0]
    if batch == 1:
        return rows @ matrices[0]
    # One padded product would make every image cost as much as the most crowded one.
    counts = torch.bincount(nodes.image, minlength=batch).tolist()
    return torch.cat([part @ m for part, m in zip(rows.split(counts), matrices, strict=True)])
