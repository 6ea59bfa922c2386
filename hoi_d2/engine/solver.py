"""The optimiser, and schedules in epochs. Detectron2 has only SGD, and counts iterations."""

import math
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn

from hoi_d2.errors import HOIError
from hoi_d2.modeling.meta_arch import DETECTOR


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    if solver.CLIP_GRADIENTS.ENABLED:
        raise HOIError("SOLVER.CLIP_GRADIENTS clips each tensor alone. Use SOLVER.MAX_GRAD_NORM.")
    for path, _ in solver.LR_FACTORS:
        _check_path(model, path)
    factors = {"": 1.0} | {f"{path}.": factor for path, factor in solver.LR_FACTORS}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            factor = factors[max(filter(f"{name}.".startswith, factors), key=len)]
            decay = solver.WEIGHT_DECAY if weight.ndim > 1 else 0.0
            groups.setdefault((factor, decay), []).append(weight)
    parameters = [
        {"params": weights, "lr": solver.BASE_LR * factor, "weight_decay": decay}
        for (factor, decay), weights in groups.items()
    ]
    builders: dict[str, Any] = {
        "SGD": partial(torch.optim.SGD, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV),
        "ADAM": partial(torch.optim.Adam, fused=True),
        "ADAMW": partial(torch.optim.AdamW, fused=True),
    }
    if solver.OPTIMIZER not in builders:
        raise HOIError(f"SOLVER.OPTIMIZER is {solver.OPTIMIZER!r}, not ADAM, ADAMW or SGD.")
    optimizer = builders[solver.OPTIMIZER](parameters)

    def clip(*_: object) -> None:
        trained = [weight for weights in groups.values() for weight in weights]
        nn.utils.clip_grad_norm_(trained, solver.MAX_GRAD_NORM, foreach=True)

    if solver.MAX_GRAD_NORM:
        optimizer.register_step_pre_hook(clip)
    return optimizer


def _check_path(model: nn.Module, path: str) -> None:
    """A part that the config leaves out is None, and may be named. A misspelt one may not."""
    part: Any = model
    for name in path.split("."):
        if not hasattr(part, name) and path not in DETECTOR:
            parts = ", ".join(getattr(part, "_modules", ())) or "none"
            raise HOIError(
                f"SOLVER.LR_FACTORS names {path}, but {type(part).__name__} has no {name!r}. "
                f"Its parts are: {parts}."
            )
        if (part := getattr(part, name, None)) is None:
            return


def in_iterations(cfg: CfgNode, samples_per_epoch: float) -> CfgNode:
    """A copy whose settings in epochs are turned into those that Detectron2's scheduler reads."""
    cfg = cfg.clone()
    solver = cfg.SOLVER
    if solver.LR_SCHEDULER_NAME not in ("WarmupMultiStepLR", "WarmupCosineLR"):
        raise HOIError("SOLVER.LR_SCHEDULER_NAME must be WarmupMultiStepLR or WarmupCosineLR.")
    steps = solver.MAX_ITER or math.ceil(
        solver.EPOCHS * round(samples_per_epoch) / solver.IMS_PER_BATCH
    )
    if min(solver.EPOCHS, steps) < 1:
        raise HOIError("SOLVER.EPOCHS must be positive, and so must MAX_ITER with your own loader.")
    epoch = steps / solver.EPOCHS
    if period := solver.STEP_EPOCHS:
        solver.STEPS = [math.ceil(n * epoch) for n in range(period, solver.EPOCHS, period)]
    solver.MAX_ITER, solver.STEPS = steps, sorted({step for step in solver.STEPS if step < steps})
    # A warm-up as long as the run would never reach the rate that was asked for.
    solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, steps // 4)
    cfg.TEST.EVAL_PERIOD = cfg.TEST.EVAL_PERIOD or math.ceil(cfg.TEST.EVAL_EPOCHS * epoch)
    return cfg
