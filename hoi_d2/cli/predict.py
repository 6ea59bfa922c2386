"""`hoi-d2 predict`: photos, folders and videos in; overlays and JSON Lines out."""

import math
import os
import signal
from pathlib import Path
from typing import Any

import click

from hoi_d2.cli.model_options import model_options


def _finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


@click.command()
@click.argument(
    "inputs",
    metavar="INPUT...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, readable=False, path_type=Path),
)
@model_options
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: output/predict, then output/predict-2 and so on]",
)
@click.option(
    "--threshold",
    metavar="T",
    type=click.FloatRange(0, 1),
    callback=_finite,
    help="The lowest score to keep; 0 for evaluation.  [default: the model's own]",
)
@click.option("--verbs", metavar="PHRASES", help='Look for these instead: "pet dog, play guitar".')
@click.option(
    "--boxes",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use the boxes of this annotation file instead of the detector's.",
)
@click.option(
    "--fps",
    metavar="RATE",
    type=click.FloatRange(0, min_open=True),
    callback=_finite,
    help="Video frames to process for each second.  [default: all]",
)
@click.option("--overlay/--no-overlay", default=True, help="Draw the results.  [default: overlay]")
@click.option("--resume", is_flag=True, help="Continue the earlier run in the output folder.")
@click.option("--overwrite", is_flag=True, help="Replace the earlier run in the output folder.")
@click.option(
    "--batch-size",
    metavar="N",
    type=click.IntRange(1),
    help="Photos for each pass.  [default: to suit the device]",
)
@click.option(
    "--num-gpus",
    metavar="N",
    type=click.IntRange(1),
    default=1,
    help="Share the photos among this many processes, one for each GPU.",
)
def predict(num_gpus: int, **options: Any) -> None:
    """
    Find interactions in photos, folders and videos.

    Writes predictions.jsonl and overlays/, and events.csv for videos. A file that cannot be read
    is named and skipped, and the exit status is then 1.
    """
    if options["resume"] and options["overwrite"]:
        raise click.UsageError("Choose one of --resume and --overwrite.")
    from hoi_d2.predict.job import Job, Options

    # Like Ctrl-C, this lets the open events of a video reach their file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = Job(Options(**options))
    if num_gpus == 1 and "WORLD_SIZE" not in os.environ:
        job.run()
    else:
        from hoi_d2.distributed import launch

        launch(job.run, num_gpus)
