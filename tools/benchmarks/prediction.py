"""Prediction against stock DETR-R50, through the command and through Python."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.measuring import Row, row, run_command, seconds
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.images import read_photo
from hoi_d2.engine.predictor import HOIPredictor
from hoi_d2.modeling.hub import fetch_folder
from hoi_d2.runtime.converted import OpenVINOStandIn
from hoi_d2.structures import HOIRecord

PHOTOS = 100
BASELINE_STRIDE = 8  # The slow paths see an even sample of the photos.


def photos_of(data: Path, count: int) -> list[Path]:
    """Original COCO files, none of which any setting was tuned on."""
    records = read_annotations(data / "vcoco-mini/dev.json").records[:count]
    return [data / "vcoco-mini/images" / record.file_name for record in records]


def linked_folder(folder: Path, photos: list[Path], count: int) -> Path:
    folder.mkdir()
    for number, path in zip(range(count), cycle(photos)):
        shutil.copyfile(path, folder / f"{number:04d}.jpg")
    return folder


@torch.inference_mode()
def baseline_seconds(photos: list[Path], device: torch.device) -> float:
    """For each photo: the stock model and its own image processor, in eager float32."""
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
    yield row("Baseline: stock DETR-R50 alone", 1000 * baseline, "ms/photo")

    with TemporaryDirectory() as scratch:
        command = partial(run_command, "predict", "--overwrite", "--output", Path(scratch, "out"))
        folder = linked_folder(Path(scratch, "photos"), photos, PHOTOS)
        single = sorted(command(photos[0])[0] for _ in range(3))[1]
        plain, peak = command(folder, "--no-overlay")
        drawn, _ = command(folder)
    per_photo = (drawn - single) / (PHOTOS - 1)
    yield row(f"`predict` on {PHOTOS} photos, start-up aside", 1000 * per_photo, "ms/photo")
    yield row("Its throughput against the baseline", baseline / per_photo, "x", "10")
    yield row(
        "Time that overlays add", 100 * ((drawn - single) / (plain - single) - 1), "%", "< 35"
    )
    yield row("Its peak memory", peak, "GB", "< 2.5")
    yield row("`predict` on one photo, whole command", single, "s", "< 5")
    yield row("`hoi-d2 --help`", seconds(partial(run_command, "--help"), 5), "s", "< 0.3")

    def each(function: Callable[..., object]) -> float:
        function(sample[0])
        return 1000 * seconds(lambda: [function(path) for path in sample]) / len(sample)

    yield row("Python, one photo a call", each(predictor), "ms/photo")
    yield from _head(predictor, photos[0])

    if predictor.model.device.type != "cpu":
        return
    # Where the ratio comes from: each row changes one thing.
    images = {path: predictor.preprocessing(read_photo(path)) for path in sample}
    for name, stage in predictor.model.stages.items():
        network = stage.network
        assert network is not None
        part = "Detector at 480 pixels" if name == "box_source" else "SigLIP"
        fast = network.stand_in
        unquantised = OpenVINOStandIn(network, int8=False)
        ways = {"PyTorch float32": None, "OpenVINO float32": unquantised, "default": fast}
        for way, network.stand_in in ways.items():
            timed = each(lambda path, network=network: network([images[path]]))
            yield row(f"{part}, {way}", timed, "ms/photo")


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
    sample = {"image": predictor.preprocessing(read_photo(photo)), "boxes": crowd}
    predictor.model.look([sample])
    inputs = [sample | {"width": 640, "height": 480}]
    elapsed = seconds(lambda: predictor.model(inputs), 21)
    yield row("The head on 15 people and 15 objects", 1000 * elapsed, "ms", "< 40")
