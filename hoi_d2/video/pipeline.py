"""From frames to records with tracks and steady scores, in constant memory."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import count, groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoi_d2.data.images import ImageLike, as_rgb
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.video.cuts import number_shots
from hoi_d2.video.frames import Frame, Result
from hoi_d2.video.motion import SHORTEST_ACTION, Glance, glances
from hoi_d2.video.reading import read_video
from hoi_d2.video.smoothing import smooth
from hoi_d2.video.tracking import track

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

# Boxes this far below the threshold are still asked for, to carry a track through an occlusion.
_WEAK_SHARE = 0.25


def predict_video(
    predictor: "HOIPredictor",
    frames: PathLike | Iterable[Frame | ImageLike],
    *,
    threshold: float | None = None,
    frame_rate: float = 30.0,
    batch_size: int | None = None,
) -> Iterator[Result]:
    """
    Yield each frame with its record, which has `frame`, `time` and `tracks`. Lazy, so the source
    may be endless; a result follows a few frames after its own.

    Args:
        frames: a video file, or any iterable of `Frame`s, RGB arrays or PIL images.
        threshold: the lowest smoothed score to keep. None is the predictor's own.
        frame_rate: gives times to images that are not `Frame`s.
    """
    if not 0 < frame_rate < math.inf:
        raise HOIError(f"frame_rate must be a positive number, not {frame_rate}.")
    threshold = predictor.threshold if threshold is None else threshold
    name = ""
    if isinstance(frames, str | os.PathLike):
        name, frames = Path(frames).name, read_video(frames)
    results = detect(predictor, _as_frames(frames, frame_rate), threshold, batch_size)
    return (
        (frame, record.replace(file_name=name))
        for frame, record in track_and_smooth(results, threshold)
    )


def detect(
    predictor: "HOIPredictor",
    frames: Iterable[Frame],
    threshold: float,
    batch_size: int | None = None,
    *,
    live: bool = False,
) -> Iterator[Result]:
    """
    The model's part: what `track_and_smooth` needs for this threshold or a higher one.

    Args:
        live: take a frame only once the last one is done, and give it all the cores.
    """
    seen = glances(frames) if predictor.skips_frames else map(Glance, frames)
    runs = ([glance] for glance in seen) if live else _runs(seen)
    items = ((run, run[0].frame.pixels if run[0].is_key else None, None) for run in runs)
    options: Any = {"threshold": threshold * _WEAK_SHARE, "batch_size": batch_size}
    for run, found in predictor.for_video().stream_tagged(items, read_ahead=not live, **options):
        if found is not None:
            record = found
        while run:
            frame = (glance := run.pop(0)).frame
            yield frame, glance.carry(record).replace(frame=frame.number, time=frame.time)


def _runs(seen: Iterable[Glance]) -> Iterator[list[Glance]]:
    """Skipped frames travel with their key frame, so that every worker has one to look at."""
    run: list[Glance] = []
    for glance in seen:
        if run and (glance.is_key or glance.frame.time - run[0].frame.time >= SHORTEST_ACTION):
            yield run
            run = []
        run.append(glance)
    if run:
        yield run


def track_and_smooth(results: Iterable[Result], threshold: float) -> Iterator[Result]:
    """The part without the model: track, smooth, and keep what reaches the threshold."""
    ids = count(1)
    for _, shot in groupby(number_shots(results), key=itemgetter(0)):
        for frame, record in smooth(track(map(itemgetter(1), shot), threshold, ids)):
            yield frame, record.above(threshold)


def _as_frames(items: Iterable[Frame | ImageLike], frame_rate: float) -> Iterator[Frame]:
    last_time = -math.inf
    for index, item in enumerate(items):
        image, number, time = item if isinstance(item, Frame) else (item, index, index / frame_rate)
        if not time > last_time:
            raise HOIError(f"Times must rise, but frame {number} has {time} after {last_time}.")
        last_time = time
        # Cameras often refill one buffer, and we hold several frames at a time.
        yield Frame(as_rgb(image).copy(), number, time)
