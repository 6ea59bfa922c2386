#!/usr/bin/env python
"""Rebuild the shipped models, and the activation ranges of their frozen networks."""

import argparse
import logging
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.recipes import (
    CONFIGS,
    add_data_arguments,
    listed_photos,
    register_training_data,
    train,
)
from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.data.images import read_photo
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.data.translate import equivalent_actions, translate
from hoi_d2.engine.calibration import fit_calibration
from hoi_d2.errors import plain_errors
from hoi_d2.evaluation import score_predictions
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.loading import build_fast_model
from hoi_d2.inference.model_folder import (
    MODEL_ZOO,
    SHIPPED_MODELS,
    describe_model,
    model_config,
    save_weights,
)
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.runtime.openvino_runner import ranges_path
from hoi_d2.runtime.quantize import record_ranges

# Each step's config in configs/shipped/, and the step whose weights it starts from.
STEPS = {
    "hico_boxes": None,
    "vcoco_boxes": "hico_boxes",
    "vcoco": "vcoco_boxes",
    "hico": "hico_boxes",
}
CALIBRATION_STRIDE = 15  # every 15th listed photo: 24 in all


def write_ranges(args: argparse.Namespace) -> None:
    cfg = load_config(
        CONFIGS / "shipped/vcoco.yaml", ["MODEL.DEVICE", "cpu", "MODEL.HOI.EXACT", True]
    )
    preprocessing = Preprocessing.from_config(cfg, training=False)
    records = listed_photos(args).records[::CALIBRATION_STRIDE]
    images = [preprocessing(read_photo(args.photos / r.file_name, exif=False)) for r in records]
    for stage in build_fast_model(cfg).children():
        if network := getattr(stage, "network", None):
            ranges = record_ranges(network.load(), map(network.prepare, images))
            save_file({key: rows.half() for key, rows in ranges.items()}, ranges_path(network.repo))


def held_out_calibration(name: str, args: argparse.Namespace) -> tuple[float, float]:
    """From a twin of the model that never saw a third of the photos."""
    photos, cfg = listed_photos(args), load_config(CONFIGS / f"shipped/{name}.yaml")
    held = photos.records[::3]
    rest = [record for record in photos.records if record not in held]
    register_hoi_dataset(f"{name}_fit", photos.replace(records=rest), args.photos)
    datasets = [f"{name}_fit", *cfg.DATASETS.TRAIN[1:]]
    twin = args.output / f"{name}_twin"
    train(f"shipped/{name}.yaml", twin, args.output / str(STEPS[name]), "DATASETS.TRAIN", datasets)

    predictor = HOIPredictor.from_pretrained(twin, threshold=0)
    vocabulary = predictor.vocabulary
    truth = photos.replace(records=[translate(r, vocabulary) for r in held], vocabulary=vocabulary)
    # V-COCO's labels can judge only the verbs that V-COCO has.
    judged = equivalent_actions(photos.vocabulary, vocabulary).sum(axis=0) > 0
    found = predictor.stream(args.photos / record.file_name for record in held)
    guesses = [record.select_interactions(judged[record.actions]) for record in found]
    return fit_calibration(score_predictions(truth, guesses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_arguments(parser)
    parser.add_argument("--output", type=Path, default="output/shipped", help="resumes its runs")
    parser.add_argument("--ranges", action="store_true", help="record the int8 ranges again first")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    register_training_data(args)
    if args.ranges:
        write_ranges(args)
    for name, start in STEPS.items():
        train(f"shipped/{name}.yaml", args.output / name, args.output / start if start else None)
    for name in SHIPPED_MODELS:
        model = HOIPredictor.from_pretrained(args.output / name).model
        model.roi_heads.calibration.copy_(torch.tensor(held_out_calibration(name, args)))
        describe_model(MODEL_ZOO / name, model_config(args.output / name), model)
        save_weights(MODEL_ZOO / name, model)


if __name__ == "__main__":
    with plain_errors():
        main()
