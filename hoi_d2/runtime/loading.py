"""
Loading converted networks, which takes as long as importing PyTorch. A command notes which ones it
used, and next time loads them during that import. This module therefore needs no torch.
"""

import json
import os
import platform
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
from safetensors import safe_open

from hoi_d2.files import cache_dir, text_digest, write_atomically

# A compiled network reads its weights from its cache file, which must therefore stay mapped.
_mapped_files: list[np.ndarray] = []
# These name a network by the JSON text of its file and settings.
_early: dict[str, Future[Any]] = {}
_used: dict[str, None] = {}


def load_network(path: os.PathLike[str], settings: dict[str, Any]) -> Any:
    """OpenVINO's compiled model, from a cache file that has its bytes as "blob"."""
    _used[name := json.dumps([os.fspath(path), settings])] = None
    early = _early.pop(name, None)
    return early.result() if early and not early.exception() else _load(name)


def _load(name: str) -> Any:
    from hoi_d2.runtime.intel import openvino

    path, settings = json.loads(name)
    (size,) = safe_open(path, "np").get_slice("blob").get_shape()
    _mapped_files.append(blob := np.memmap(path, np.uint8, "c")[-size:])
    return openvino.Core().import_model(openvino.Tensor(blob, shared_memory=True), "CPU", settings)


@contextmanager
def loading_early(*purpose: object) -> Iterator[None]:
    """Start on the networks that the last such block used. A wrong guess costs only time."""
    key = repr((purpose, platform.node(), os.process_cpu_count(), version("openvino")))
    note = cache_dir() / "networks" / f"used-{text_digest(key)}.txt"
    names, pool = [], ThreadPoolExecutor(1, "early")
    with suppress(OSError, UnicodeDecodeError):
        names = note.read_text().splitlines()
    if names:
        import_module("hoi_d2.runtime.intel")  # Two threads should not import native code at once.
    _used.clear()
    _early.update({name: pool.submit(_load, name) for name in names})
    try:
        yield
    finally:
        pool.shutdown(cancel_futures=True)
        _early.clear()
    if list(_used) != names:
        with suppress(OSError):
            write_atomically(note, "\n".join(_used))
