"""What the model found in one upload, kept so that other views of it need no model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import cv2
import numpy as np

from hoi_d2.data.formats import write_jsonl
from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.errors import HOIError
from hoi_d2.structures import Action, HOIRecord
from hoi_d2.video import Frame, read_video, save_video, video_seconds
from hoi_d2.video.pipeline import detect, track_and_smooth
from hoi_d2.vis.attention import draw_attention_map, draw_graph_attention
from hoi_d2.vis.overlay import draw_overlay, save_jpeg
from hoi_d2.vis.wording import box_name, describe, is_interaction, verb_name

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

LOWEST_THRESHOLD = 0.02
MAX_FRAMES = 3000
INTERACTIONS, GRAPH, MAP = "Interactions", "Graph attention", "Attention map"

_SHOWN_SIDE = 1280


@dataclass
class Display:
    """One view of an analysis. Its files last as long as it does."""

    columns: list[str]
    rows: list[list[str | float]] = field(default_factory=list)
    picture: Path | None = None
    clip: Path | None = None
    people: list[str] = field(default_factory=list)
    folder: TemporaryDirectory[str] = field(default_factory=TemporaryDirectory)

    def file(self, name: str) -> Path:
        return Path(self.folder.name, name)

    def files(self) -> list[str]:
        return sorted(map(str, Path(self.folder.name).iterdir()))


class PhotoAnalysis:
    def __init__(self, predictor: "HOIPredictor", path: Path) -> None:
        pixels = read_photo(path)
        record = predictor(pixels, threshold=LOWEST_THRESHOLD, attention=True)
        # Numbers, which overlays show for tracks, tie the table's rows to the boxes.
        ranks = np.arange(len(record.boxes))
        if record.box_scores is not None:
            ranks = np.argsort(np.argsort(-record.box_scores, kind="stable"))
        self._record = record.replace(file_name=path.name, tracks=ranks + 1)

        height, width = pixels.shape[:2]
        size = fitted_size(width, height, _SHOWN_SIDE)
        smoothing = cv2.INTER_AREA if max(width, height) > _SHOWN_SIDE else cv2.INTER_CUBIC
        self._pixels = cv2.resize(pixels, size, interpolation=smoothing)

    @property
    def views(self) -> list[str]:
        attention = self._record.attention
        if attention is None:
            return [INTERACTIONS]
        return [INTERACTIONS, GRAPH] if attention.maps is None else [INTERACTIONS, GRAPH, MAP]

    def display(self, threshold: float, view: str, person: str | None) -> Display:
        """`person` is one of `Display.people`. Any other value stands for the first."""
        record = self._record.above(threshold)
        is_person = record.classes == record.vocabulary.person
        actors_first = [*record.subjects.tolist(), *np.flatnonzero(is_person).tolist()]
        people = {box_name(record, row): row for row in actors_first}
        display = Display(["Who", "Does", "With", "Score"], people=list(people))
        assert record.scores is not None
        for row in np.flatnonzero(is_interaction(record)).tolist():
            display.rows.append([*describe(record, row), round(float(record.scores[row]), 2)])
        write_jsonl(display.file("predictions.jsonl"), [record.replace(tracks=None)])

        record = record.resized(*self._pixels.shape[1::-1])
        if view == INTERACTIONS or view not in self.views or not people:
            pixels = draw_overlay(self._pixels, record)
        else:
            draw = draw_graph_attention if view == GRAPH else draw_attention_map
            pixels = draw(self._pixels, record, people.get(person or "", actors_first[0]))
        display.picture = display.file("overlay.jpg")
        save_jpeg(display.picture, pixels)
        return display


class ClipAnalysis:
    """Keeps a record for each frame. Pictures are decoded again for each display."""

    views = (INTERACTIONS,)

    def __init__(
        self, predictor: "HOIPredictor", path: Path, fps: float, progress: Callable[[float], None]
    ) -> None:
        self._path, self._fps = path, fps
        self._records: list[HOIRecord] = []
        seconds = video_seconds(path) or 0
        self._check_length(seconds * fps)
        for frame, record in detect(predictor, self._frames(), LOWEST_THRESHOLD):
            self._records.append(record.replace(file_name=path.name))
            self._check_length(len(self._records))
            progress(frame.time / seconds if seconds else 0)

    def _frames(self) -> Iterator[Frame]:
        return read_video(self._path, fps=self._fps)

    def _check_length(self, frames: float) -> None:
        if frames > MAX_FRAMES:
            raise HOIError(
                f"The page takes up to {MAX_FRAMES:,} frames of a clip. Choose fewer frames a "
                "second, or use hoi-d2 predict, which has no limit."
            )

    def display(self, threshold: float, view: str, person: str | None) -> Display:
        display = Display(["Who", "Does", "With", "From (s)", "To (s)", "Score"])
        display.clip = display.file("overlay.mp4")
        events = save_video(
            track_and_smooth(zip(self._frames(), self._records, strict=True), threshold),
            predictions=display.file("predictions.jsonl"),
            events=display.file("events.csv"),
            overlay=display.clip,
        )
        for event in sorted(events, key=lambda event: (event.start, -event.score)):
            target = "" if event.object is None else f"{event.object} {event.object_track}"
            action = Action(event.verb, event.role)
            verb = event.phrase or verb_name(self._records[0].vocabulary, action)
            names = f"person {event.subject_track}", verb, target.replace("_", " ")
            figures = (round(value, 2) for value in (event.start, event.end, event.score))
            display.rows.append([*names, *figures])
        return display
