"""
Dividing a large scene into windows that each look like an ordinary photo. Boxes and windows are
(N, 4) x1, y1, x2, y2 in the photo's pixels, and a size is (width, height).
"""

import math

import torch
from torch import Tensor
from torchvision.ops import box_area

from hoi_d2.modeling.geometry import covered_share, grown

LIKELY_PERSON = 0.4  # the least score of the people who are looked at closely
ASPECT = 4 / 3
MAX_ASPECT = 2.2  # A longer picture shrinks too much when it is seen whole.
DETAILED_SIDE = 900  # A shorter side of this many pixels has detail that one look would lose.
CROWD = 35  # DETR has 100 boxes for everything, and runs short when it finds this many people.
WINDOW_PEOPLE = 20
WINDOW_SIDE, LEAST_SIDE = 480, 160
TILE_SHARE = 0.6
# A window is this many times as tall as its main person, and as the least that it still shows well.
MAIN_RATIO, LEAST_RATIO = 1.4, 3.2
REACH = 0.2  # What a person handles lies within this share of their size.

CUT_MARGIN = 0.015  # A box this near to a window's edge, as a share of its side, is cut off.
MAIN_PEOPLE, MAIN_SHARE = 8, 1 / 8  # how many, and their least share of the largest one's area


def whole(size: tuple[int, int]) -> Tensor:
    return torch.tensor([[0.0, 0.0, *size]])


def _sizes(people: Tensor) -> Tensor:
    return (people[..., 2:] - people[..., :2]).amax(dim=-1).clamp(min=1)


def is_cut(boxes: Tensor, window: Tensor, frame: Tensor) -> Tensor:
    """Whether boxes reach or cross an edge of a window that is no edge of the photo."""
    gaps = (boxes - window) * torch.tensor([1, 1, -1, -1])
    margins = CUT_MARGIN * (window[..., 2:] - window[..., :2]).tile(2)
    return ((gaps < margins) & (window != frame)).any(dim=-1)


def around_main_people(people: Tensor, size: tuple[int, int]) -> Tensor:
    """A (4,) window. It is all zeros if there is nobody."""
    if not len(people):
        return torch.zeros(4)
    areas, rows = box_area(people).topk(min(len(people), MAIN_PEOPLE))
    main = people[rows[areas >= MAIN_SHARE * areas[0]]]
    window = grown(torch.cat([main[:, :2].amin(dim=0), main[:, 2:].amax(dim=0)]), 0.125)
    window = grown(window, ((0.75 * LEAST_SIDE / _sizes(window) - 1) / 2).clamp(min=0).item())
    return window.clamp(min=0).minimum(torch.tensor(size).repeat(2)).round()


def is_elongated(size: tuple[int, int]) -> bool:
    return max(size) > MAX_ASPECT * max(min(size), WINDOW_SIDE * 0.75)


def is_crowded(people: Tensor, size: tuple[int, int]) -> bool:
    return len(people) >= CROWD and min(size) * TILE_SHARE >= LEAST_SIDE


def is_large_scene(people: Tensor, size: tuple[int, int]) -> bool:
    """Whether one look is too coarse. A photo that one person fills is about that person."""
    if is_elongated(size) or is_crowded(people, size):
        return True
    shares = ((people[:, 2:] - people[:, :2]) / torch.tensor(size)).amax(dim=1)
    return min(size) >= DETAILED_SIDE and bool((shares < 0.5).all() and (shares < 0.25).any())


def tiles(size: tuple[int, int]) -> Tensor:
    """A grid whose tiles overlap by at least a quarter."""
    height = min(size) * (1 if is_elongated(size) and min(size) < DETAILED_SIDE else TILE_SHARE)
    height = max(height, min(WINDOW_SIDE, max(size) / MAX_ASPECT) * is_elongated(size))
    sides = torch.tensor([height * ASPECT, height]).minimum(torch.tensor(size))
    starts = [
        torch.linspace(0, length - side, 1 + math.ceil((length - side) / (0.75 * side)))
        for length, side in zip(size, sides.tolist(), strict=True)
    ]
    corners = torch.cartesian_prod(*starts)
    return torch.cat([corners, corners + sides], dim=1).round()


def plan_windows(people: Tensor, size: tuple[int, int]) -> Tensor:
    """Windows that show each person with what is in reach. The largest people choose first."""
    limits, sizes = torch.tensor(size), _sizes(people)
    reaches = grown(people, REACH).clamp(min=0).minimum(limits.repeat(2))
    windows, waiting = [], torch.ones(len(people), dtype=torch.bool)
    for row in sizes.argsort(descending=True).tolist():
        if not waiting[row]:
            continue
        least = max(MAIN_RATIO * sizes[row].item(), LEAST_SIDE)
        height = max(least, WINDOW_SIDE)
        while True:
            window = _centred(people[row], height, limits)
            inside = covered_share(reaches, window) > 0.95
            if inside.sum() <= WINDOW_PEOPLE or height == least:
                break
            height = max(least, height * TILE_SHARE)
        windows.append(window)
        waiting &= ~(inside & (height <= (LEAST_RATIO * sizes).clamp(min=WINDOW_SIDE)))
    return torch.stack(windows) if windows else whole(size)


def _centred(box: Tensor, height: float, limits: Tensor) -> Tensor:
    sides = torch.tensor([height * ASPECT, height]).minimum(limits)
    corner = ((box[:2] + box[2:] - sides) / 2).clamp(min=0).minimum(limits - sides)
    return torch.cat([corner, corner + sides]).round()


def misfit(people: Tensor, windows: Tensor) -> Tensor:
    """How badly each window frames each person, for (..., 4) boxes that broadcast."""
    cut_off = 1 - covered_share(people, windows)
    out_of_reach = 1 - covered_share(grown(people, REACH), windows)
    zoom = (_sizes(windows) / (ASPECT * MAIN_RATIO * _sizes(people))).log().abs()
    return 20 * cut_off + 4 * out_of_reach + zoom
