"""Training steps through the trainer, with and without the cache."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.measuring import Row, row, seconds
from benchmarks.recipes import CONFIGS
from hoi_d2.data.catalog import get_annotations, register_hoi_dataset
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.inference.config_files import load_config

HICO_SAMPLES = 37_633


def _trainer(config: str, folder: str, steps: int, *options: Any) -> HOITrainer:
    shared = [
        *("DATASETS.TRAIN", ["photos"], "DATASETS.TEST", [], "MODEL.HOI.VOCABULARY", "hico"),
        *("OUTPUT_DIR", folder, "SOLVER.MAX_ITER", steps, "SEED", 0),
    ]
    return HOITrainer(load_config(CONFIGS / config, [*shared, *options]), overwrite=True)


def _step_seconds(trainer: HOITrainer) -> tuple[float, float]:
    """For each sample of a finished run, warm-up aside: the step, and the wait for its data."""
    size = trainer.cfg.SOLVER.IMS_PER_BATCH
    steps = [value for value, _ in trainer.storage.history("time").values()]
    waits = [value for value, _ in trainer.storage.history("data_time").values()][-len(steps) :]
    return sum(steps) / len(steps) / size, sum(waits) / len(waits) / size


def run(data: Path) -> Iterator[Row]:
    register_hoi_dataset("photos", data / "vcoco-mini/train.json", data / "vcoco-mini/images")
    with TemporaryDirectory() as folder:
        repeats = HICO_SAMPLES / len(get_annotations("photos").records)
        one_epoch = "SOLVER.EPOCHS", 1, "DATASETS.TRAIN_REPEATS", [repeats]
        edge = _trainer("hico_edge_gat.yaml", folder, 0, *one_epoch)
        epoch = seconds(edge.train)
        cached, waiting = _step_seconds(edge)
        options = "DATALOADER.CACHE_FROZEN", False, "SOLVER.IMS_PER_BATCH", 8
        plain = _trainer("hico_edge_gat.yaml", folder, 6, *options)
        plain.train()
        uncached, _ = _step_seconds(plain)
        yield row("Edge model, training from the cache", 1000 * cached, "ms/sample")
        yield row("Share of that spent waiting for data", 100 * waiting / cached, "%")
        yield row("Against training without the cache", uncached / cached, "x", "20")
        yield row(f"An epoch of {HICO_SAMPLES:,} samples", epoch / 60, "min", "< 10")
