#!/usr/bin/env python
"""Rebuild the shipped models, and the other fitted files of the package."""

import argparse
import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from benchmarks import box_judge, phrase_bank
from benchmarks.recipes import (
    CONFIGS,
    PEOPLE_LABELS,
    add_data_arguments,
    listed_photos,
    people_lines,
    register_training_data,
    train,
)
from hoi_d2.data.catalog import get_annotations, register_hoi_dataset
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.images import read_photo
from hoi_d2.data.mapper import Sample
from hoi_d2.data.translate import translate
from hoi_d2.engine.activities import people_in, save_everyday
from hoi_d2.engine.caching import fill_caches
from hoi_d2.engine.calibration import fit_calibration
from hoi_d2.engine.finetune import RECIPES
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.errors import plain_errors
from hoi_d2.evaluation import score_predictions
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.loading import build_fast_model, resolved
from hoi_d2.inference.model_folder import (
    MODEL_ZOO,
    SHIPPED_MODELS,
    describe_model,
    model_config,
    save_weights,
)
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.modeling.pretrained.owl import open_network
from hoi_d2.runtime.openvino_runner import ranges_path
from hoi_d2.runtime.quantize import record_ranges

# Each step's config in configs/shipped/, and the step whose weights it starts from.
STEPS = {
    "hico_boxes": None,
    "vcoco_boxes": "hico_boxes",
    "vcoco": "vcoco_boxes",
    "hico": "hico_boxes",
}
HELD_OUT_STRIDE = 3
CALIBRATION_STRIDE = 15  # every 15th listed photo: 24 in all


def write_ranges(args: argparse.Namespace) -> None:
    cfg = load_config(
        CONFIGS / "shipped/vcoco.yaml", ["MODEL.DEVICE", "cpu", "MODEL.HOI.EXACT", True]
    )
    model: Any = build_fast_model(cfg)
    files = [args.photos / r.file_name for r in listed_photos(args).records[::CALIBRATION_STRIDE]]
    originals = [torch.from_numpy(read_photo(file, exif=False)).permute(2, 0, 1) for file in files]
    images = model.photos([{"image": image} for image in originals]).rgb
    networks = model.box_source.detector.network, model.feature_source.network
    for network in (*networks, open_network(cfg.MODEL.HOI.OPEN_DETECTOR)):
        ranges = record_ranges(network.load(), map(network.prepare, images))
        save_file({key: rows.half() for key, rows in ranges.items()}, ranges_path(network.repo))


def write_judge(name: str, args: argparse.Namespace) -> None:
    """From another third of the model-labelled photos than the one that the twin holds out."""
    cfg = load_config(CONFIGS / "shipped/hico.yaml", ["MODEL.HOI.BOXES.WRAPPERS", [name]])
    model: Any = build_fast_model(resolved(cfg))
    records = read_annotations(PEOPLE_LABELS).records[1::HELD_OUT_STRIDE]
    records = [translate(record, model.vocabulary) for record in records]
    box_judge.write_judge(name, *box_judge.gather(model.eval(), records, args.people))


def train_twin(name: str, args: argparse.Namespace) -> HOITrainer:
    """The model again, without a third of its first data set, which it registers as held out."""
    main, *others = load_config(CONFIGS / f"shipped/{name}.yaml").DATASETS.TRAIN
    photos, folder = get_annotations(main), args.people if "people" in main else args.photos
    held = photos.records[::HELD_OUT_STRIDE]
    parts = {"held": held, "fit": [record for record in photos.records if record not in held]}
    for part, records in parts.items():
        register_hoi_dataset(f"{name}_{part}", photos.replace(records=records), folder)
    datasets = "DATASETS.TRAIN", [f"{name}_fit", *others]
    twin, start = args.output / f"{name}_twin", args.output / str(STEPS[name])
    return train(f"shipped/{name}.yaml", twin, start, *datasets)


def held_out_samples(name: str, twin: HOITrainer, crops: int = 0) -> Iterator[Sample]:
    cfg = twin.cfg.clone()
    cfg.MODEL.HOI.FEATURES.CROPS = crops
    loader = twin.build_test_loader(cfg, f"{name}_held")
    fill_caches(cfg, build_fast_model(cfg), loader)
    return chain.from_iterable(loader)


@torch.inference_mode()
def held_out_calibration(name: str, twin: HOITrainer) -> Tensor:
    truth, model = get_annotations(f"{name}_held"), twin.model.eval()
    guesses = [
        translate(model([sample])[0]["hoi"], truth.vocabulary).replace(file_name=record.file_name)
        for sample, record in zip(held_out_samples(name, twin), truth.records, strict=True)
    ]
    return torch.tensor(fit_calibration(score_predictions(truth, guesses)))


def write_bank(twin: HOITrainer) -> None:
    """From the calibrated twin of the hico model."""
    lines, model, cfg = people_lines(), twin.model.eval(), twin.cfg
    phrases, bank = phrase_bank.background(model, cfg, lines)
    photos = zip(held_out_samples("hico", twin, crops=2), lines[::HELD_OUT_STRIDE], strict=True)
    bank.weights = phrase_bank.fit_weights(phrase_bank.gather(model, cfg, phrases, bank, photos))
    bank.save(cfg.MODEL.HOI.FEATURES.SOURCE)


def write_everyday_people(twin: HOITrainer) -> None:
    """From the photos that the twin of the hico model holds out, whose crops are stored by now."""
    cfg = twin.cfg.clone()
    cfg.merge_from_file(str(RECIPES / "activities.yaml"))
    cfg.MODEL.HOI.VOCABULARY = "vcoco"  # Any that has actions without an object would do.
    model: Any = build_fast_model(cfg).eval()
    people = (people_in(model, sample) for sample in held_out_samples("hico", twin, crops=2))
    save_everyday(people, cfg.MODEL.HOI.FEATURES.SOURCE)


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
    if not args.output.exists():
        for name in ("CloseLook", "OneLook"):
            write_judge(name, args)
    for name, start in STEPS.items():
        train(f"shipped/{name}.yaml", args.output / name, args.output / start if start else None)
    for name in SHIPPED_MODELS:
        model, twin = HOIPredictor.from_pretrained(args.output / name).model, train_twin(name, args)
        calibration = held_out_calibration(name, twin)
        for each in (model, twin.model):
            each.roi_heads.calibration.copy_(calibration)
        describe_model(MODEL_ZOO / name, model_config(args.output / name), model)
        save_weights(MODEL_ZOO / name, model)
        if name == "hico":
            write_bank(twin)
            write_everyday_people(twin)


if __name__ == "__main__":
    with plain_errors():
        main()
