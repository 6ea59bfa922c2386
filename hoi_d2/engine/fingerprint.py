"""What a resumed run must share with the run that it continues."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

_FREE_KEYS = "EXACT", "NEW_PARTS", "SCORE_THRESH", "VOCABULARY"


def run_fingerprint(cfg: CfgNode, datasets: Sequence[Sequence[dict[str, Any]]]) -> dict[str, str]:
    """Digests, under the names by which a message calls them."""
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
