"""Choosing how each frozen network runs on the device at hand."""

import os

import torch
from torch import Tensor, nn

from hoi_d2.modeling.feature_sources import FeatureSource
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork, once
from hoi_d2.modeling.stage import Stage
from hoi_d2.runtime.quantize import MIN_LINEAR_WEIGHTS


class BFloat16Runner:
    """The module itself, channels-last and under autocast."""

    precision = "bfloat16"

    def __init__(self, network: FrozenNetwork, device: torch.device) -> None:
        self.network, self.device = network, device
        self._module = once(self._load)

    def _load(self) -> nn.Module:
        module = self.network.load().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Eight bits of mantissa would move boxes by pixels, so the small output layers keep all.
        for layer in module.modules():
            if isinstance(layer, nn.Linear) and layer.weight.numel() < MIN_LINEAR_WEIGHTS:
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
                layer.forward = torch.autocast(self.device.type, enabled=False)(layer.forward)  # type: ignore[method-assign]
        return module

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        module = self._module()
        with torch.autocast(self.device.type, torch.bfloat16):
            return module(images.contiguous(memory_format=torch.channels_last))


def accelerate(model: nn.Module, device: torch.device) -> None:
    """Give each frozen network of a model its fastest stand-in. None loads before it is needed."""
    for stage in model.modules():
        if not isinstance(stage, Stage) or (network := stage.network) is None:
            continue
        if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            network.runner = BFloat16Runner(network, device)
        elif device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
            from hoi_d2.runtime.openvino_runner import OpenVINORunner

            # bfloat16 would move a detector's boxes by pixels.
            network.runner = OpenVINORunner(network, bfloat16=isinstance(stage, FeatureSource))


def limit_kernel_cache(model: nn.Module) -> None:
    """
    PyTorch keeps 1,024 kernels for past shapes of photo, which fragments gigabytes of heap. It
    reads this limit at its first convolution. So does OpenVINO, which would only be slowed by it.
    """
    networks = [stage.network for stage in model.modules() if isinstance(stage, Stage)]
    if not any(network and network.runner for network in networks):
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
