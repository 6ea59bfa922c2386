"""A frozen network on OpenVINO: converted and checked once, then loaded from the cache."""

import io
import logging
import threading
import warnings
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor
from torch.export import Dim

from hoi_d2.data.cache import TensorCache, library_versions
from hoi_d2.files import file_digest
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork, Once
from hoi_d2.modeling.pretrained.hub import weights_digest
from hoi_d2.runtime import quantize
from hoi_d2.runtime.intel import openvino
from hoi_d2.runtime.loading import load_network
from hoi_d2.runtime.proof import check_outputs, sample_photo
from hoi_d2.runtime.workers import workers_running

logger = logging.getLogger(__name__)

EXAMPLE_SIZE, PROOF_SIZE = (256, 320), (430, 367)
# The relative errors that each precision can cause. A wrong conversion errs by far more.
TOLERANCES = {"float32": 0.01, "bfloat16": 0.1, "int8": 0.3}


def ranges_path(repo: str) -> Path:
    """Where the package keeps the activation ranges for these weights, if it has any."""
    return Path(__file__).parent / "ranges" / f"{weights_digest(repo)[:16]}.safetensors"


@cache
def _processor() -> list[Any]:
    """Its name, and the list of precisions that it has instructions for."""
    names = "FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"
    return [openvino.Core().get_property("CPU", name) for name in names]


class OpenVINORunner:
    """
    Runs at the first precision that is allowed and possible, and otherwise in float32.

    Args:
        int8: possible if the package has ranges for the network's weights.
        bfloat16: possible if the processor has instructions for it.

    Attributes:
        companions: the runners of the same model. Each takes most of a second to load, so they
            all start loading when one of them is first called.
    """

    def __init__(self, network: FrozenNetwork, int8: bool = True, bfloat16: bool = False) -> None:
        self.network = network
        ranges = ranges_path(network.repo)
        self.ranges = ranges if int8 and ranges.exists() else None
        bfloat16 = bfloat16 and not self.ranges and "BF16" in _processor()[1]
        self._float_type = "bf16" if bfloat16 else "f32"
        self.precision = "bfloat16 openvino" if bfloat16 else "float32 openvino"
        if self.ranges:
            self.precision = f"int8 {file_digest(self.ranges)[:16]} {quantize.RECIPE_VERSION}"
        self.companions: list[OpenVINORunner] = []
        self._compiled = Once(self._compile)
        self._per_thread = Once(threading.local)

    def if_proven(self) -> Self | None:
        """
        Convert the network unless the cache has it. None if the conversion does not match PyTorch.
        Call this before other threads run any module: exporting patches `nn.Module` for a while.
        """
        return self if self._file()[1] else None

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        if not hasattr(own := self._per_thread(), "request"):
            threads = workers_running(), torch.get_num_threads()
            for other in self.companions:
                threading.Thread(target=other._compiled, args=threads).start()
            own.request = self._compiled(*threads).create_infer_request()
        return _infer(own.request, images)

    def _settings(self, workers: int, threads_each: int) -> dict[str, Any]:
        return {
            "NUM_STREAMS": workers,
            "INFERENCE_NUM_THREADS": workers * threads_each,
            "INFERENCE_PRECISION_HINT": self._float_type,
            "ENABLE_CPU_PINNING": False,
            # Each new shape of photo adds 4 MB of kernels, and the default would keep thousands.
            "CPU_RUNTIME_CACHE_CAPACITY": "48",
        }

    def _compile(self, workers: int, threads_each: int) -> Any:
        return load_network(self._file()[0], self._settings(workers, threads_each))

    def _file(self) -> tuple[Path, int]:
        """The compiled network's file, and its bytes there: none if it failed its check."""
        stored = TensorCache("networks", library_versions(), _processor())
        key = f"{self.network.digest} {self.precision}"
        if (entry := stored.get(key)) is None:
            with FileLock(stored.folder / "converting.lock"):
                if stored.get(key) is None:
                    stored.store(key, {"blob": torch.from_numpy(self._checked_conversion())})
            return self._file()
        return stored.path(key), len(entry["blob"])

    @torch.inference_mode(False)
    def _checked_conversion(self) -> np.ndarray:
        network = self.network
        logger.warning("Converting %s for this processor. This happens once.", network.repo)
        module = network.load()
        photo = network.prepare(sample_photo(PROOF_SIZE))[None]
        expected = module(photo)
        if self.ranges:
            quantize.quantize(module, load_file(self.ranges))
        try:
            settings = self._settings(1, torch.get_num_threads())
            compiled = openvino.Core().compile_model(
                _convert(module, network.size), "CPU", settings
            )
            found = _infer(compiled.create_infer_request(), photo)
            check_outputs(found, expected, TOLERANCES[self.precision.split()[0]])
        # An exporter can fail in any way on a network that it does not support.
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            logger.warning("%s stays on PyTorch, which is slower: %s", network.repo, reason)
            return np.zeros(0, np.uint8)
        return np.frombuffer(compiled.export_model().getbuffer(), np.uint8)


def _convert(module: torch.nn.Module, size: tuple[int, int] | None) -> Any:
    example = torch.zeros(1, 3, *(size or EXAMPLE_SIZE), dtype=torch.uint8)
    free_sides = None if size else ({2: Dim.AUTO, 3: Dim.AUTO},)
    # A failed export prints its whole graph.
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        program = torch.export.export(module, (example,), dynamic_shapes=free_sides)
        level, handlers = logging.root.level, logging.root.handlers[:]
        try:
            # OpenVINO fuses the layers of a transformer only in the form that this step gives.
            return openvino.convert_model(program.run_decompositions({}))
        finally:
            # After a failure, OpenVINO leaves the root logger set to hide every warning.
            logging.root.setLevel(level)
            logging.root.handlers = handlers


def _infer(request: Any, images: Tensor) -> tuple[Tensor, ...]:
    pixels = images if images.dtype == torch.uint8 else images.round().clamp(0, 255).byte()
    # One image at a time keeps memory flat.
    results = [request.infer([image[None].numpy()]).to_tuple() for image in pixels]
    return tuple(torch.from_numpy(np.concatenate(parts)) for parts in zip(*results, strict=True))
