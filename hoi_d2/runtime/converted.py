"""A frozen network on OpenVINO: converted once, then loaded from the cache."""

import hashlib
import logging
import os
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
from hoi_d2.modeling.frozen import FrozenNetwork
from hoi_d2.modeling.hub import weights_digest
from hoi_d2.runtime import quantize
from hoi_d2.runtime.intel import openvino
from hoi_d2.runtime.versions import library_versions

logger = logging.getLogger(__name__)

EXAMPLE_SIZE = 256, 320
PROCESSOR_PROPERTIES = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"


def ranges_path(source: str) -> Path:
    """Where the package keeps the activation ranges for these weights, if it has any."""
    return Path(__file__).parent / "ranges" / f"{weights_digest(source)[:16]}.safetensors"


@cache
def _mapped(path: Path) -> Any:
    """Never unmapped: a compiled network reads its weights from here for as long as it lives."""
    return openvino.Tensor(np.memmap(path, mode="c"), shared_memory=True)


class OpenVINOStandIn:
    """In int8 if the package has ranges for the network's weights, and otherwise in float32."""

    def __init__(self, network: FrozenNetwork, int8: bool = True) -> None:
        self.network = network
        ranges = ranges_path(network.source)
        self.ranges = ranges if int8 and ranges.exists() else None
        self.precision = "float32 openvino"
        if self.ranges:
            self.precision = f"int8 {file_digest(self.ranges)[:16]} {quantize.RECIPE_VERSION}"
        self._compiled: Any = None
        self._compiling = threading.Lock()
        self._per_thread = threading.local()

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        if not hasattr(self._per_thread, "request"):
            with self._compiling:
                self._compiled = self._compiled or self._compile()
            self._per_thread.request = self._compiled.create_infer_request()
        # A CPU gains nothing from batches, and one image at a time keeps memory flat.
        pixels = images if images.dtype == torch.uint8 else images.round().clamp(0, 255).byte()
        results = [self._per_thread.request.infer([image[None].numpy()]) for image in pixels]
        columns = zip(*(result.to_tuple() for result in results), strict=True)
        return tuple(torch.cat([torch.from_numpy(part) for part in column]) for column in columns)

    def _compile(self) -> Any:
        core = openvino.Core()
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": int(os.environ.get("OMP_NUM_THREADS") or 0),
            # Left to itself, OpenVINO would round a detector's boxes to bfloat16 where it can.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
        }
        processor = [core.get_property("CPU", name) for name in PROCESSOR_PROPERTIES]
        parts = self.network.digest, self.precision, library_versions(), processor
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
