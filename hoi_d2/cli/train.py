"""`hoi-d2 train`: fine-tune a model on the user's own annotations."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

import click

from hoi_d2.cli.file_options import (
    FILE_OR_FOLDER,
    activity_boxes_option,
    coco_instances_option,
    echo,
    images_option,
    names_option,
)
from hoi_d2.cli.model_options import model_options
from hoi_d2.errors import HOIError


@click.command()
@click.option(
    "--annotations",
    required=True,
    type=FILE_OR_FOLDER,
    help="A folder with a subfolder of photos for each activity, or labels in any known format.",
)
@images_option
@click.option(
    "--output",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Becomes the model folder.",
)
@model_options
@activity_boxes_option
@names_option("--labelled-verbs", "Only these verbs are labelled wherever they occur.")
@names_option("--labelled-objects", "Only these objects are boxed wherever they occur.")
@click.option(
    "--detector",
    metavar="train|given|NAME|DIR",
    help="Train a whole detector too, use given boxes, or name a transformers detector.",
)
@click.option(
    "--validation-share",
    metavar="SHARE",
    type=click.FloatRange(0, 0.5, min_open=True),
    default=0.2,
    show_default=True,
    help="Held out to choose the best weights and to calibrate scores.",
)
@click.option("--epochs", metavar="N", type=click.IntRange(1), help="[default: to suit the data]")
@click.option("--seed", metavar="N", type=click.IntRange(0, 2**31 - 1), default=0)
@coco_instances_option
@click.option("--resume", is_flag=True, help="Continue the run in the output folder.")
@click.option("--overwrite", is_flag=True, help="Replace the run in the output folder.")
def train(
    annotations: Path,
    images: Path | None,
    activity_boxes: tuple[str, ...] | None,
    labelled_verbs: tuple[str, ...] | None,
    labelled_objects: tuple[str, ...] | None,
    coco_instances: Path | None,
    resume: bool,
    overwrite: bool,
    **options: Any,
) -> None:
    """
    Train on your own sorted or labelled photos, starting from --model.

    Listed photos without interactions are negatives. Unlisted photos are ignored.
    """
    from hoi_d2.data.activity_boxes import boxes_as_activities, no_interactions
    from hoi_d2.data.formats import read_annotations
    from hoi_d2.data.partial import Labelled

    logging.basicConfig(format="%(message)s")
    labels = read_annotations(
        annotations, coco_instances, split="train", images=images, need_boxes=False
    )
    if activity_boxes:
        labels = boxes_as_activities(labels, activity_boxes)
    if not any(map(len, labels.records)):
        raise HOIError(no_interactions(labels, images))
    labels = labels.replace(labelled=Labelled(labelled_verbs, labelled_objects))
    labels.labelled.check(labels.vocabulary)
    images = images or labels.find_photos()

    from hoi_d2.engine.finetune import FineTuning
    from hoi_d2.engine.report import REPORT

    for name in ("engine.caching", "engine.finetune", "modeling.pretrained.phrases"):
        logging.getLogger(f"hoi_d2.{name}").setLevel(logging.INFO)
    report = FineTuning(labels, images, **options).run(resume=resume, overwrite=overwrite)

    echo(f"{report.text()}\nThe mistakes, in pictures: {options['output'] / REPORT}")
    model = str(options["output"])
    # A bare `hico` or `vcoco` would name the shipped model.
    model = os.path.join(".", model) if model in ("hico", "vcoco") else model
    command = ["hoi-d2", "predict", str(images), "--model", model]
    if options["detector"] == "given":
        command += ["--boxes", str(annotations)]
    echo(f"\nThe model is in {model}. Next:\n\n    {shlex.join(command)}")
