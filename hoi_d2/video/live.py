"""The video pipeline on a live source, and the log that it keeps."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import datetime
from itertools import count, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from hoi_d2.errors import HOIError
from hoi_d2.files import naming
from hoi_d2.inference.output_folder import OutputFolder, default_folders
from hoi_d2.structures import HOIRecord
from hoi_d2.video.camera import Camera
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
    ids, event_ids, threshold = count(1), count(1), predictor.threshold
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
            for kind, event in follow_events(records(frames), event_ids, **rules):
                yield Notice(kind, event, *latest)


class EventLog:
    """A folder of events and snapshots, to which each run adds its own."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, OutputFolder(path, "watch")
        self._folder.check([EVENTS], resume=True)
        self._starts: dict[int, tuple[datetime, str]] = {}

    @classmethod
    @contextmanager
    def opened(cls, path: Path | None) -> Iterator[Self]:
        """With no path, it takes the first default folder that has no results and no other run."""
        taken: list[Path] = []
        with ExitStack() as stack:
            while True:
                log = cls(path or default_folders("watch", taken)[-1])
                try:
                    stack.enter_context(log._folder.locked())
                    break
                except HOIError:
                    if path:
                        raise
                    taken.append(log.path)
            yield log

    def begin(self) -> None:
        self._folder.claim([EVENTS])
        append_rows(self.path / EVENTS, COLUMNS, [])

    def add(self, notice: Notice, camera: Camera) -> dict[str, Any]:
        """Save a notice, and give its JSON line."""
        event, is_over = notice.event, notice.kind == "end"
        start, first_snapshot = self._starts.pop(event.id, (camera.clock(event.start), ""))
        stem = f"{start:%Y-%m-%d/%H-%M-%S}-event{event.id}-{notice.kind}"
        row = asdict(event) | {
            "file_name": camera.source.name,
            "start_clock": start.isoformat(timespec="milliseconds"),
            "end_clock": camera.clock(event.end).isoformat(timespec="milliseconds"),
            "snapshot": self._save_snapshot(stem, notice),
        }
        if not is_over:
            self._starts[event.id] = start, row["snapshot"]
            return {"event": "start"} | row | dict.fromkeys(["end", "last_frame", "end_clock"])
        # The table names the snapshot of the start, because that one shows the action.
        append_rows(self.path / EVENTS, COLUMNS, [(row | {"snapshot": first_snapshot}).values()])
        return {"event": "end"} | row

    def _save_snapshot(self, stem: str, notice: Notice) -> str:
        names = (f"{SNAPSHOTS}/{stem}{f'-{n}' if n > 1 else ''}.jpg" for n in count(1))
        name = next(name for name in names if not (self.path / name).exists())
        with naming(path := self.path / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(overlay_jpeg(notice.frame.pixels, notice.record))
        return name
