"""Descriptions of boxes and pairs. Boxes are (..., 4) continuous x1, y1, x2, y2 in float32."""

import torch
from torch import Tensor

BOX_LAYOUT_WIDTH = 13
PAIR_LAYOUT_WIDTH = 2 * BOX_LAYOUT_WIDTH + 28
MAX_RATIO = 20.0


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1.0)


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def _area(sides: Tensor) -> Tensor:
    return sides[..., :1] * sides[..., 1:]


def _twice(values: Tensor) -> Tensor:
    return torch.cat([values, values], dim=-1)


def _overlap_sides(first: Tensor, second: Tensor) -> Tensor:
    """Width and height of the intersection; negative across a gap."""
    return first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of boxes that broadcast."""
    shared = _area(_overlap_sides(first, second).clamp(min=0))
    return (shared / (_area(_sides(first)) + _area(_sides(second)) - shared))[..., 0]


def covered_share(boxes: Tensor, by: Tensor) -> Tensor:
    """The share of each box that lies within the other, for boxes that broadcast."""
    return (_area(_overlap_sides(boxes, by).clamp(min=0)) / _area(_sides(boxes)))[..., 0]


def box_gap(first: Tensor, second: Tensor) -> Tensor:
    """The distance between the nearest points of boxes that broadcast."""
    return (-_overlap_sides(first, second)).clamp(min=0).square().sum(dim=-1).sqrt()


def grown(boxes: Tensor, share: float) -> Tensor:
    """Each box with a margin all round, which is a share of its longer side."""
    margin = share * _sides(boxes).amax(dim=-1, keepdim=True)
    return torch.cat([boxes[..., :2] - margin, boxes[..., 2:] + margin], dim=-1)


def union_boxes(first: Tensor, second: Tensor) -> Tensor:
    corners = first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])
    return torch.cat(corners, dim=-1)


def pair_geometry(humans: Tensor, objects: Tensor) -> Tensor:
    """The paper's equation 1, (E, 6): offset, scale, overlap and the two aspect ratios."""
    human_sides, object_sides = _sides(humans), _sides(objects)
    scale = _area(human_sides).sqrt()
    terms = [
        (_centres(objects) - _centres(humans)) / scale,
        _area(object_sides).sqrt() / scale,
        box_iou(humans, objects)[:, None],
        human_sides[:, :1] / human_sides[:, 1:],
        object_sides[:, :1] / object_sides[:, 1:],
    ]
    return torch.cat(terms, dim=1).clamp(-MAX_RATIO, MAX_RATIO)


def interaction_pattern(humans: Tensor, objects: Tensor, size: int) -> Tensor:
    """
    (E, 2, size, size) binary masks, person first, in the union box padded to a square.
    Every box covers at least one cell.
    """
    union = union_boxes(humans, objects)
    side = _sides(union).amax(dim=1, keepdim=True)
    origin = _twice(_centres(union) - side / 2)
    boxes = (torch.stack([humans, objects], dim=1) - origin[:, None]) * (size / side[:, None])
    starts = boxes[..., :2].round().clamp(0, size - 1)
    ends = boxes[..., 2:].round().maximum(starts + 1)
    cells = torch.arange(size, device=boxes.device)
    inside = ((cells >= starts[..., None]) & (cells < ends[..., None])).float()
    return inside[:, :, 1, :, None] * inside[:, :, 0, None, :]


def box_layout(boxes: Tensor, sizes: Tensor) -> Tensor:
    """(N, BOX_LAYOUT_WIDTH) place and shape of boxes in photos of (N, 2) widths and heights."""
    corners = boxes / _twice(sizes)
    sides = _sides(boxes)
    shares = sides / sizes
    # A box that touches the border shows only part of its person or object.
    cut_off = (1 - 30 * corners.minimum(1 - corners)).clamp(0, 1)
    aspect = (sides[:, :1] / sides[:, 1:]).log()
    return torch.cat([4 * corners - 2, cut_off, 2 * shares, shares.log() / 2 + 1, aspect], dim=1)


def pair_layout(humans: Tensor, objects: Tensor, sizes: Tensor) -> Tensor:
    """(E, PAIR_LAYOUT_WIDTH) rich geometry of pairs, with long tails compressed."""
    human_sides, object_sides = _sides(humans), _sides(objects)
    overlap = _overlap_sides(humans, objects)
    shared = _area(overlap.clamp(min=0))
    offset = _centres(objects) - _centres(humans)
    scale = _area(human_sides).sqrt()
    ratios = torch.cat(
        [
            (objects - _twice(_centres(humans))) / _twice(human_sides),
            (humans - _twice(_centres(objects))) / _twice(object_sides) / 2,
            (objects - humans) / scale,
            offset / human_sides,
            offset.abs() / human_sides,
            overlap / human_sides,
            overlap / object_sides,
            (-overlap).clamp(min=0) / scale * 4,
        ],
        dim=1,
    )
    terms = [
        box_layout(humans, sizes),
        box_layout(objects, sizes),
        2 * ratios.sign() * ratios.abs().log1p(),
        (object_sides / human_sides).log(),
        2 * shared / _area(human_sides),
        2 * shared / _area(object_sides),
        3 * box_iou(humans, objects)[:, None],
        (_area(object_sides).sqrt() / scale).log(),
    ]
    return torch.cat(terms, dim=1)
