"""`hoi-d2 train`: fine-tune a model on the user's own annotations."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

import click

from hoi_d2.cli.file_options import EXISTING_FILE, EXISTING_FOLDER, coco_instances_option, echo
from hoi_d2.cli.model_options import model_options


@click.command()
@click.option("--annotations", required=True, type=EXISTING_FILE, help="In any supported format.")
@click.option(
    "--images",
    required=True,
    metavar="DIR",
    type=EXISTING_FOLDER,
    help="The folder to which the file names are relative.",
)
@click.option(
    "--output",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Becomes the model folder.",
)
@model_options
@click.option(
    "--detector",
    metavar="train|given|NAME|DIR",
    help="For objects outside COCO's 80: train a detector too, use given boxes, or name a "
    "transformers detector.",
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
    annotations: Path, coco_instances: Path | None, resume: bool, overwrite: bool, **options: Any
) -> None:
    """
    Train on your own labelled photos, starting from --model.

    Listed photos without interactions are negatives. Unlisted photos are ignored.
    """
    from hoi_d2.data.formats import read_annotations

    labelled = read_annotations(annotations, coco_instances, split="train")

    from hoi_d2.engine.finetune import FineTuning
    from hoi_d2.evaluation import format_results

    logging.basicConfig(format="%(message)s")
    for name in ("hoi_d2.engine.caching", "hoi_d2.modeling.pretrained.phrases"):
        logging.getLogger(name).setLevel(logging.INFO)
    evaluation = FineTuning(labelled, **options).run(resume=resume, overwrite=overwrite)

    echo("On the held-out photos, which also chose the weights:\n")
    echo(format_results(evaluation, per_class=True))
    model = str(options["output"])
    # A bare `hico` or `vcoco` would name the shipped model.
    model = os.path.join(".", model) if model in ("hico", "vcoco") else model
    command = ["hoi-d2", "predict", str(options["images"]), "--model", model]
    if options["detector"] == "given":
        command += ["--boxes", str(annotations)]
    echo(f"\nThe model is in {model}. Next:\n\n    {shlex.join(command)}")
