"""The paper's VGG16 model against itself on plain PyTorch, which `MODEL.HOI.EXACT` gives."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Row, photos_of, row, seconds
from benchmarks.training import make_trainer, step_seconds
from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.inference.predictor import HOIPredictor


def run(data: Path) -> Iterator[Row]:
    register_hoi_dataset("photos", data / "vcoco-mini/train.json", data / "vcoco-mini/images")
    photos, steps, calls = photos_of(data, 4), {}, {}
    for exact in True, False:
        with TemporaryDirectory() as folder:
            options = "SOLVER.IMS_PER_BATCH", 1, "DATALOADER.NUM_WORKERS", 0
            trainer = make_trainer("hico_gat.yaml", folder, 6, *options, "MODEL.HOI.EXACT", exact)
            trainer.train()
            steps[exact], _ = step_seconds(trainer)
            predictor = HOIPredictor.from_pretrained(folder, exact=exact)
            predictor(photos[:2])
            calls[exact] = seconds(partial(predictor, photos)) / len(photos)
    for name, times in ("a training step of one photo", steps), ("a photo", calls):
        yield row(f"The paper's model, {name}", times[False], "s")
        yield row("Against plain PyTorch", times[True] / times[False], "x", "2")
