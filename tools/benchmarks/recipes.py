"""The data and the training runs that the model builder and the accuracy study share."""

import argparse
from pathlib import Path
from typing import Any

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.images import photo_size
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.inference.config_files import load_config

CONFIGS = Path(__file__).parents[2] / "configs"


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--hico", type=Path, required=True, help="HICO-DET's instances_train2015.json")
    add("--vcoco", type=Path, required=True, help="V-COCO's instances_vcoco_trainval.json")
    add("--photos", type=Path, required=True, help="COCO's train2014, or just the listed photos")
    add("--sizes", type=Path, help="JSON of COCO id to [width, height], for photos not at hand")


def _listed_ids() -> set[int]:
    lines = (CONFIGS / "shipped/photo_ids.txt").read_text().splitlines()
    return {int(line) for line in lines if not line.startswith("#")}


def listed_photos(args: argparse.Namespace) -> Annotations:
    trainval, ids = read_annotations(args.vcoco), _listed_ids()
    records = zip(trainval.image_ids, trainval.records, strict=True)
    return trainval.replace(records=[record for image_id, record in records if image_id in ids])


def register_training_data(args: argparse.Namespace) -> None:
    """Registers "hico_boxes", "vcoco_photos" (the listed photos) and "vcoco_boxes" (the rest)."""
    trainval, ids = read_annotations(args.vcoco), _listed_ids()
    sizes = DataFile(args.sizes).decode(dict[str, tuple[int, int]]) if args.sizes else {}
    records = []
    for image_id, record in zip(trainval.image_ids, trainval.records, strict=True):
        size = sizes.get(str(image_id)) if sizes else photo_size(args.photos / record.file_name)
        if size and image_id not in ids:
            records.append(record.replace(width=size[0], height=size[1]))
    register_hoi_dataset("vcoco_boxes", trainval.replace(records=records), args.photos)
    register_hoi_dataset("vcoco_photos", listed_photos(args), args.photos)
    register_hoi_dataset("hico_boxes", args.hico, "")


def train(config: str, output: Path, start: Path | None, *options: Any) -> HOITrainer:
    """Run, or finish, one training from the model folder `start`."""
    overrides = ["OUTPUT_DIR", str(output), "MODEL.WEIGHTS", str(start or ""), *options]
    trainer = HOITrainer(load_config(CONFIGS / config, overrides), resume=True)
    trainer.train()
    return trainer
