#!/usr/bin/env python
"""Rebuild the shipped models, and the activation ranges of their frozen networks."""

import argparse
import logging
import shutil
from pathlib import Path

from safetensors.torch import save_file

from benchmarks.recipes import (
    CONFIGS,
    add_data_arguments,
    listed_photos,
    register_training_data,
    train,
)
from hoi_d2.data.images import read_photo
from hoi_d2.data.mapper import Preprocessing
from hoi_d2.engine.building import build_fresh_model
from hoi_d2.engine.configuration import load_config
from hoi_d2.engine.model_folder import MODEL_FILES, MODEL_ZOO, SHIPPED_MODELS
from hoi_d2.errors import plain_errors
from hoi_d2.runtime.converted import ranges_path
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
    cfg = load_config(CONFIGS / "shipped/vcoco.yaml", ["MODEL.DEVICE", "cpu"])
    preprocessing = Preprocessing.from_config(cfg, training=False)
    records = listed_photos(args).records[::CALIBRATION_STRIDE]
    images = [preprocessing(read_photo(args.photos / r.file_name, exif=False)) for r in records]
    for stage in build_fresh_model(cfg, training=False).children():
        if network := getattr(stage, "network", None):
            ranges = record_ranges(network.load(), map(network.prepare, images))
            save_file(
                {key: rows.half() for key, rows in ranges.items()}, ranges_path(network.source)
            )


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
        (MODEL_ZOO / name).mkdir(exist_ok=True)
        for file_name in MODEL_FILES:
            shutil.copyfile(args.output / name / file_name, MODEL_ZOO / name / file_name)


if __name__ == "__main__":
    with plain_errors():
        main()
