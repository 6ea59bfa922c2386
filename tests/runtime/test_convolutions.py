import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_d2.runtime.convolutions import LEAST_CHANNELS, use_winograd


@pytest.mark.skipif(not torch.backends.nnpack.is_available(), reason="PyTorch has no NNPACK")
@settings(max_examples=10)
@given(st.integers(1, 2), st.integers(20, 27), st.integers(20, 27), st.booleans())
def test_outputs_and_gradients_are_those_of_a_plain_convolution(batch, height, width, bias):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(LEAST_CHANNELS, 24, 3, padding=1, bias=bias)
    use_winograd(quick := copy.deepcopy(plain))
    images = torch.randn(batch, LEAST_CHANNELS, height, width, requires_grad=True)
    results = []
    for layer in plain, pickle.loads(pickle.dumps(quick)):
        outputs = layer(images)
        results.append(
            [outputs, *torch.autograd.grad(outputs.sin().sum(), [images, *layer.parameters()])]
        )
    assert "Winograd" in outputs.grad_fn.name()
    for wanted, found in zip(*results, strict=True):
        assert (found - wanted).norm() < 1e-4 * wanted.norm()
