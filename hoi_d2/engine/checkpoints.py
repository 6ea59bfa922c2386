"""The files through which a run resumes."""

import re
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import HookBase

from hoi_d2.files import PathLike, atomic_path

POINTER = "last_checkpoint"
INITIAL, FINAL = "model_initial.pth", "model_final.pth"
KEPT = 2


def last_checkpoint(folder: PathLike) -> Path | None:
    pointer = Path(folder, POINTER)
    return Path(folder, pointer.read_text("utf-8").strip()) if pointer.exists() else None


def periodic_checkpoints(folder: PathLike) -> list[Path]:
    return sorted(p for p in Path(folder).glob("*.pth") if re.fullmatch(r"model_\d{7,}", p.stem))


def save_checkpoint(folder: PathLike, name: str, state: dict[str, Any]) -> None:
    """The pointer moves only once the file is whole, and older files go only after that."""
    with atomic_path(Path(folder, name)) as path, path.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            # PyTorch reports a full disk as a fault in its archive writer.
            raise OSError(f"Could not write {Path(folder, name)}. Is the disk full?") from error
    with atomic_path(Path(folder, POINTER)) as path:
        path.write_text(name, "utf-8")
    for old in periodic_checkpoints(folder)[:-KEPT]:
        old.unlink()
    if name != INITIAL:
        Path(folder, INITIAL).unlink(missing_ok=True)


class CheckpointHook(HookBase):
    """Register it after evaluation, so that the best score so far is part of what it saves."""

    def __init__(self, folder: PathLike, period: int) -> None:
        self.folder, self.period = folder, period

    def before_train(self) -> None:
        # From here on, a model in the folder always has a checkpoint that it belongs to.
        if last_checkpoint(self.folder) is None:
            save_checkpoint(self.folder, INITIAL, self.trainer.state_dict() | {"iteration": -1})

    def after_step(self) -> None:
        step = self.trainer.iter
        if step + 1 == self.trainer.max_iter or (self.period > 0 and (step + 1) % self.period == 0):
            save_checkpoint(self.folder, f"model_{step:07d}.pth", self.trainer.state_dict())

    def after_train(self) -> None:
        # By now the trainer's counter stands one past the last step.
        state = self.trainer.state_dict() | {"iteration": self.trainer.iter - 1}
        save_checkpoint(self.folder, FINAL, state)
