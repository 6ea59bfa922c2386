"""The cache of features, phrase embeddings and converted networks."""

from importlib.metadata import version
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from hoi_d2 import __version__
from hoi_d2.files import cache_dir, text_digest, write_atomically


class TensorCache:
    """
    One memory-mapped file for each key. A damaged file counts as absent, so it is made again.

    Args:
        kind: the subfolder of the cache folder.
        identity: all that the entries depend on besides their keys, so that none can be stale.
    """

    def __init__(self, kind: str, *identity: object) -> None:
        self.folder = cache_dir() / kind / text_digest(repr(identity))

    def path(self, key: str) -> Path:
        digest = text_digest(key)
        return self.folder / digest[:2] / f"{digest}.safetensors"

    def get(self, key: str) -> dict[str, Tensor] | None:
        try:
            return load_file(self.path(key))
        except (OSError, SafetensorError):
            return None

    def store(self, key: str, tensors: dict[str, Tensor]) -> int:
        """Returns the entry's size in bytes."""
        content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        write_atomically(self.path(key), content)
        return len(content)


def library_versions() -> list[str]:
    """An upgrade of any of these can change what a frozen network gives."""
    return [__version__, *map(version, ("openvino", "torch", "transformers", "timm"))]
