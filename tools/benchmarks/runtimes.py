"""The two frozen networks on each CPU runtime. It needs a C++ compiler, for torch.compile."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from benchmarks.measuring import Row, photos_of, row, seconds
from hoi_d2.data.images import read_photo
from hoi_d2.data.preprocessing import resize
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.runtime.openvino_runner import OpenVINORunner

# One size for all photos, which favours the runtimes that compile for a fixed shape.
SIZE = 480, 640
PHOTOS = 9
Runner = Callable[[Tensor], object]


def run(data: Path) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    predictor = HOIPredictor.from_pretrained("hico", device="cpu", exact=True, fast=True)
    photos = [resize(predictor.preprocessing(read_photo(p)), SIZE) for p in photos_of(data, PHOTOS)]
    for title, stage in zip(("DETR-R50", "SigLIP 2"), predictor.model.stages.values(), strict=True):
        assert stage.network is not None
        images = [stage.network.prepare(photo)[None] for photo in photos]
        for way, runner in _runners(stage.network, images):
            yield row(f"{title}, {way}", 1000 * _median_seconds(runner, images), "ms/photo")


@torch.no_grad()
def _median_seconds(runner: Runner, images: list[Tensor]) -> float:
    runner(images[0])
    turns = iter(images * 3)
    return seconds(lambda: runner(next(turns)), 3 * len(images))


def _runners(network: FrozenNetwork, images: list[Tensor]) -> Iterator[tuple[str, Runner]]:
    yield "PyTorch float32", network.load()
    compiled = torch.compile(network.load(), dynamic=False)
    with torch._inductor.config.patch(freezing=True):
        yield "torch.compile float32", compiled
    yield from _onnx_runtime(network, images)
    yield "OpenVINO float32", OpenVINORunner(network, int8=False)
    yield "OpenVINO int8", OpenVINORunner(network)


def _onnx_runtime(network: FrozenNetwork, images: list[Tensor]) -> Iterator[tuple[str, Runner]]:
    """Its int8 comes from its own quantiser, and only the time of that is measured."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession, quantization

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{"image": image.numpy()} for image in images[:2]])

        def get_next(self) -> dict[str, Any] | None:
            return next(self.feeds, None)

    def runner(path: Path) -> Runner:
        session = InferenceSession(path)
        return lambda image: session.run(None, {"image": image.numpy()})

    with TemporaryDirectory() as folder:
        traced, plain, int8 = (Path(folder, f"{name}.onnx") for name in ("a", "b", "c"))
        torch.onnx.export(network.load(), (images[0],), traced, input_names=["image"], dynamo=False)
        quantization.quant_pre_process(traced, plain, skip_symbolic_shape=True)
        yield "ONNX Runtime float32", runner(plain)
        quantization.quantize_static(
            *(plain, int8, Calibration()),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
        yield "ONNX Runtime int8", runner(int8)
