"""What the model found in one upload, kept so that other views of it need no model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import cv2
import numpy as np

from hoi_d2.data.formats import write_jsonl
from hoi_d2.data.formats.jsonl import append_line
from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord
from hoi_d2.video import Frame, read_video, save_video
from hoi_d2.video.pipeline import detect, track_and_smooth
from hoi_d2.video.reading import count_frames
from hoi_d2.vis.attention import draw_choices
from hoi_d2.vis.overlay import draw_overlay, save_jpeg
from hoi_d2.vis.spreadsheet import append_interactions
from hoi_d2.vis.wording import box_name, counted, describe, is_interaction, score_text

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

LOWEST_THRESHOLD = 0.02
MAX_FRAMES = 3000
EVERYBODY = "everybody"

_SHOWN_SIDE = 1280
_NEAR_MISSES = 3


class Stopped(Exception):
    """Raised by a callback for progress, to end the work."""


@dataclass
class Display:
    """
    One view of an analysis. Its files last as long as it does.

    Attributes:
        notes: sentences that follow the summary.
        title: of the table, if it holds something else than the results.
    """

    summary: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    title: str = ""
    picture: Path | None = None
    clip: Path | None = None
    people: list[str] = field(default_factory=list)
    folder: TemporaryDirectory[str] = field(default_factory=TemporaryDirectory)

    def file(self, name: str) -> Path:
        return Path(self.folder.name, name)

    def files(self) -> list[str]:
        return sorted(map(str, Path(self.folder.name).iterdir()))

    def add_near_misses(self, rows: list[list[str]], has_people: bool) -> None:
        """For an empty result: the best rows below the threshold, and what to try."""
        self.title, self.rows = "Nearest misses", rows[:_NEAR_MISSES]
        if not has_people:
            self.notes.append("Nobody was found. Try a picture in which people are larger.")
        else:
            lower = "Lower the threshold to keep the nearest misses, or t" if rows else "T"
            self.notes.append(f'{lower}ype what you are looking for, such as "running".')


def _summary(count: int, noun: str, threshold: float) -> str:
    return f"{counted(count, noun)} with a score of {threshold:g} or more."


def _rows(record: HOIRecord) -> list[list[str]]:
    assert record.scores is not None
    rows = np.flatnonzero(is_interaction(record)).tolist()
    return [[*describe(record, row), score_text(record.scores[row])] for row in rows]


def _has_people(record: HOIRecord) -> bool:
    return record.vocabulary.person in record.classes


class PhotoAnalysis:
    def __init__(self, predictor: "HOIPredictor", path: Path) -> None:
        pixels = read_photo(path)
        record = predictor(pixels, threshold=LOWEST_THRESHOLD)
        # Numbers, which overlays show for tracks, tie the table and the downloads to the boxes.
        scores = np.ones(len(record.boxes)) if record.box_scores is None else record.box_scores
        ranks = np.argsort(np.argsort(-scores, kind="stable"))
        self._record = record.replace(file_name=path.name, tracks=ranks + 1)

        height, width = pixels.shape[:2]
        size = fitted_size(width, height, _SHOWN_SIDE)
        smoothing = cv2.INTER_AREA if max(width, height) > _SHOWN_SIDE else cv2.INTER_CUBIC
        self._pixels = cv2.resize(pixels, size, interpolation=smoothing)

    def display(self, threshold: float, person: str | None) -> Display:
        """`person` is one of `Display.people`. Any other value stands for everybody."""
        record, everything = self._record.above(threshold), self._record
        rows = _rows(record)
        summary = _summary(len(rows), "interaction", threshold)
        display = Display(summary, ["Who", "Does", "With", "Score"], rows)
        if not rows:
            display.add_near_misses(_rows(everything), _has_people(everything))
        write_jsonl(display.file("predictions.jsonl"), [record])
        append_interactions(display.file("interactions.csv"), record)

        is_person = everything.classes == record.vocabulary.person
        is_person &= np.isin(np.asarray(everything.tracks), np.asarray(record.tracks))
        people = {box_name(everything, row): row for row in np.flatnonzero(is_person).tolist()}
        display.people = list(people)
        record, everything = (r.resized(*self._pixels.shape[1::-1]) for r in (record, everything))
        if person in people:
            pixels = draw_choices(self._pixels, everything, people[person], threshold)
            display.title = f"What the model weighed for {person}"
            display.rows = [row for row in _rows(everything) if row[0] == person]
            display.notes = [
                f"The picture links {person} to each thing that the model considered, with the "
                "best score of that pair. Thick lines reach the threshold, and thin ones do not."
            ]
        else:
            pixels = draw_overlay(self._pixels, record)
        display.picture = display.file("overlay.jpg")
        save_jpeg(display.picture, pixels)
        return display


class ClipAnalysis:
    """Keeps a record for each frame. Pictures are decoded again for each display."""

    def __init__(
        self, predictor: "HOIPredictor", path: Path, fps: float, progress: Callable[[float], None]
    ) -> None:
        self._path, self._fps, self._notice = path, fps, ""
        self._records: list[HOIRecord] = []
        if (total := count_frames(path, fps)) > MAX_FRAMES:
            raise HOIError(
                f"At {fps:g} frames a second this clip has {total:,}, and the page takes "
                f"{MAX_FRAMES:,}. Choose fewer, or use hoi-d2 predict, which has no limit."
            )
        try:
            for _, record in detect(predictor, self._frames(), LOWEST_THRESHOLD):
                self._records.append(record.replace(file_name=path.name))
                progress(len(self._records) / max(total, 1))
        except Stopped:
            self._notice = f"Stopped at {self._records[-1].time:.1f} s."
        if not self._records:
            raise HOIError(self._notice)

    def _frames(self) -> Iterator[Frame]:
        # Catching the error here lets the frames that are already in the model come out.
        try:
            yield from read_video(self._path, fps=self._fps)
        except HOIError as error:
            self._notice = str(error).replace(str(self._path), self._path.name)

    def display(self, threshold: float, person: str | None) -> Display:
        display = Display("", ["Who", "Does", "With", "From (s)", "To (s)", "Score"])
        display.clip, display.notes = display.file("overlay.mp4"), [self._notice]
        frames = islice(read_video(self._path, fps=self._fps), len(self._records))
        events = save_video(
            track_and_smooth(zip(frames, self._records, strict=True), threshold),
            save_record=partial(append_line, display.file("predictions.jsonl")),
            events=display.file("events.csv"),
            overlay=display.clip,
        )
        for event in sorted(events, key=lambda event: (event.start, -event.score)):
            times = (f"{time:.1f}" for time in (event.start, event.end))
            display.rows.append([*event.describe(), *times, score_text(event.score)])
        display.summary = _summary(len(display.rows), "event", threshold)
        if not display.rows:
            display.add_near_misses(self._best_moments(), any(map(_has_people, self._records)))
        return display

    def _best_moments(self) -> list[list[str]]:
        """The best frame of each verb and object."""
        rows = [
            [*names, f"{record.time:.1f}", "", score]
            for record in self._records
            for *names, score in _rows(record)[:_NEAR_MISSES]
        ]
        best = {tuple(row[:3]): row for row in sorted(rows, key=lambda row: row[-1])}
        return sorted(best.values(), key=lambda row: row[-1], reverse=True)
