"""
Static int8 quantisation from recorded activation ranges.

Layers are marked with quantise and dequantise operators, which OpenVINO turns into integer
kernels. Ranges are filed under a digest of each layer's weights, so they can never be applied to
another layer, however a library renames its modules.
"""

import hashlib
from collections.abc import Iterable

import torch
import torch.ao.quantization.fx._decomposed  # It registers the operators in `_OPS`.
from torch import Tensor, nn
from torch.nn import functional as F

Layer = nn.Conv2d | nn.Linear
_OPS = torch.ops.quantized_decomposed

# Raise this with any change to the arithmetic below: it keys the caches.
RECIPE_VERSION = 3
# Without VNNI, sums of two products saturate at 16 bits. Seven-bit weights cannot reach that.
WEIGHT_LIMIT = 63
# How much of the spread between input channels moves into the weights (SmoothQuant's alpha).
SMOOTHING = 0.5
# Smaller layers cost little, and include a detector's sensitive outputs.
MIN_LINEAR_WEIGHTS = 200_000


def layer_key(layer: Layer) -> str:
    return hashlib.sha256(layer.weight.detach().contiguous().numpy().tobytes()).hexdigest()[:16]


def _layers(network: nn.Module) -> list[Layer]:
    # The first convolution stays in float32: it is cheap, and its errors would reach every layer.
    return [
        layer
        for layer in network.modules()
        if (isinstance(layer, nn.Conv2d) and layer.in_channels > 3 and layer.groups == 1)
        or (isinstance(layer, nn.Linear) and layer.weight.numel() >= MIN_LINEAR_WEIGHTS)
    ]


@torch.no_grad()
def record_ranges(network: nn.Module, images: Iterable[Tensor]) -> dict[str, Tensor]:
    """Run (3, H, W) images. Gives by layer key the (3, channels) least, greatest and mean input."""
    seen: dict[Layer, list[Tensor]] = {}

    def observe(layer: Layer, inputs: tuple[Tensor]) -> None:
        values = inputs[0] if isinstance(layer, nn.Linear) else inputs[0].movedim(1, -1)
        values = values.flatten(0, -2)
        seen.setdefault(layer, []).append(
            torch.stack([values.amin(0), values.amax(0), values.mean(0)])
        )

    hooks = [layer.register_forward_pre_hook(observe) for layer in _layers(network)]
    for image in images:
        network(image[None])
    for hook in hooks:
        hook.remove()
    ranges = {}
    for layer, rows in seen.items():
        lows, highs, means = torch.stack(rows).unbind(1)
        ranges[layer_key(layer)] = torch.stack([lows.amin(0), highs.amax(0), means.mean(0)])
    return ranges


def _smoothing_scale(layer: nn.Linear, statistics: Tensor) -> Tensor:
    """A transformer's channels differ widely in range but share one scale, so even them out."""
    reach = statistics[:2].abs().amax(0)
    reach = reach.clamp(min=reach.median().item() / 10 + 1e-6)
    weights = layer.weight.abs()
    weight_reach = (weights / weights.amax(1, keepdim=True).clamp(min=1e-9)).amax(0).clamp(min=1e-3)
    return weight_reach ** (1 - SMOOTHING) / reach**SMOOTHING


class QuantizedForward:
    """Replaces a layer's `forward`."""

    def __init__(self, layer: Layer, statistics: Tensor) -> None:
        self.layer = layer
        weight = layer.weight.reshape(*layer.weight.shape[:2], -1)
        if isinstance(layer, nn.Linear):
            self.scale = _smoothing_scale(layer, statistics)
            weight, statistics = weight / self.scale[:, None], statistics * self.scale
        lows, highs, means = statistics
        low, high = min(lows.min().item(), 0.0), max(highs.max().item(), 1e-6)
        self.step = (high - low) / 255
        self.zero_point = round(-low / self.step)
        self.weight_steps = weight.abs().amax((1, 2)).clamp(min=1e-9) / WEIGHT_LIMIT
        steps = self.weight_steps[:, None, None]
        rounded = (weight / steps).round() * steps
        self.weight = rounded.view(*weight.shape[:2], *getattr(layer, "kernel_size", (1, 1)))
        self.weight_zeros = torch.zeros(len(weight), dtype=torch.int32)
        # Rounding errors meet inputs that are mostly positive, and would shift every output.
        self.bias = (weight - rounded).sum(2) @ means + (0 if layer.bias is None else layer.bias)

    def __call__(self, inputs: Tensor) -> Tensor:
        if isinstance(self.layer, nn.Conv2d):
            return self.layer._conv_forward(*self._marked(inputs), self.bias)
        # On AVX2, OpenVINO's integer convolution is twice as fast as its integer matrix product.
        cells = (inputs * self.scale).reshape(1, 1, -1, self.layer.in_features).permute(0, 3, 1, 2)
        outputs = F.conv2d(*self._marked(cells), self.bias).permute(0, 2, 3, 1)
        return outputs.reshape(*inputs.shape[:-1], self.layer.out_features)

    def round_inputs(self, inputs: Tensor) -> Tensor:
        grid = self.step, self.zero_point, 0, 255, torch.uint8
        return _OPS.dequantize_per_tensor(_OPS.quantize_per_tensor(inputs, *grid), *grid)

    def _marked(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.weight_steps, self.weight_zeros, 0, -127, 127, torch.int8
        weight = _OPS.dequantize_per_channel(_OPS.quantize_per_channel(self.weight, *grid), *grid)
        return self.round_inputs(inputs), weight


def quantize(network: nn.Module, ranges: dict[str, Tensor]) -> None:
    """Quantise, in place, each layer that has a recorded range."""
    from timm.models.resnet import Bottleneck

    for layer in _layers(network):
        if (statistics := ranges.get(layer_key(layer))) is not None:
            layer.forward = QuantizedForward(layer, statistics.float())  # type: ignore[assignment]
    # Rounding the shortcut too lets OpenVINO pass bytes, not float32, from block to block.
    for block in network.modules():
        if isinstance(block, Bottleneck) and isinstance(block.conv1.forward, QuantizedForward):
            block.register_forward_pre_hook(
                lambda block, inputs: block.conv1.forward.round_inputs(*inputs)
            )
