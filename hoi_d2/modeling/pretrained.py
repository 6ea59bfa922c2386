"""Pretrained parts that a model names but does not contain."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.errors import HOIError
from hoi_d2.files import file_digest

WEIGHTS_FILE = "model.safetensors"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fetch(source: str, file_name: str) -> Path:
    """A file of a local folder or a hub repository. A downloaded file needs no network again."""
    if Path(source).is_dir():
        if not (path := Path(source, file_name)).is_file():
            raise HOIError(f"The folder {source} has no {file_name}.")
        return path
    try:
        cached = try_to_load_from_cache(source, file_name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, file_name))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise HOIError(
            f"{source!r} is not a folder, and its {file_name} could not be downloaded from the "
            f"Hugging Face hub ({reason}). Check the name. The first use needs a network "
            "connection; later runs work offline."
        ) from error


def fetch_json(source: str, file_name: str) -> dict[str, Any]:
    return json.loads(fetch(source, file_name).read_bytes())


def fetch_folder(source: str, *file_names: str) -> str:
    """A local folder with the weights, their config and `file_names`, for `from_pretrained`."""
    for file_name in ("config.json", *file_names):
        fetch(source, file_name)
    return str(fetch(source, WEIGHTS_FILE).parent)


def weights_digest(source: str) -> str:
    """The SHA-256 of a source's weights."""
    path = fetch(source, WEIGHTS_FILE).resolve()
    # The hub's cache names each file by this very digest, which saves reading gigabytes.
    return path.name if path.parent.name == "blobs" else file_digest(path)


def load_transformers(class_name: str, source: str) -> nn.Module:
    """Load a transformers model in float32, and refuse one that would have random layers."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, class_name).from_pretrained(
        fetch_folder(source), dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(report["missing_keys"]):
        raise HOIError(f"{source} is no {class_name}: it lacks weights such as {missing[0]}.")
    return model.eval().requires_grad_(False)


def resize(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Stretch a (3, H, W) image to (height, width), with antialiasing."""
    # Only the CPU has this kernel for bytes.
    image = image if image.device.type == "cpu" else image.float()
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def group_by(items: Sequence[Any], key: Callable[[Any], Hashable]) -> list[list[int]]:
    """The positions of the items, gathered by key."""
    groups = defaultdict(list)
    for position, item in enumerate(items):
        groups[key(item)].append(position)
    return list(groups.values())


class Normalize(nn.Module):
    """From (B, 3, H, W) in 0..255 to what a network was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    @classmethod
    def for_transformers(cls, source: str) -> "Normalize":
        settings = fetch_json(source, "preprocessor_config.json")
        if not settings.get("do_normalize", True):
            return cls((0.0,) * 3, (1.0,) * 3)
        mean, std = settings.get("image_mean"), settings.get("image_std")
        return cls(mean or IMAGENET_MEAN, std or IMAGENET_STD)

    def forward(self, images: Tensor) -> Tensor:
        return (images.float() - self.mean) / self.std


class StandIn(Protocol):
    """A faster way to run a `FrozenNetwork`."""

    precision: str

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]: ...


class FrozenNetwork:
    """
    A pretrained network from RGB images (B, 3, H, W) in 0..255 to a tuple of tensors.

    It is no `nn.Module`, so that it stays out of checkpoints and optimisers, and it loads on first
    use, which never comes when a cache or a `stand_in` answers for it.

    Args:
        source: a hub repository or a folder.
        build: makes the module from `source`.
        size: the (height, width) that images are stretched to. None leaves them as they are.
    """

    def __init__(
        self, source: str, build: Callable[[str], nn.Module], size: tuple[int, int] | None
    ) -> None:
        self.source, self.build, self.size = source, build, size
        self.stand_in: StandIn | None = None
        self._module: nn.Module | None = None
        self._loading = threading.Lock()

    def load(self) -> nn.Module:
        """A new copy of the module."""
        return self.build(self.source).eval().requires_grad_(False)

    @property
    def module(self) -> nn.Module:
        with self._loading:
            if self._module is None:
                self._module = self.load()
            return self._module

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
        return f"{self.digest} {self.stand_in.precision if self.stand_in else 'float32'}"

    def prepare(self, image: Tensor) -> Tensor:
        return image if self.size is None else resize(image, self.size)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        """The outputs for each (3, H, W) RGB image, in float32."""
        images = [self.prepare(image) for image in images]
        results: list[tuple[Tensor, ...]] = [()] * len(images)
        run = self.stand_in or self.module.to(images[0].device)
        # Only equal sizes share a batch, because padding would change the results.
        for group in group_by(images, lambda image: image.shape):
            # Not under the trainer's autocast: `precision` must describe what is cached.
            with torch.autocast(images[0].device.type, enabled=False):
                outputs = run(torch.stack([images[position] for position in group]))
            for row, position in enumerate(group):
                results[position] = tuple(output[row].float() for output in outputs)
        return results
