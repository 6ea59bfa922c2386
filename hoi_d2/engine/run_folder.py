"""Guarding the work in the output folder of a training run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hoi_d2.engine.checkpoints import FINAL, POINTER, last_checkpoint, periodic_checkpoints
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, locked_folder
from hoi_d2.inference.model_folder import CONFIG_FILE, FORMAT_FILE
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE


class RunFolder:
    """
    Creating one refuses a folder with work in it, unless the caller resumes or overwrites that
    work. Nothing changes before `opened`, so that a typing mistake costs nothing.

    Args:
        weights: the file that the run starts from, if any.

    Attributes:
        checkpoint: the one to resume from, if any.
    """

    def __init__(self, path: PathLike, weights: str, *, resume: bool, overwrite: bool) -> None:
        self.path = Path(path)
        self.checkpoint = last_checkpoint(path) if resume else None
        self._earlier = self._work()
        if self.checkpoint or not self._earlier:
            return
        if not overwrite:
            go_on = "Continue it with --resume." if last_checkpoint(path) else "It cannot resume."
            raise HOIError(
                f"{path} already holds {next(iter(self._earlier)).name}. {go_on} Replace it with "
                "--overwrite, or choose another output folder."
            )
        if Path(weights).resolve() in [file.resolve() for file in self._earlier]:
            raise HOIError(
                f"The run would delete {weights}, which it starts from. Choose another output "
                "folder."
            )

    def _work(self) -> dict[Path, int]:
        """The files that a new run would replace, with the times of their last changes."""
        names = [POINTER, FINAL, WEIGHTS_FILE]
        # A run describes itself before its first step, so a config without that mark is the user's.
        if not (self.path / FORMAT_FILE).exists():
            names.append(CONFIG_FILE)
        files = [*(self.path / name for name in names), *periodic_checkpoints(self.path)]
        return {file: file.stat().st_mtime_ns for file in files if file.exists()}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Keep other runs out, and remove what is to be overwritten."""
        with locked_folder(self.path, ".train.lock"):
            # Filling the feature cache can take hours, in which another run may have come and gone.
            if self._work() != self._earlier:
                raise HOIError(f"Another run has written to {self.path}. Choose another folder.")
            replaced = [] if self.checkpoint else [*self._earlier, self.path / "metrics.json"]
            for file in [*self.path.glob(".partial-*"), *replaced]:
                file.unlink(missing_ok=True)
            yield
