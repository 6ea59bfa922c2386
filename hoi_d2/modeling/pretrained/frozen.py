"""Pretrained parts that a model names but does not contain."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.files import file_digest
from hoi_d2.modeling.pretrained.hub import fetch, fetch_json, weights_digest
from hoi_d2.streams import group_by

Loaded = TypeVar("Loaded")


def once(load: Callable[..., Loaded]) -> Callable[..., Loaded]:
    """`functools.cache`, except that a second thread waits for the first and loads no copy."""
    lock, cached = threading.Lock(), cache(load)

    def locked(*arguments: object) -> Loaded:
        with lock:
            return cached(*arguments)

    return locked


def resize(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch a (3, H, W) image to (height, width), with antialiasing."""
    # Only the CPU has this kernel for bytes.
    image = image if image.device.type == "cpu" else image.float()
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


class Runner(Protocol):
    """A faster way to run a `FrozenNetwork`."""

    precision: str

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]: ...


class FrozenNetwork:
    """
    A pretrained network from RGB images (B, 3, H, W) in 0..255 to a tuple of tensors.

    It is no `nn.Module`, so that it stays out of checkpoints and optimisers, and it loads on first
    use, which never comes when a cache or a `runner` answers for it.

    Args:
        source: a hub repository or a folder.
        build: makes the module from `source`.
        size: the (height, width) that images are stretched to. None leaves them as they are.
    """

    def __init__(
        self, source: str, build: Callable[[str], nn.Module], size: tuple[int, int] | None
    ) -> None:
        self.source, self.build, self.size = source, build, size
        self.runner: Runner | None = None
        self.module = once(self.load)

    def load(self) -> nn.Module:
        """A new copy of the module."""
        return self.build(self.source).eval().requires_grad_(False)

    @cached_property
    def digest(self) -> str:
        """Changes with anything that defines the function: weights, settings and input size."""
        parts = [weights_digest(self.source), self.build.__name__, self.size]
        parts.append(file_digest(fetch(self.source, "config.json")))
        if "architecture" not in fetch_json(self.source, "config.json"):
            # timm keeps its preprocessing in config.json, and transformers beside it.
            parts.append(file_digest(fetch(self.source, "preprocessor_config.json")))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def identity(self) -> str:
        return f"{self.digest} {self.runner.precision if self.runner else 'float32'}"

    def prepare(self, image: Tensor) -> Tensor:
        return image if self.size is None else resize(image, self.size)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        """The outputs for each (3, H, W) RGB image, in float32."""
        images = [self.prepare(image) for image in images]
        results: list[tuple[Tensor, ...]] = [()] * len(images)
        run = self.runner or self.module().to(images[0].device)
        # Only equal sizes share a batch, because padding would change the results.
        for group in group_by(images, lambda image: image.shape):
            # Not under the trainer's autocast: `precision` must describe what is cached.
            with torch.autocast(images[0].device.type, enabled=False):
                outputs = run(torch.stack([images[position] for position in group]))
            for row, position in enumerate(group):
                results[position] = tuple(output[row].float() for output in outputs)
        return results
