"""From a config to a model that is ready to run."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.utils import comm
from torch import nn

from hoi_d2.data.vocabularies import configured_vocabulary
from hoi_d2.errors import HOIError
from hoi_d2.inference.model_folder import resolve_weights
from hoi_d2.inference.weights import load_weights
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.registry import get_part
from hoi_d2.runtime import accelerate, limit_kernel_cache


def resolved(cfg: CfgNode) -> CfgNode:
    """A writable copy, with the device and the weights spelt out."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.DEVICE = str(resolve_device(cfg.MODEL.DEVICE))
    cfg.MODEL.WEIGHTS = resolve_weights(cfg.MODEL.WEIGHTS)
    return cfg


def build_fresh_model(cfg: CfgNode, training: bool) -> nn.Module:
    """The model of a `resolved` config on its device, before `MODEL.WEIGHTS` is loaded."""
    architecture = get_part(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE)
    if issubclass(architecture, HOIRCNN):
        model = architecture(cfg, configured_vocabulary(cfg, training))
    else:
        model = architecture(cfg)
    device = resolve_device(cfg.MODEL.DEVICE)
    if not cfg.MODEL.HOI.EXACT:
        accelerate(model, device)
    limit_kernel_cache(model)
    return model.to(device)


def load_trained_model(cfg: CfgNode) -> nn.Module:
    """The model for inference. Every weight comes from `MODEL.WEIGHTS`."""
    cfg = resolved(cfg)
    if not cfg.MODEL.WEIGHTS:
        raise HOIError("Inference needs trained weights: set MODEL.WEIGHTS.")
    cfg.MODEL.HOI.NEW_PARTS = ()
    model = build_fresh_model(cfg, training=False)
    load_weights(model, cfg.MODEL.WEIGHTS)
    return model.eval()


def resolve_device(name: str) -> torch.device:
    """ "auto" is this process's GPU if the machine has one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise HOIError(f"{name!r} is not a device. Choose auto, cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", comm.get_local_rank())
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise HOIError(f"This machine, or this build of PyTorch, has no {device}. Choose cpu.")
    if device.type not in ("cpu", "cuda"):
        raise HOIError(f"The device {name!r} is not supported. Choose auto, cpu, cuda or cuda:N.")
    return device
