"""A training run's files: checkpoints that survive a kill, and the rules for an occupied folder."""

import hashlib
import re
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer

from hoi_d2.errors import HOIError
from hoi_d2.files import atomic_path, write_atomically
from hoi_d2.inference.model_folder import (
    CONFIG_FILE,
    FORMAT_FILE,
    LAST_CHECKPOINT,
    MODEL_FILES,
    portable_config,
    read_format,
    stored_config,
)
from hoi_d2.inference.output_folder import OutputFolder
from hoi_d2.inference.weights import assign_weights, read_checkpoint

KEPT = 2
_PERIODIC = re.compile(r"model_\d{7,}\.pth")
_RUN_FILES = *MODEL_FILES, LAST_CHECKPOINT, "model_final.pth", "metrics.json"
_DATA = "training photos or labels"


def is_finished(folder: Path) -> bool | None:
    """None if the folder holds no model of ours."""
    with suppress(OSError, HOIError):
        return read_format(folder / FORMAT_FILE)[1]
    return None


class RunCheckpointer(DetectionCheckpointer):
    """
    Unlike its base, it writes atomically, loads strictly, and keeps to the rule of `OutputFolder`.
    A checkpoint holds the weights under "model", and beside them the trainer's `state_dict`.
    """

    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer.model, trainer.cfg.OUTPUT_DIR)
        self.trainer, self.path = weakref.proxy(trainer), Path(self.save_dir)
        self.resumed_from, self.data_digest = "", _data_digest(trainer.data_loader)
        adopted = self._file_names() if self.has_checkpoint() else MODEL_FILES
        is_model = is_finished(self.path) is not None
        self.folder = OutputFolder(self.path, "train", adopted if is_model else ())

    def _file_names(self) -> list[str]:
        periodic = (path.name for path in self.path.glob("*.pth") if _PERIODIC.fullmatch(path.name))
        return [*_RUN_FILES, *sorted(periodic)]

    def has_checkpoint(self) -> bool:
        return super().has_checkpoint() and is_finished(self.path) is not None

    def resume(self) -> None:
        """Load the last checkpoint, if it belongs to the same model and the same data."""
        now, then = (portable_config(c) for c in (self.trainer.cfg, stored_config(self.path)))
        now.MODEL.HOI.SCORE_THRESH = then.MODEL.HOI.SCORE_THRESH
        if now.MODEL.HOI.dump() != then.MODEL.HOI.dump():
            raise HOIError(
                f"The run in {self.path} had other MODEL.HOI settings, so it cannot resume. Use "
                f"its own, in {self.path / CONFIG_FILE}, or choose another output folder."
            )
        self.resumed_from = self.get_checkpoint_file()
        state = read_checkpoint(self.resumed_from)
        if state["fingerprint"][_DATA] != self.data_digest:
            raise HOIError(
                f"The run in {self.path} had other {_DATA}, so it cannot resume. Choose another "
                "output folder."
            )
        assign_weights(self.model, state["model"], "The last checkpoint")
        self.trainer.load_state_dict(state)

    def check(self, resume: bool, overwrite: bool) -> None:
        """Raise unless the run may write here. Call it with the folder locked."""
        earlier = self.folder.check(self._file_names(), resume=bool(self.resumed_from))
        if self.resumed_from and self.resumed_from != self.get_checkpoint_file():
            raise HOIError(f"Another run has written to {self.path}. Choose another folder.")
        if self.resumed_from or not earlier:
            return
        # A run that stopped before its first checkpoint has nothing to lose, and starts again.
        can_resume = self.has_checkpoint() or not is_finished(self.path)
        if not (overwrite or (resume and can_resume and not self.has_checkpoint())):
            raise HOIError(
                f"{self.path} already holds a training run. "
                f"{'Continue it with --resume.' if can_resume else 'It cannot resume.'} "
                "Replace it with --overwrite, or choose another output folder."
            )
        weights = self.trainer.cfg.MODEL.WEIGHTS
        if Path(weights).resolve() in [(self.path / name).resolve() for name in earlier]:
            raise HOIError(
                f"The run would delete {weights}, which it starts from. Choose another output "
                "folder."
            )

    def take_over(self) -> None:
        """Remove what an earlier run wrote, unless this one continues it."""
        if not self.resumed_from:
            self.folder.remove(self.folder.check(self._file_names()))
        self.folder.remove(path.name for path in self.path.glob(f".partial-{'[0-9a-f]' * 32}*"))
        self.folder.claim(_RUN_FILES)

    def save(self, name: str, **kwargs: Any) -> None:
        """The pointer moves only once the file is whole, and older files go only after that."""
        if not self.save_to_disk:
            return
        state = self.trainer.state_dict() | {"model": self.model.state_dict()} | kwargs
        self.folder.check([file_name := f"{name}.pth"], resume=True)
        self.folder.claim([file_name])
        with atomic_path(self.path / file_name) as path, path.open("wb") as file:
            try:
                torch.save(state | {"fingerprint": {_DATA: self.data_digest}}, file)
            except RuntimeError as error:
                # PyTorch reports a full disk as a fault in its archive writer.
                raise OSError(
                    f"Could not write {self.path / file_name}. Is the disk full?"
                ) from error
        write_atomically(self.path / LAST_CHECKPOINT, file_name)
        self.folder.remove(sorted(filter(_PERIODIC.fullmatch, self.folder.listed_files()))[:-KEPT])

    def save_final(self) -> None:
        """After the last evaluation, when the trainer's counter stands one past the last step."""
        self.save("model_final", iteration=self.trainer.iter - 1)


def _data_digest(loader: Any) -> str:
    """Checkpoints of format version 1 hold this digest too, so its recipe must not change."""
    digest = hashlib.sha256()
    for entries in getattr(loader, "datasets", []):
        if (record := entries[0].get("hoi")) is not None:
            digest.update(repr((record.vocabulary.objects, record.vocabulary.actions)).encode())
        for entry in entries:
            digest.update(ascii(Path(entry["file_name"]).name).encode())
            for column in ("boxes", "classes", "subjects", "objects", "actions") * ("hoi" in entry):
                digest.update(getattr(entry["hoi"], column).astype("float32").tobytes())
    return digest.hexdigest()
