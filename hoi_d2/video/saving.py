"""A video's three results on disk: the annotated copy, a line for each frame, and the events."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, fields
from pathlib import Path

from hoi_d2.data.formats.jsonl import append_line
from hoi_d2.structures import HOIRecord
from hoi_d2.video.events import Event, find_events
from hoi_d2.video.frames import Result
from hoi_d2.video.writing import VideoWriter
from hoi_d2.vis.overlay import draw_overlay
from hoi_d2.vis.spreadsheet import open_table, write_rows


def save_video(
    results: Iterable[Result], *, predictions: Path, events: Path, overlay: Path | None
) -> Iterator[Event]:
    """Append to the two text files as the results arrive, and yield each event once written."""
    with ExitStack() as stack:
        lines = stack.enter_context(predictions.open("ab"))
        table = stack.enter_context(open_table(events))
        video = stack.enter_context(VideoWriter(overlay)) if overlay else None

        def saved() -> Iterator[HOIRecord]:
            for frame, record in results:
                if video:
                    video.write(draw_overlay(frame.pixels, record), frame.time)
                append_line(lines, record)
                yield record

        if table.tell() == 0:
            write_rows(table, [[field.name for field in fields(Event)]])
        for event in find_events(saved()):
            write_rows(table, [astuple(event)])
            table.flush()
            yield event
