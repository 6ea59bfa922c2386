"""Guarding the output folder of a training run."""

from collections.abc import Callable
from pathlib import Path

from hoi_d2.engine.checkpoints import FINAL, POINTER, last_checkpoint, periodic_checkpoints
from hoi_d2.engine.model_folder import CONFIG_FILE, FORMAT_FILE
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.modeling.pretrained import WEIGHTS_FILE


def claim_folder(folder: PathLike, *, resume: bool, overwrite: bool) -> Callable[[], None]:
    """
    Refuse a folder with work in it, unless the caller resumes or overwrites that work.

    Returns:
        A function that removes what is to be overwritten. Call it once the new run is known to
        start, so that a typing mistake costs nothing.
    """
    folder = Path(folder)
    names = POINTER, FINAL, WEIGHTS_FILE
    earlier = [path for name in names if (path := folder / name).exists()]
    earlier += periodic_checkpoints(folder)
    # A run describes itself before its first step, so a config without that mark is the user's.
    described = (folder / FORMAT_FILE).exists()
    if not described and (folder / CONFIG_FILE).exists():
        earlier.append(folder / CONFIG_FILE)
    # A run that was killed before its first checkpoint has a log of metrics, and starts again.
    continues = resume and (last_checkpoint(folder) or (folder / "metrics.json").exists())
    if earlier and not continues and not overwrite:
        raise HOIError(
            f"{folder} already holds {earlier[0].name}. Continue that run with --resume, replace "
            "it with --overwrite, or choose another output folder."
        )

    def clear() -> None:
        doomed = list(folder.glob(".partial-*"))
        for path in doomed if continues else [*doomed, *earlier, folder / "metrics.json"]:
            path.unlink(missing_ok=True)

    return clear
