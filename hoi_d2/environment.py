"""Every environment variable and warning filter that we set, and the checks for libraries."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

PLUGINS = "HOI_D2_PLUGINS"

# Detectron2 causes these warnings, and a user can do nothing about them.
_DETECTRON2_WARNINGS = (
    r"`torch\.jit\.\w+` is (deprecated|not supported)",
    "torch.meshgrid: in an upcoming release",
    "TypedStorage is deprecated",
)


class MissingLibraryError(ImportError):
    """A library is absent or unusable. The message says how to install it."""


def prepare_process() -> None:
    """Importing hoi_d2 calls this, because the settings must come before PyTorch's import."""
    # PyTorch's idle OpenMP threads would otherwise spin for 200 ms on cores that OpenVINO needs.
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    for message in _DETECTRON2_WARNINGS:
        warnings.filterwarnings("ignore", message)


def require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise MissingLibraryError(
            "hoi_d2 needs Detectron2, which has no official PyPI release. Install it with "
            "`conda install -c conda-forge detectron2`, or build it as described at "
            "https://detectron2.readthedocs.io/tutorials/install.html",
            name="detectron2",
        )
    import torch

    if not hasattr(torch.jit, "script"):
        raise MissingLibraryError(
            f"Detectron2 cannot run on PyTorch {torch.__version__}, which has no torch.jit.script. "
            'Run `pip install "torch<2.16"`, and build Detectron2 again.',
            name="torch",
        )
    if not {"torchvision", "torch._dynamo"} & sys.modules.keys() and find_spec("torchvision"):
        _import_torchvision()


def _import_torchvision() -> None:
    """It would import PyTorch's compiler, a sixth of our start-up, for one seldom used check."""
    name = "torch._dynamo.utils"
    deferred: Any = SimpleNamespace(
        __spec__=None,
        is_compile_supported=lambda device: import_module(name).is_compile_supported(device),
    )
    sys.modules[name] = deferred
    try:
        import_module("torchvision")
    finally:
        del sys.modules[name]


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingLibraryError(
            f'{missing[0]} is not installed. In the checkout, run: pip install ".[{extra}]"'
        )


def use_huge_pages() -> None:
    """
    VGG16 spends a fifth of its time on the page faults of its large maps. PyTorch reads this at its
    import. It changes every allocation, so only our own commands set it.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def limit_kernel_cache() -> None:
    """
    PyTorch keeps 1,024 kernels for past shapes of photo, which fragments gigabytes of heap. It
    reads this limit at its first convolution.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def add_plugins(*modules: str) -> None:
    """The variable carries them to the processes that this one starts."""
    os.environ[PLUGINS] = os.pathsep.join([*plugins(), *modules])


def plugins() -> list[str]:
    return [name for name in os.environ.get(PLUGINS, "").split(os.pathsep) if name]


@contextmanager
def variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for the length of a block."""
    before = {name: os.environ[name]} if name in os.environ else {}
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update(before)
