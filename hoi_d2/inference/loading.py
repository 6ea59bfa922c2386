"""From a config to a model that is ready to run."""

import re

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from torch import nn

from hoi_d2.errors import HOIError
from hoi_d2.inference.model_folder import resolve_weights
from hoi_d2.inference.weights import load_weights
from hoi_d2.modeling.registry import get_part
from hoi_d2.modeling.settings import checked
from hoi_d2.runtime.runners import accelerate


def resolved(cfg: CfgNode) -> CfgNode:
    """A checked, writable copy, with the device and the weights spelt out."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.DEVICE = str(resolve_device(cfg.MODEL.DEVICE))
    cfg.MODEL.WEIGHTS = resolve_weights(cfg.MODEL.WEIGHTS)
    return checked(cfg)


def build_fast_model(cfg: CfgNode) -> nn.Module:
    """Detectron2's `build_model` for a `resolved` config, with runners for the frozen networks."""
    get_part(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE)
    model = build_model(cfg)
    accelerate(model, torch.device(cfg.MODEL.DEVICE), cfg.MODEL.HOI.EXACT)
    return model


def load_trained_model(cfg: CfgNode) -> nn.Module:
    """The model for inference. Every weight comes from `MODEL.WEIGHTS`."""
    cfg = resolved(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise HOIError("Inference needs trained weights: set MODEL.WEIGHTS.")
    cfg.MODEL.HOI.NEW_PARTS = ()
    model = build_fast_model(cfg)
    load_weights(model, cfg.MODEL.WEIGHTS)
    return model.eval()


def resolve_device(name: str) -> torch.device:
    """The name "auto" means this process's GPU if the machine has one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu(:0)?|cuda(:\d{1,2})?", name):
        raise HOIError(f"{name!r} is not a supported device. Choose auto, cpu, cuda or cuda:N.")
    if name.startswith("cpu"):
        return torch.device("cpu")
    # The launcher has made each process's own GPU the current one.
    current = torch.cuda.current_device() if torch.cuda.is_available() else 0
    device = torch.device(name if ":" in name else f"cuda:{current}")
    if device.index >= torch.cuda.device_count():
        raise HOIError(f"This machine, or this build of PyTorch, has no {device}. Choose cpu.")
    return device
