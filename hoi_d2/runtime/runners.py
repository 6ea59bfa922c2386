"""Choosing how each frozen network runs on the device at hand."""

import torch
from torch import Tensor, nn

from hoi_d2.environment import limit_kernel_cache
from hoi_d2.modeling.feature_sources import FeatureSource
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork, Once, Runner
from hoi_d2.modeling.stage import Stage
from hoi_d2.runtime.convolutions import use_winograd
from hoi_d2.runtime.quantize import MIN_LINEAR_WEIGHTS

LARGE_BACKBONE = 5_000_000


class BFloat16Runner:
    """The module itself, channels-last and under autocast."""

    precision = "bfloat16"

    def __init__(self, network: FrozenNetwork, device: torch.device) -> None:
        self.network, self.device = network, device
        self._module = Once(self._load)

    def _load(self) -> nn.Module:
        module = self.network.load().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # bfloat16 would move boxes by pixels, so the small output layers stay in float32.
        for layer in module.modules():
            if isinstance(layer, nn.Linear) and layer.weight.numel() < MIN_LINEAR_WEIGHTS:
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
                layer.forward = torch.autocast(self.device.type, enabled=False)(layer.forward)  # type: ignore[method-assign]
        return module

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        module = self._module()
        with torch.autocast(self.device.type, torch.bfloat16):
            return module(images.contiguous(memory_format=torch.channels_last))


def accelerate(model: nn.Module, device: torch.device, exact: bool = False) -> None:
    """Give each network of a model its fastest form, unless `exact` asks for plain PyTorch."""
    # With AVX-512, PyTorch's own convolutions are twice as wide, and NNPACK's are not.
    if not exact and device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2":
        use_winograd(model)
    stages = [stage for stage in model.modules() if isinstance(stage, Stage) and not exact]
    runners = []
    for stage in stages:
        if (network := stage.network) and not network.runner:
            # bfloat16 would move a detector's boxes by pixels.
            network.runner = _fastest(network, device, bfloat16=isinstance(stage, FeatureSource))
        runners += [network.runner] if network and network.runner else []
    for runner in runners:
        if hasattr(runner, "companions"):
            runner.companions = [other for other in runners if other is not runner]
    # OpenVINO reads the same limit, and would only be slowed by it.
    if not runners:
        limit_kernel_cache()


def suits_bfloat16(backbone: nn.Module | None, device: torch.device) -> bool:
    """Whether a Detectron2 backbone is large enough to gain, on a device that has the type."""
    size = sum(weight.numel() for weight in backbone.parameters()) if backbone else 0
    return size >= LARGE_BACKBONE and _has_bfloat16(device)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _fastest(network: FrozenNetwork, device: torch.device, bfloat16: bool) -> Runner | None:
    if device.type == "cuda" and _has_bfloat16(device):
        return BFloat16Runner(network, device)
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        from hoi_d2.runtime.openvino_runner import OpenVINORunner

        return OpenVINORunner(network, bfloat16=bfloat16).if_proven()
    return None
