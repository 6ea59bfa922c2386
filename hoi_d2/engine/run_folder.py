"""Guarding the work in the output folder of a training run."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from hoi_d2.engine.checkpoints import FINAL, POINTER, last_checkpoint, periodic_checkpoints
from hoi_d2.engine.model_folder import CONFIG_FILE, FORMAT_FILE
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.modeling.hub import WEIGHTS_FILE

_FREE_KEYS = "EXACT", "NEW_PARTS", "SCORE_THRESH", "VOCABULARY"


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
    continues = resume and last_checkpoint(folder)
    if earlier and not continues and not overwrite:
        go_on = "Continue it with --resume." if last_checkpoint(folder) else "It cannot resume."
        raise HOIError(
            f"{folder} already holds {earlier[0].name}. {go_on} Replace it with --overwrite, or "
            "choose another output folder."
        )

    def clear() -> None:
        doomed = list(folder.glob(".partial-*"))
        for path in doomed if continues else [*doomed, *earlier, folder / "metrics.json"]:
            path.unlink(missing_ok=True)

    return clear


def run_fingerprint(cfg: CfgNode, datasets: Sequence[Sequence[dict[str, Any]]]) -> dict[str, str]:
    """Digests of what a resumed run must share with the run that it continues."""
    settings = {key: value for key, value in cfg.MODEL.HOI.items() if key not in _FREE_KEYS}
    data = hashlib.sha256()
    for entries in datasets:
        if (record := entries[0].get("hoi")) is not None:
            data.update(repr((record.vocabulary.objects, record.vocabulary.actions)).encode())
        for entry in entries:
            data.update(ascii(Path(entry["file_name"]).name).encode())
            for column in ("boxes", "classes", "subjects", "objects", "actions") * ("hoi" in entry):
                data.update(getattr(entry["hoi"], column).astype("float32").tobytes())
    return {
        "MODEL.HOI settings": hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest(),
        "training photos or labels": data.hexdigest(),
    }
