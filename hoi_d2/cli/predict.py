"""`hoi-d2 predict`: photos, folders and videos in; overlays and JSON Lines out."""

import os
import signal
from pathlib import Path
from typing import Any

import click

from hoi_d2.cli.file_options import FILE_OR_FOLDER, output_option
from hoi_d2.cli.model_options import (
    event_options,
    fps_option,
    model_options,
    threshold_option,
    verbs_option,
)
from hoi_d2.environment import use_huge_pages


class _Input(click.Path):
    def convert(self, value: Any, *context: Any) -> Any:
        # Click's own message would repeat the address, with any password in it.
        if "://" in str(value):
            raise click.UsageError("An INPUT is a file or a folder. For an address, use watch.")
        return super().convert(value, *context)


@click.command()
@click.argument(
    "inputs",
    metavar="INPUT...",
    nargs=-1,
    required=True,
    type=_Input(exists=True, readable=False, path_type=Path),
)
@model_options
@output_option("predict")
@threshold_option
@verbs_option
@click.option(
    "--boxes",
    type=FILE_OR_FOLDER,
    help="Use the boxes of this annotation file instead of the detector's.",
)
@fps_option(None)
@event_options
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

    Writes predictions.jsonl, interactions.csv and overlays/, and events.csv for videos. A file
    that cannot be read is named and skipped, and the exit status is then 1.
    """
    if options["resume"] and options["overwrite"]:
        raise click.UsageError("Choose one of --resume and --overwrite.")
    use_huge_pages()
    from hoi_d2.predict.job import Job, Options

    # Like Ctrl-C, this lets the open events of a video reach their file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = Job(Options(**options))
    if num_gpus == 1 and "WORLD_SIZE" not in os.environ:
        job.run_alone()
    else:
        from hoi_d2.distributed import launch

        launch(job.run, num_gpus)
