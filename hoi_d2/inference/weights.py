"""Reading weights safely, and loading them strictly."""

import pickle
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.utils.file_io import PathManager
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from hoi_d2.data.vocabularies import vocabulary_of_weights
from hoi_d2.errors import HOIError
from hoi_d2.modeling.meta_arch import DETECTOR
from hoi_d2.modeling.version1 import upgrade_weights
from hoi_d2.structures import Vocabulary

Weights = dict[str, Tensor]

# What the three libraries raise for a file that is not theirs, or is cut short.
_UNREADABLE = (
    *(pickle.UnpicklingError, SafetensorError, EOFError, RuntimeError),
    *(AttributeError, LookupError, TypeError, ValueError),
)
_ARRAY_BUILDERS = {
    *("numpy.ndarray", "numpy.dtype", "collections.OrderedDict", "_codecs.encode"),
    *("numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar"),
    "numpy._core.numeric._frombuffer",
}
# Old checkpoints hold these, and Detectron2 now derives them from the config.
_DERIVED_KEY = re.compile(r"pixel_(mean|std)$|.*anchor_generator\.cell_anchors")


class ArrayUnpickler(pickle.Unpickler):
    """Admits what the model zoo's files hold: numpy arrays in plain containers."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in _ARRAY_BUILDERS:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module, name)


def read_checkpoint(path: str) -> dict[str, Any]:
    """A .safetensors, .pth or model-zoo .pkl file, with its weights under "model"."""
    local = PathManager.get_local_path(path) if "://" in path else path
    content: Any
    try:
        if local.endswith(".safetensors"):
            content = load_file(local)
        elif local.endswith(".pkl"):
            with open(local, "rb") as file:
                content = ArrayUnpickler(file, encoding="latin1").load()
            if "__author__" not in content:
                blobs = content.get("blobs", content)
                weights = {k: v for k, v in blobs.items() if not k.endswith("_momentum")}
                content = {"model": weights, "__author__": "Caffe2", "matching_heuristics": True}
        else:
            content = torch.load(local, map_location="cpu", weights_only=True)
        checkpoint = content if "model" in content else {"model": content}
        checkpoint["model"] = {
            name: torch.as_tensor(np.array(value) if isinstance(value, np.ndarray) else value)
            for name, value in checkpoint["model"].items()
        }
    except FileNotFoundError as error:
        raise HOIError(f"There is no weights file {path}.") from error
    except _UNREADABLE as error:
        raise HOIError(
            f"{path} is damaged, or holds more than tensors and plain values, so it was not loaded."
        ) from error
    upgrade_weights(checkpoint["model"])
    return checkpoint


def load_weights(model: nn.Module, path: str, new_parts: Sequence[str] = ()) -> None:
    """
    Load a file, adapting it to the model's vocabulary if it was trained on another.

    Args:
        new_parts: module paths that may keep their fresh weights where the file does not fit.
    """
    checkpoint = read_checkpoint(path)
    weights = checkpoint["model"]
    if checkpoint.get("matching_heuristics"):
        from_caffe2 = checkpoint.get("__author__") == "Caffe2"
        weights = align_and_update_state_dicts(model.state_dict(), weights, from_caffe2)
    weights = {name: value for name, value in weights.items() if not _DERIVED_KEY.match(name)}
    vocabulary = getattr(getattr(model, "roi_heads", None), "vocabulary", None)
    if vocabulary and (old := vocabulary_of_weights(path)) and old != vocabulary:
        weights = adapt_weights(model, weights, old)
    assign_weights(model, weights, path, new_parts)


def assign_weights(
    model: nn.Module, weights: Weights, origin: str, new_parts: Sequence[str] = ()
) -> None:
    wanted = model.state_dict()
    fitting = {k: v for k, v in weights.items() if k in wanted and wanted[k].shape == v.shape}
    if not fitting:
        raise HOIError(f"{origin} is for another model: none of its weights fit this one.")
    fresh, detector = (tuple(f"{part}." for part in parts) for parts in (new_parts, DETECTOR))
    problems = [
        f"{name} is {tuple(weights[name].shape)}, not {tuple(tensor.shape)}"
        if name in weights
        else f"{name} is missing"
        for name, tensor in wanted.items()
        if name not in fitting and not f"{name}.".startswith(fresh)
    ]
    problems += [
        f"{name} would be frozen at random values"
        for name, weight in model.named_parameters()
        if name not in fitting and name.startswith(detector) and not weight.requires_grad
    ]
    if not new_parts:
        problems += [f"{name} has no place in the model" for name in weights if name not in wanted]
    if problems:
        raise HOIError(
            f"{origin} does not fit the model in {len(problems)} places: "
            f"{'; '.join(problems[:3])}. "
            "Use the config and vocabulary that it was trained with. To train some parts afresh, "
            "name them in MODEL.HOI.NEW_PARTS."
        )
    model.load_state_dict(fitting, strict=False)


def adapt_weights(model: Any, weights: Weights, old: Vocabulary) -> Weights:
    """Weights for the model's vocabulary. Those that have no meaning in it are left out."""
    weights = dict(weights)
    for path, module in model.named_modules():
        own = {
            k.removeprefix(f"{path}."): v for k, v in weights.items() if k.startswith(f"{path}.")
        }
        if own and hasattr(module, "inherit"):
            weights |= {f"{path}.{k}": v for k, v in module.inherit(own, old).items()}
    # These weights could have the right shape, but their rows would mean other classes.
    stale, new = [], model.roi_heads.vocabulary
    if old.actions != new.actions and not hasattr(model.roi_heads.scorer, "inherit"):
        stale.append("roi_heads.graph_network.")
    if old.objects != new.objects:
        stale.append("roi_heads.box_predictor.")
    return {name: value for name, value in weights.items() if not name.startswith(tuple(stale))}
