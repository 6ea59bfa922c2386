"""Stored outputs of frozen stages, one memory-mapped file for each photo and stage."""

import hashlib
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from hoi_d2.files import PathLike, atomic_path


class FrozenCache:
    """
    An entry's name is a digest of all that went into it, so it can be absent but never stale.
    Entries appear whole or not at all.

    Args:
        identity: of the stage's weights and settings, and of the preprocessing.
    """

    def __init__(self, root: PathLike, identity: str) -> None:
        self.folder = Path(root) / hashlib.sha256(identity.encode()).hexdigest()[:24]

    def _path(self, photo_key: str) -> Path:
        return self.folder / photo_key[:2] / f"{photo_key}.safetensors"

    def __contains__(self, photo_key: str) -> bool:
        return self._path(photo_key).exists()

    def __getitem__(self, photo_key: str) -> dict[str, Tensor]:
        return load_file(self._path(photo_key))

    def store(self, photo_key: str, output: dict[str, Tensor]) -> int:
        """Returns the entry's size in bytes."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in output.items()}
        if "map" in tensors:
            limit = torch.finfo(torch.float16).max
            tensors["map"] = tensors["map"].clamp(-limit, limit).half()
        with atomic_path(self._path(photo_key)) as path:
            return path.write_bytes(save(tensors))
