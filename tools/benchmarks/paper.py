"""The paper's VGG16 model against itself on plain PyTorch, as release 0.1.0 ran it."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Row, photos_of, predict_each, row
from benchmarks.recipes import CONFIGS
from hoi_d2.environment import variable

STEPS, PHOTOS = 7, 8


def step_seconds(data: Path, folder: str, exact: bool) -> float:
    command = [
        *(sys.executable, CONFIGS.with_name("tools") / "train_net.py"),
        *("--config-file", CONFIGS / "hico_gat.yaml"),
        *("--dataset", "photos", data / "vcoco-mini/train.json", data / "vcoco-mini/images"),
        *("DATASETS.TRAIN", ["photos"], "DATASETS.TEST", [], "MODEL.HOI.VOCABULARY", "hico"),
        *("SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", STEPS, "SEED", 0),
        *("MODEL.HOI.EXACT", exact, "OUTPUT_DIR", folder),
    ]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return json.loads(Path(folder, "metrics.json").read_text().splitlines()[-1])["time"]


def photo_seconds(data: Path, folder: str, exact: bool) -> float:
    options = "--model", folder, "--output", f"{folder}/out", *["--exact"] * exact
    return predict_each(photos_of(data, PHOTOS), *options)[0]


def run(data: Path) -> Iterator[Row]:
    with TemporaryDirectory() as plain, TemporaryDirectory() as quick:
        for name, measure in ("a training step", step_seconds), ("a photo", photo_seconds):
            with variable("THP_MEM_ALLOC_ENABLE", "0"):
                before = measure(data, plain, True)
            now = measure(data, quick, False)
            yield row(f"The paper's model, {name}", now, "s")
            yield row("Against plain PyTorch", before / now, "x", "2")
