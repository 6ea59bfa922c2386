"""Checking a converted network against PyTorch, on a real photo at a size it was not made for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hoi_d2.data.images import read_photo
from hoi_d2.data.preprocessing import resize


def sample_path() -> str:
    """A portrait."""
    from matplotlib.cbook import get_sample_data

    return get_sample_data("grace_hopper.jpg", asfileobj=False)


def sample_photo(size: tuple[int, int]) -> Tensor:
    """The portrait as (3, height, width) uint8 RGB."""
    return resize(torch.from_numpy(read_photo(sample_path())).permute(2, 0, 1), size)


def check_outputs(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    """Raise a ValueError unless each output is within a relative error of `tolerance`."""
    for ours, right in zip(found, expected, strict=True):
        if ours.shape != right.shape or not (ours - right).norm() <= tolerance * right.norm():
            raise ValueError("its conversion gives other results on a photo of another size")
