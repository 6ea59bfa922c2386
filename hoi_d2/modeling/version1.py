"""Opening the configs and weights of format version 1, which had its detector in `box_source`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode
from torch import Tensor, nn

from hoi_d2.errors import HOIError

_OLD_VALUES: dict[str, dict[str, Any]] = {"GRAPH": {"OBJECT_COPIES": False}}
_OLD_FROZEN_VALUES: dict[str, dict[str, Any]] = {
    "BOXES": {"SCORE_THRESH": 0.9, "NMS_THRESH": 0.5, "VOTING": False},
    "APPEARANCE": {"PATTERN_SIZE": 32, "DROPOUT": 0.0},
    "SCORER": {"BOX_SCORE_POWER": 1.0},
}
_GAT = "roi_heads.graph_network.layers.0"
_OLD_PREFIX = re.compile(r"^box_source\.(?=proposal_generator|roi_heads)")
_OLD_PARTS = {
    "box_source": ["proposal_generator", "box_source.roi_heads"],
    "box_source.roi_heads": ["roi_heads.box_head", "roi_heads.box_predictor", "roi_heads.res5"],
}


def upgrade_config(cfg: CfgNode) -> None:
    hoi = cfg.MODEL.HOI
    if hoi.APPEARANCE.START_SILENT is not None:
        hoi.APPEARANCE.ZERO_INIT = hoi.APPEARANCE.START_SILENT
    if hoi.BOXES.NAME == "FasterRCNN" and hoi.BOXES.ROI_HEADS not in (None, "StandardROIHeads"):
        cfg.MODEL.ROI_HEADS.NAME = f"HOI{hoi.BOXES.ROI_HEADS}"
    hoi.APPEARANCE.START_SILENT = hoi.BOXES.ROI_HEADS = None
    hoi.NEW_PARTS = tuple(new for old in hoi.NEW_PARTS for new in _new_paths(old))
    factors = cfg.SOLVER.LR_FACTORS
    cfg.SOLVER.LR_FACTORS = tuple(
        [new, factor] for old, factor in factors for new in _new_paths(old)
    )
    keep_reading(cfg, cfg.MODEL.WEIGHTS)


def keep_reading(cfg: CfgNode, path: str) -> None:
    """
    The paper's configs had the literal reading in version 1. If `path` is a run of that time, or
    one of its files, set the keys that have changed in those configs back to the run's own.
    """
    hoi = cfg.MODEL.HOI
    if path and hoi.GRAPH_NETWORK.SKIP and (stored := _literal_settings(Path(path))) is not None:
        hoi.GRAPH_NETWORK.SKIP = hoi.APPEARANCE.LAYOUT_NORM = False
        is_frozen = hoi.BOXES.NAME == "TransformersDetector"
        for section, values in (_OLD_VALUES | (_OLD_FROZEN_VALUES if is_frozen else {})).items():
            for key, value in values.items():
                hoi[section][key] = stored.get(section, {}).get(key, value)


def _literal_settings(path: Path) -> dict[str, Any] | None:
    """The `MODEL.HOI` of a version 1 GAT. It is empty for a checkpoint without its folder."""
    # The files may be anybody's. What is wrong with them is reported when they are loaded.
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        config = (path.parent if path.is_file() else path) / "config.yaml"
        model = yaml.safe_load(config.read_bytes())["MODEL"]
        network, heads = model["HOI"]["GRAPH_NETWORK"], model["ROI_HEADS"]["NAME"]
        is_old = (network["NAME"], heads) == ("GAT", "HOIROIHeads") and "SKIP" not in network
        return model["HOI"] if is_old else None
    with suppress(Exception):
        if _lacks_skip(torch.load(path, "cpu", mmap=True, weights_only=True)["model"]):
            return {}
    return None


def _lacks_skip(weights: dict[str, Tensor]) -> bool:
    return f"{_GAT}.linear.weight" in weights and f"{_GAT}.skip.weight" not in weights


def _new_paths(path: str) -> list[str]:
    if path in _OLD_PARTS:
        return [new for part in _OLD_PARTS[path] for new in _new_paths(part)]
    return [_OLD_PREFIX.sub("", path)]


def upgrade_weights(weights: dict[str, Tensor]) -> None:
    for name in list(filter(_OLD_PREFIX.match, weights)):
        weights[_OLD_PREFIX.sub("", name)] = weights.pop(name)


def _before_loading(model: nn.Module, weights: dict[str, Tensor], *_: Any) -> None:
    upgrade_weights(weights)
    if _lacks_skip(weights) and f"{_GAT}.skip.weight" in model.state_dict():
        raise HOIError("These weights have no skip connections. Use a *_gat_literal.yaml config.")


def _on_new_submodule(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    # Detectron2's checkpointer would only warn, and leave a stock model with a random detector.
    # The old names lie outside the head's own prefix, so the hook must be on the head's parent.
    if name == "roi_heads" and hasattr(child, "interaction_losses"):
        parent.register_load_state_dict_pre_hook(_before_loading)


nn.modules.module.register_module_module_registration_hook(_on_new_submodule)
