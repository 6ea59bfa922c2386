"""
Quicker 3x3 convolutions for a backbone that is not frozen, such as the paper's VGG16. Winograd's
method needs a quarter of the products or fewer, and differs only by float32's rounding.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Below these sizes, the transforms cost as much as they save.
LEAST_CHANNELS, LEAST_CELLS = 128, 400
BAND = 24  # Taking this many rows at a time saves fresh memory, which costs as much as the sums.


@cache
def _transform(side: int) -> Tensor:
    """
    The (36, side * side) matrix for a kernel (3), a tile of outputs (4) or one of inputs (6), from
    the points 0, 1, -1, 2, -2 and infinity.
    """
    points = torch.tensor([0.0, 1, -1, 2, -2])
    matrix = torch.cat([torch.vander(points, side, True), torch.eye(side)[-1:]])
    matrix = matrix.inverse().T.contiguous() if side == 6 else matrix
    return torch.kron(matrix, matrix)


def _convolved(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # NNPACK takes Winograd's way for one image at a time.
    convolve = partial(torch._nnpack_spatial_convolution, weight=weight, bias=bias, padding=(1, 1))
    outputs = [convolve(image[None].contiguous()) for image in images]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _transformed(image: Tensor, side: int) -> Tensor:
    """From (C, H, W) to (36, C, tiles), for tiles that start at every fourth cell."""
    kernels = _transform(side).view(36, 1, side, side)
    return F.conv2d(image[:, None], kernels, stride=4).flatten(2).transpose(0, 1)


def _weight_gradient(images: Tensor, gradients: Tensor) -> Tensor:
    """From (B, C, H, W) inputs and the (B, K, H, W) gradients of their outputs to (K, C, 3, 3)."""
    below, right = (-side % 4 for side in images.shape[2:])
    total = images.new_zeros(36, gradients.shape[1], images.shape[1])
    for image, gradient in zip(images, gradients, strict=True):
        image = F.pad(image, (1, right + 1, 1, below + 1))
        for top in range(0, gradient.shape[1], BAND):
            band = gradient[:, top : top + BAND]
            outputs = _transformed(F.pad(band, (0, right, 0, -band.shape[1] % 4)), 4)
            total.baddbmm_(outputs, _transformed(image[:, top : top + BAND + 2], 6).mT)
    return (total.flatten(1).T @ _transform(3)).view(*total.shape[1:], 3, 3)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(images, weight)
        return _convolved(images, weight, bias)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            _convolved(gradients, weight.transpose(0, 1).flip(2, 3), None) if wanted[0] else None,
            _weight_gradient(images, gradients) if wanted[1] else None,
            gradients.sum((0, 2, 3)) if wanted[2] else None,
        )


def _forward(layer: nn.Conv2d, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_plain = images.is_cpu and not torch.is_autocast_enabled("cpu")
    if is_plain and layer.in_channels >= LEAST_CHANNELS and images[0, 0].numel() >= LEAST_CELLS:
        return _Winograd.apply(images, weight, bias)
    if not (images.requires_grad or weight.requires_grad):
        images = images.contiguous(memory_format=torch.channels_last)
    return nn.Conv2d._conv_forward(layer, images, weight, bias)


def use_winograd(model: nn.Module) -> None:
    if not torch.backends.nnpack.is_available():
        return
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups == 1 and layer.padding_mode == "zeros":
            form = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            if form == ((3, 3), (1, 1), (1, 1), (1, 1)):
                layer._conv_forward = partial(_forward, layer)  # type: ignore[method-assign]
