"""A frozen network on OpenVINO: converted once, then loaded from the cache."""

import hashlib
import logging
import threading
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor

from hoi_d2.files import atomic_path, cache_dir, file_digest
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork, once
from hoi_d2.modeling.pretrained.hub import weights_digest
from hoi_d2.runtime import quantize
from hoi_d2.runtime.intel import openvino
from hoi_d2.runtime.versions import library_versions
from hoi_d2.runtime.workers import workers_running

logger = logging.getLogger(__name__)

EXAMPLE_SIZE = 256, 320


def ranges_path(source: str) -> Path:
    """Where the package keeps the activation ranges for these weights, if it has any."""
    return Path(__file__).parent / "ranges" / f"{weights_digest(source)[:16]}.safetensors"


def _processor() -> list[Any]:
    """Its name, and the list of precisions that it has instructions for."""
    names = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"
    return [openvino.Core().get_property("CPU", name) for name in names]


@cache
def _mapped(path: Path) -> Any:
    """Never unmapped: a compiled network reads its weights from here for as long as it lives."""
    return openvino.Tensor(np.memmap(path, mode="c"), shared_memory=True)


class OpenVINORunner:
    """
    Runs at the first precision that is allowed and possible, and otherwise in float32.

    Args:
        int8: possible if the package has ranges for the network's weights.
        bfloat16: possible if the processor has instructions for it.
    """

    def __init__(self, network: FrozenNetwork, int8: bool = True, bfloat16: bool = False) -> None:
        self.network = network
        ranges = ranges_path(network.source)
        self.ranges = ranges if int8 and ranges.exists() else None
        bfloat16 = bfloat16 and not self.ranges and "BF16" in _processor()[1]
        self._float_type = "bf16" if bfloat16 else "f32"
        self.precision = "bfloat16 openvino" if bfloat16 else "float32 openvino"
        if self.ranges:
            self.precision = f"int8 {file_digest(self.ranges)[:16]} {quantize.RECIPE_VERSION}"
        self._compiled = once(self._compile)
        self._per_thread = threading.local()

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        if not hasattr(self._per_thread, "request"):
            compiled = self._compiled(workers_running(), torch.get_num_threads())
            self._per_thread.request = compiled.create_infer_request()
        # One image at a time keeps memory flat.
        pixels = images if images.dtype == torch.uint8 else images.round().clamp(0, 255).byte()
        results = [self._per_thread.request.infer([image[None].numpy()]) for image in pixels]
        columns = zip(*(result.to_tuple() for result in results), strict=True)
        return tuple(torch.cat([torch.from_numpy(part) for part in column]) for column in columns)

    def _compile(self, workers: int, threads_each: int) -> Any:
        core = openvino.Core()
        settings = {
            "NUM_STREAMS": workers,
            "INFERENCE_NUM_THREADS": workers * threads_each,
            "INFERENCE_PRECISION_HINT": self._float_type,
            "ENABLE_CPU_PINNING": False,
            # Each new shape of photo adds 4 MB of kernels, and the default would keep thousands.
            "CPU_RUNTIME_CACHE_CAPACITY": "48",
        }
        parts = self.network.digest, self.precision, library_versions(), _processor()
        path = cache_dir() / "networks" / hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    compiled = core.compile_model(self._convert(), "CPU", settings)
                    with atomic_path(path) as temporary:
                        temporary.write_bytes(compiled.export_model().getbuffer())
        return core.import_model(_mapped(path), "CPU", settings)

    def _convert(self) -> Any:
        logger.warning("Converting %s for this processor. This happens once.", self.network.source)
        module = self.network.load()
        if self.ranges:
            quantize.quantize(module, load_file(self.ranges))
        size = self.network.size
        with warnings.catch_warnings(action="ignore"):
            return openvino.convert_model(
                module,
                example_input=torch.zeros(1, 3, *(size or EXAMPLE_SIZE), dtype=torch.uint8),
                input=[([1, 3, *(size or (-1, -1))], openvino.Type.u8)],
            )
