"""Pretrained parts that a model names but does not contain."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import Protocol

import torch
from torch import Tensor, nn

from hoi_d2.data.preprocessing import resize
from hoi_d2.files import file_digest
from hoi_d2.modeling.pretrained.hub import fetch, fetch_json, weights_digest
from hoi_d2.streams import group_by


class Once[Loaded]:
    """
    `functools.cache`, except that a second thread waits for the first and loads no copy. A pickle
    or a deep copy leaves out what was loaded.
    """

    def __init__(self, load: Callable[..., Loaded]) -> None:
        self._load, self._lock, self._cached = load, threading.Lock(), cache(load)

    def __call__(self, *arguments: Hashable) -> Loaded:
        with self._lock:
            return self._cached(*arguments)

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Once, (self._load,)


class Runner(Protocol):
    """A faster way to run a `FrozenNetwork`."""

    precision: str

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]: ...


class FrozenNetwork:
    """
    A pretrained network from RGB images (B, 3, H, W) in 0..255 to a tuple of tensors.

    It is not an `nn.Module`, so it stays out of checkpoints and optimisers. The PyTorch module
    loads on first use, and not at all if a cache or a `runner` supplies the outputs.

    Args:
        repo: a hub repository or a folder.
        build: makes the module from `repo`.
        size: the (height, width) that images are stretched to. None leaves them as they are.
    """

    def __init__(
        self, repo: str, build: Callable[[str], nn.Module], size: tuple[int, int] | None
    ) -> None:
        self.repo, self.build, self.size = repo, build, size
        self.runner: Runner | None = None
        self.module = Once(self.load)

    def load(self) -> nn.Module:
        """A new copy of the module."""
        # Building draws random numbers, and a run must not depend on whether it had to load.
        with torch.random.fork_rng(devices=[]):
            return self.build(self.repo).eval().requires_grad_(False)

    @cached_property
    def digest(self) -> str:
        """Changes with anything that defines the function: weights, settings and input size."""
        parts = [weights_digest(self.repo), self.build.__name__, self.size]
        parts.append(file_digest(fetch(self.repo, "config.json")))
        if "architecture" not in fetch_json(self.repo, "config.json"):
            # timm keeps its preprocessing in config.json, and transformers beside it.
            parts.append(file_digest(fetch(self.repo, "preprocessor_config.json")))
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
        # Only equal sizes share a batch, because padding would change the results.
        for group in group_by(images, lambda image: image.shape):
            run = self.runner or self.module().to(images[0].device)
            # The trainer's autocast would change the precision, which is part of the cache key.
            with torch.autocast(images[0].device.type, enabled=False):
                outputs = run(torch.stack([images[position] for position in group]))
            for row, position in enumerate(group):
                results[position] = tuple(output[row].float() for output in outputs)
        return results
