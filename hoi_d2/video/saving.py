"""A video's three results on disk: the annotated copy, each frame's record, and the events."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import astuple, fields
from pathlib import Path

from hoi_d2.structures import HOIRecord
from hoi_d2.video.events import Event, find_events
from hoi_d2.video.frames import Result
from hoi_d2.video.writing import VideoWriter
from hoi_d2.vis.overlay import draw_overlay
from hoi_d2.vis.spreadsheet import append_rows

EVENT_COLUMNS = [field.name for field in fields(Event)]


def save_video(
    results: Iterable[Result],
    *,
    save_record: Callable[[HOIRecord], None],
    events: Path,
    overlay: Path | None,
    **rules: float,
) -> Iterator[Event]:
    """Save the results as they arrive, and yield each event once it is written."""
    with VideoWriter(overlay) if overlay else nullcontext() as video:

        def saved() -> Iterator[HOIRecord]:
            for frame, record in results:
                if video:
                    video.write(draw_overlay(frame.pixels, record), frame.time)
                save_record(record)
                yield record

        append_rows(events, EVENT_COLUMNS, [])
        for event in find_events(saved(), **rules):
            append_rows(events, EVENT_COLUMNS, [astuple(event)])
            yield event
