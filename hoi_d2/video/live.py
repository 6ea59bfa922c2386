"""The video pipeline on a live source, and the log that it keeps."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from datetime import datetime
from itertools import count, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from hoi_d2.files import naming
from hoi_d2.inference.output_folder import OutputFolder
from hoi_d2.structures import HOIRecord
from hoi_d2.video.events import Event, follow_events
from hoi_d2.video.frames import Frame, Result
from hoi_d2.video.pipeline import detect
from hoi_d2.video.saving import EVENT_COLUMNS
from hoi_d2.video.tracking import track
from hoi_d2.vis.overlay import overlay_jpeg
from hoi_d2.vis.spreadsheet import append_rows

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

EVENTS, SNAPSHOTS = "events.csv", "snapshots"
COLUMNS = [*EVENT_COLUMNS, "start_clock", "end_clock", "snapshot"]


class Notice(NamedTuple):
    """An event's start or end, with the frame and the record at which that became known."""

    kind: Literal["start", "end"]
    event: Event
    frame: Frame
    record: HOIRecord


def watch(
    predictor: "HOIPredictor", camera: Iterable[Frame | None], **rules: float
) -> Iterator[Notice]:
    """
    Yield each start and end as soon as it is known. No step waits for a later frame, so scores
    are not smoothed and cuts are not looked for.

    Args:
        camera: a `Camera`, or any frames. None stands for a lost source, and ends all events.
        rules: see `follow_events`.
    """
    ids, threshold = count(1), predictor.threshold
    latest: Result

    def records(frames: Any) -> Iterator[HOIRecord]:
        nonlocal latest
        for frame, record in track(detect(predictor, frames, threshold, live=True), threshold, ids):
            latest = frame, record.above(threshold)
            yield latest[1]

    # The first call loads the networks, which must not make the first event late.
    predictor.for_video().warm_up()
    for is_connected, frames in groupby(camera, key=bool):
        if is_connected:
            for kind, event in follow_events(records(frames), **rules):
                yield Notice(kind, event, *latest)


class EventLog:
    """A context manager for a folder of events and snapshots, to which each run adds its own."""

    def __init__(self, path: Path) -> None:
        self._folder, self._stack = OutputFolder(path, "watch"), ExitStack()
        self._folder.check([EVENTS], resume=True)
        self._snapshots: dict[object, str] = {}

    def __enter__(self) -> Self:
        self._stack.enter_context(self._folder.locked())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def begin(self) -> None:
        self._folder.claim([EVENTS])
        append_rows(self._folder.path / EVENTS, COLUMNS, [])

    def add(self, notice: Notice, name: str, started: float) -> dict[str, Any]:
        """Save a notice of the source that `started` at this Unix time, and give its JSON line."""
        event, is_over = notice.event, notice.kind == "end"
        start, end = (
            datetime.fromtimestamp(started + t).astimezone() for t in (event.start, event.end)
        )
        stem = f"{start:%Y-%m-%d/%H-%M-%S}-person{event.subject_track}-{notice.kind}"
        row = asdict(event) | {
            "file_name": name,
            "start_clock": start.isoformat(timespec="milliseconds"),
            "end_clock": end.isoformat(timespec="milliseconds"),
            "snapshot": self._save_snapshot(stem, notice),
        }
        # The table names the snapshot of the start, because that one shows the action.
        key = event.subject_track, event.verb, event.phrase, event.start
        if is_over:
            saved = row | {"snapshot": self._snapshots.pop(key, row["snapshot"])}
            append_rows(self._folder.path / EVENTS, COLUMNS, [saved.values()])
        else:
            self._snapshots[key] = row["snapshot"]
        unknown = () if is_over else ("end", "last_frame", "end_clock")
        return {"event": notice.kind} | row | dict.fromkeys(unknown)

    def _save_snapshot(self, stem: str, notice: Notice) -> str:
        names = (f"{SNAPSHOTS}/{stem}{f'-{n}' if n > 1 else ''}.jpg" for n in count(1))
        name = next(name for name in names if not (self._folder.path / name).exists())
        with naming(path := self._folder.path / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(overlay_jpeg(notice.frame.pixels, notice.record))
        return name
