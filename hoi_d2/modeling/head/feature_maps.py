"""The feature maps of a batch, and pooling from them as one matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.modeling.graph import Nodes
from hoi_d2.modeling.stage import StageOutput


def strided_output(feature_map: Tensor, size: Sequence[int], stride: int) -> StageOutput:
    """Cut the batch padding off the (h, w, C) map of an image of `size` (height, width)."""
    height, width = ((side + stride - 1) // stride for side in size)
    extent = torch.stack([torch.as_tensor(size[1]), torch.as_tensor(size[0])]) / stride
    return {"map": feature_map[:height, :width], "extent": extent}


@dataclass
class FeatureMaps:
    """
    Attributes:
        values: (B, h, w, C), padded at the right and the bottom.
        extents: (B, 2) width and height of each photo, measured in cells.
        filled: (B, 2) how many columns and rows are not padding.
    """

    values: Tensor
    extents: Tensor
    filled: Tensor

    @classmethod
    def stack(cls, outputs: Sequence[StageOutput], device: torch.device) -> "FeatureMaps":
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
