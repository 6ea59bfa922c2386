"""
A GPU for machines without one. Its tensors are CPU tensors with a mark, which say that they are on
cuda:0 and refuse what CUDA's refuse: meeting a CPU tensor, and becoming a numpy array. Unlike
`meta` or fake tensors they have values, so code whose shapes depend on the data runs too.
"""

import sys
import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
INDEXING = {"__getitem__", "__setitem__", "index_put_"}
TAKE_ANY_DEVICE = {"copy_", "_has_compatible_shallow_copy_type", "__deepcopy__", "__reduce_ex__"}
ONLY_SHAPE_OF_SECOND = {"expand_as", "view_as", "reshape_as"}


def is_marked(tensor):
    return tensor.__dict__.get("on_gpu", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def marked(result, on_gpu):
    for tensor in tensors_in(result):
        tensor.on_gpu = on_gpu
    return result


def names_gpu(device):
    return torch.device(device).type == "cuda"


class Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name in ("__get__", "__set__"):
            return self._attribute(function, function.__self__.__name__, *args)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and is_marked(args[0]) and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        inputs = tensors_in(args[:1] if name in ONLY_SHAPE_OF_SECOND else (args, kwargs))
        if name in INDEXING:
            # A GPU tensor takes indices from the CPU, but not the other way round.
            indices = [index for index in tensors_in(args[1]) if is_marked(index) and index.ndim]
            on_gpu, is_mixed = is_marked(args[0]), indices and not is_marked(args[0])
        else:
            is_own = name in TAKE_ANY_DEVICE or name.startswith("new_")
            on_gpu = is_marked(args[0]) if is_own else any(map(is_marked, inputs))
            is_mixed = on_gpu and not is_own and any(t.ndim and not is_marked(t) for t in inputs)
        if is_mixed:
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            on_gpu, kwargs["device"] = names_gpu(kwargs["device"]), "cpu"
            if inputs and on_gpu != is_marked(inputs[0]) and name == "as_tensor":
                args = (args[0].clone(), *args[1:])
        return marked(function(*args, **kwargs), on_gpu)

    def _attribute(self, function, name, tensor, *value):
        on_gpu = is_marked(tensor)
        if value:
            if name == "data":
                tensor.on_gpu = is_marked(value[0])
            return function(tensor, *value)
        said = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        return said[name] if on_gpu and name in said else marked(function(tensor), on_gpu)

    def _moved(self, name, tensor, *args, **kwargs):
        if name != "to":
            device, dtype, layout = name, None, None
        else:
            kwargs.pop("copy", None)
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
            if args and isinstance(args[0], Tensor) and is_marked(args[0]):
                device = CUDA
        if device is not None and torch.device(device).type == "meta":
            return tensor.to(*args, **kwargs)
        on_gpu = is_marked(tensor) if device is None else names_gpu(device)
        options = {"memory_format": layout or torch.preserve_format}
        moved = tensor.to(dtype or tensor.dtype, copy=on_gpu != is_marked(tensor), **options)
        return marked(moved, on_gpu)


@contextmanager
def pretend_gpu():
    start_autocast, run_thread = torch.autocast.__init__, threading.Thread.run
    make_parameter = torch.nn.Parameter.__new__

    def autocast(self, device_type, *arguments, **options):
        start_autocast(self, device_type.replace("cuda", "cpu"), *arguments, **options)

    def run(thread):
        with Devices():
            run_thread(thread)

    def parameter(cls, data=None, requires_grad=True):
        return marked(
            make_parameter(cls, data, requires_grad), data is not None and is_marked(data)
        )

    def cuda_facts(**facts):
        """Only our code hears them. PyTorch's own would go on to call the driver."""
        for name, value in facts.items():
            real = getattr(torch.cuda, name)

            def answer(*arguments, real=real, value=value, **options):
                is_ours = sys._getframe(1).f_globals["__name__"].startswith("hoi_d2")
                return value if is_ours else real(*arguments, **options)

            patch.setattr(torch.cuda, name, answer)

    with pytest.MonkeyPatch.context() as patch, Devices():
        cuda_facts(is_available=True, device_count=1, current_device=0, is_bf16_supported=True)
        patch.setattr(torch.autocast, "__init__", autocast)
        patch.setattr(threading.Thread, "run", run)
        patch.setattr(torch.nn.Parameter, "__new__", parameter)
        yield
