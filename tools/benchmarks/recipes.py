"""The data and the training runs that the model builder and the accuracy study share."""

import argparse
import gzip
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.images import photo_size
from hoi_d2.data.translate import translate
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.inference.config_files import load_config
from hoi_d2.structures import NO_INTERACTION, Action, Vocabulary

CONFIGS = Path(__file__).parents[2] / "configs"
PEOPLE_LABELS = CONFIGS.with_name("tools") / "labels/coco_people.jsonl.gz"


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--hico", type=Path, required=True, help="HICO-DET's instances_train2015.json")
    add("--vcoco", type=Path, required=True, help="V-COCO's instances_vcoco_trainval.json")
    add("--photos", type=Path, required=True, help="COCO's train2014, or just the listed photos")
    add("--people", type=Path, required=True, help="COCO's val2014, or just the labelled photos")
    add("--sizes", type=Path, help="JSON of COCO id to [width, height], for photos not at hand")


def _listed_ids() -> set[int]:
    lines = (CONFIGS / "shipped/photo_ids.txt").read_text().splitlines()
    return {int(line) for line in lines if not line.startswith("#")}


def listed_photos(args: argparse.Namespace) -> Annotations:
    trainval, ids = read_annotations(args.vcoco), _listed_ids()
    records = zip(trainval.image_ids, trainval.records, strict=True)
    return trainval.replace(records=[record for image_id, record in records if image_id in ids])


def people_lines() -> list[dict[str, Any]]:
    with gzip.open(PEOPLE_LABELS) as lines:
        return list(map(json.loads, lines))


def without(full: Vocabulary, hidden: Collection[Action]) -> Vocabulary:
    seen = tuple(action for action in full.actions if action not in hidden)
    named = [(full.actions[action], thing) for action, thing in full.combinations]
    kept = tuple((seen.index(action), thing) for action, thing in named if action in seen)
    return Vocabulary(full.objects, seen, kept)


def labelled_people(*hidden: str) -> Annotations:
    """
    The model-labelled photos, which judge every verb of HICO-DET but `hidden`. The object of a
    pair that could not be judged is no negative.
    """
    vocabulary = without(hico_vocabulary(), [Action(verb) for verb in (NO_INTERACTION, *hidden)])
    people, records = read_annotations(PEOPLE_LABELS), []
    for record, line in zip(people.records, people_lines(), strict=True):
        marks = np.array([bool(instance.get("unlabelled")) for instance in line["instances"]])
        rows = [row for _, row in line["unsure"] if record.classes[row] != record.vocabulary.person]
        marks[rows] = True
        records.append(translate(record.replace(unlabelled=marks), vocabulary))
    return people.replace(records=records, vocabulary=vocabulary)


def register_training_data(args: argparse.Namespace) -> None:
    """
    Registers "hico_boxes", "vcoco_photos" (the listed photos), "vcoco_boxes" (the rest),
    "people_photos" and "people_photos_vcoco".
    """
    register_hoi_dataset("people_photos", labelled_people(), args.people)
    # V-COCO's "look" is far wider than "watch", so a pair without that is no negative for it.
    register_hoi_dataset("people_photos_vcoco", labelled_people("watch"), args.people)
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
