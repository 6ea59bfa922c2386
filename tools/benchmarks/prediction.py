"""Prediction against stock DETR-R50, through the command and through Python."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.measuring import Row, photos_of, predict_each, row, run_command, seconds
from hoi_d2.data.images import read_photo
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.modeling.pretrained.hub import fetch_folder
from hoi_d2.structures import HOIRecord

PHOTOS = 60
BASELINE_STRIDE = 6  # The slow paths see an even sample of the photos.
# The throughput of the default and of --fast, against the baseline's.
TARGETS = {"VNNI": ("5", "16"), "no VNNI": ("2.2", "6.5"), "GPU": (None, "4")}


def cpu_kind() -> str:
    return "VNNI" if "vnni" in Path("/proc/cpuinfo").read_text() else "no VNNI"


@torch.inference_mode()
def baseline_seconds(photos: list[Path], device: torch.device) -> float:
    """For each photo: the stock model and its own image processor, in eager float32."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = fetch_folder("facebook/detr-resnet-50", "preprocessor_config.json")
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder).eval().to(device)

    def detect(path: Path) -> None:
        inputs = processor(images=Image.open(path).convert("RGB"), return_tensors="pt")
        processor.post_process_object_detection(model(**inputs.to(device)))[0]["boxes"].cpu()

    detect(photos[0])
    return seconds(lambda: list(map(detect, photos))) / len(photos)


def run(data: Path) -> Iterator[Row]:
    photos = photos_of(data, PHOTOS)
    sample = photos[::BASELINE_STRIDE]
    predictor = HOIPredictor.from_pretrained("hico")
    predictor(photos[:2])
    baseline = baseline_seconds(sample, predictor.model.device)

    with TemporaryDirectory() as scratch:
        command = partial(run_command, "predict", "--overwrite", "--output", scratch)
        single = sorted(command(photos[0])[0] for _ in range(3))[1]
        single_fast = sorted(command(photos[0], "--fast")[0] for _ in range(3))[1]
        per_photo, peak = predict_each(photos, "--output", scratch)
        fast, _ = predict_each(photos, "--output", scratch, "--fast")
    # The baseline's time wanders with the cost of fresh memory, so its better turn counts.
    baseline = min(baseline, baseline_seconds(sample, predictor.model.device))
    yield row("Baseline: stock DETR-R50 alone", 1000 * baseline, "ms/photo")
    targets = TARGETS["GPU" if predictor.model.device.type == "cuda" else cpu_kind()]
    yield row(f"`predict` on {PHOTOS} photos, start-up aside", 1000 * per_photo, "ms/photo")
    yield row("Its throughput against the baseline", baseline / per_photo, "x", targets[0])
    yield row("With `--fast`", 1000 * fast, "ms/photo")
    yield row("With `--fast`, against the baseline", baseline / fast, "x", targets[1])
    yield row("Peak memory of `predict`", peak, "GB", "< 2.5")
    yield row("`predict` on one photo, whole command", single, "s", "< 1.5")
    yield row("The same with `--fast`", single_fast, "s")
    yield row("`hoi-d2 --help`", seconds(partial(run_command, "--help"), 5), "s", "< 0.3")

    def each(function: Callable[..., object]) -> float:
        function(sample[0])
        return 1000 * seconds(lambda: [function(path) for path in sample]) / len(sample)

    yield row("Python, one photo a call", each(predictor), "ms/photo")
    yield from _head(predictor, photos[0])


@torch.inference_mode()
def _head(predictor: HOIPredictor, photo: Path) -> Iterator[Row]:
    random = np.random.default_rng(0)
    corners = random.uniform(0, 300, (30, 2))
    crowd = HOIRecord(
        vocabulary=predictor.vocabulary,
        width=640,
        height=480,
        boxes=np.concatenate([corners, corners + random.uniform(20, 180, (30, 2))], axis=1),
        classes=np.array([predictor.vocabulary.person] * 15 + list(range(1, 16))),
    )
    image = predictor.preprocessing(read_photo(photo))
    inputs = [{"image": image, "boxes": crowd, "width": 640, "height": 480}]
    predictor.model.run_stages(inputs)
    elapsed = seconds(lambda: predictor.model(inputs), 21)
    yield row("The head on 15 people and 15 objects", 1000 * elapsed, "ms", "< 40")
