"""The optimiser, and the learning rate as a function of the iteration alone."""

import math
from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import nn

from hoi_d2.errors import HOIError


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
        {"params": weights, "lr_factor": factor, "weight_decay": decay}
        for (factor, decay), weights in groups.items()
    ]
    if solver.OPTIMIZER == "SGD":
        return torch.optim.SGD(parameters, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV)
    if solver.OPTIMIZER not in ("ADAM", "ADAMW"):
        raise HOIError(f"SOLVER.OPTIMIZER is {solver.OPTIMIZER!r}, not ADAM, ADAMW or SGD.")
    optimizer = torch.optim.Adam if solver.OPTIMIZER == "ADAM" else torch.optim.AdamW
    return optimizer(parameters, fused=True)


def _check_path(model: nn.Module, path: str) -> None:
    """A part that the config leaves out is None, and may be named. A misspelt one may not."""
    part = model
    for name in path.split("."):
        if not hasattr(part, name):
            parts = ", ".join(getattr(part, "_modules", ())) or "none"
            raise HOIError(
                f"SOLVER.LR_FACTORS names {path}, but {type(part).__name__} has no {name!r}. "
                f"Its parts are: {parts}."
            )
        if (part := getattr(part, name)) is None:
            return


@dataclass(frozen=True)
class Schedule:
    """`milestones` is None for a cosine decay."""

    base_rate: float
    length: int
    epoch_length: float
    warmup: int
    warmup_factor: float
    milestones: tuple[int, ...] | None
    gamma: float

    @classmethod
    def from_config(cls, cfg: CfgNode, samples_per_epoch: int) -> "Schedule":
        solver = cfg.SOLVER
        if solver.LR_SCHEDULER_NAME not in ("WarmupMultiStepLR", "WarmupCosineLR"):
            raise HOIError("SOLVER.LR_SCHEDULER_NAME must be WarmupMultiStepLR or WarmupCosineLR.")
        if solver.EPOCHS < 1 or solver.MAX_ITER < 0 or solver.IMS_PER_BATCH < 1:
            raise HOIError("SOLVER.EPOCHS, MAX_ITER and IMS_PER_BATCH must be positive.")
        length = solver.MAX_ITER or math.ceil(
            solver.EPOCHS * samples_per_epoch / solver.IMS_PER_BATCH
        )
        epoch_length = length / solver.EPOCHS
        milestones = tuple(solver.STEPS)
        if step := solver.STEP_EPOCHS:
            milestones = tuple(
                math.ceil(e * epoch_length) for e in range(step, solver.EPOCHS, step)
            )
        return cls(
            solver.BASE_LR,
            length,
            epoch_length,
            # A warm-up as long as the run would never reach the rate that was asked for.
            min(solver.WARMUP_ITERS, length // 4),
            solver.WARMUP_FACTOR,
            None if solver.LR_SCHEDULER_NAME == "WarmupCosineLR" else milestones,
            solver.GAMMA,
        )

    def __call__(self, iteration: int) -> float:
        if self.milestones is None:
            decay = (1 + math.cos(math.pi * iteration / self.length)) / 2
        else:
            decay = self.gamma ** sum(iteration >= milestone for milestone in self.milestones)
        warmth = min(iteration / self.warmup, 1) if self.warmup else 1
        return self.base_rate * decay * (self.warmup_factor + (1 - self.warmup_factor) * warmth)
