"""`hoi-d2 watch`: a live source in; a JSON line for each start and end of an event out."""

import json
import os
import sys
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

import hoi_d2
from hoi_d2.cli.file_options import output_option
from hoi_d2.cli.model_options import (
    event_options,
    model_options,
    seconds_option,
    threshold_option,
    verbs_option,
)
from hoi_d2.cli.signals import on_stop


# Click would repeat a surplus argument, password and all, in its message.
@click.command(context_settings={"allow_extra_args": True})
@click.argument("source", envvar="HOI_D2_SOURCE")
@model_options
@output_option("watch")
@threshold_option
@verbs_option
@seconds_option("--duration", "Stop after this long.  [default: never]", min_open=True)
@event_options
def watch(
    source: str,
    model: str,
    output: Path | None,
    duration: float | None,
    min_duration: float,
    max_gap: float,
    **options: Any,
) -> None:
    """
    Report events from a live source as they start and end.

    SOURCE is a camera's number, an RTSP or HTTP address, or a file to play in real time. It may
    also be given in HOI_D2_SOURCE, which keeps a password out of the list of processes.
    """
    if click.get_current_context().args:
        raise click.UsageError("Give one SOURCE. Put an address, and --verbs' phrases, in quotes.")
    from hoi_d2 import video
    from hoi_d2.video.live import EventLog

    camera = video.Camera(source, duration)

    def frames() -> Any:
        first = list(islice(every := iter(camera), 1))
        if first:
            log.begin()
            click.echo(f"Watching {camera.source.name}. Events also go to {log.path}.", err=True)
        yield from chain(first, every)

    with EventLog.opened(output) as log:
        predictor = hoi_d2.HOIPredictor.from_pretrained(model, **options)
        on_stop(camera.stop)
        for notice in video.watch(predictor, frames(), min_duration=min_duration, max_gap=max_gap):
            line = json.dumps(log.add(notice, camera))
            try:
                print(line, flush=True)
            except BrokenPipeError:
                # The reader has left, and the open events must still reach their file.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                camera.stop()
