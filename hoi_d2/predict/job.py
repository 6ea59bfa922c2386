"""One run of `hoi-d2 predict`, in one process or in many."""

import math
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import DecompressionBombWarning
from tqdm import tqdm

import hoi_d2
from hoi_d2.data.formats.jsonl import append_line
from hoi_d2.errors import HOIError
from hoi_d2.predict.boxes import BoxFile
from hoi_d2.predict.inputs import Source, find_sources
from hoi_d2.predict.output import OutputFolder
from hoi_d2.predict.summary import Summary
from hoi_d2.vis.wording import printable

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor
    from hoi_d2.predict.photos import Outcome

# Processes wait for each other once in this many photos of each.
_PHOTOS_PER_EXCHANGE = 16

# Bars show on a terminal only.
_PROGRESS: dict[str, Any] = {"disable": None, "leave": False}
_VIDEO_PROGRESS = _PROGRESS | {"bar_format": "{l_bar}{bar}| {n:.1f} s [{elapsed}<{remaining}]"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `hoi-d2 predict`, under the same names."""

    inputs: tuple[Path, ...]
    model: str
    output: Path | None
    threshold: float | None
    verbs: str | None
    boxes: Path | None
    fps: float | None
    overlay: bool
    resume: bool
    overwrite: bool
    device: str
    exact: bool
    batch_size: int | None

    def settings(self) -> dict[str, Any]:
        """What decides the results. Device, batch size and process count change only rounding."""
        weights = sorted(Path(self.model).glob("*.safetensors"))
        return {
            "INPUT": [str(path.resolve()) for path in self.inputs],
            "--model": ", ".join(map(_file_version, weights)) or self.model,
            "--threshold": self.threshold,
            "--verbs": self.verbs,
            "--boxes": self.boxes and _file_version(self.boxes),
            "--fps": self.fps,
            "--overlay": self.overlay,
            "--exact": self.exact,
            "hoi_d2 version": hoi_d2.__version__,
        }


def _file_version(path: Path) -> str:
    status = path.stat()
    return f"{path.resolve()} ({status.st_size} bytes, changed at {status.st_mtime:.3f})"


class Job:
    """Creating one checks all that can be checked without the model, and writes nothing."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._output = OutputFolder.choose(
            options.output, options.settings(), resume=options.resume, overwrite=options.overwrite
        )
        self._output.check([*options.inputs, *filter(None, [options.boxes])])
        self._unlisted_folders: list[str] = []
        self._found = find_sources(options.inputs, self._unlisted_folders.append)
        self._names = {source.name for source in self._found}
        self._boxes = BoxFile(options.boxes, self._found) if options.boxes else None
        if all(source.is_video for source in self._found):
            import_module("hoi_d2.video")  # It says how to install a missing extra.

    def run(self) -> None:
        """
        Call this in every process of the group. They share the photos; the first one writes the
        lines, in the order of a single process, and does the videos. All exit with status 1 if a
        file could not be read.
        """
        options = self._options
        # `read_photo` has a limit of its own, above the size at which Pillow starts to warn.
        warnings.simplefilter("ignore", DecompressionBombWarning)
        predictor = hoi_d2.HOIPredictor.from_pretrained(
            options.model,
            device=options.device,
            exact=options.exact,
            threshold=options.threshold,
            verbs=options.verbs,
        )
        if self._boxes:
            self._boxes.check(predictor.vocabulary)
        # These import torch, which the checks in the constructor should not wait for.
        from detectron2.utils import comm

        from hoi_d2.distributed import in_main_process
        from hoi_d2.predict.photos import predict_photos

        summary = Summary()
        with ExitStack() as stack:
            done = in_main_process(lambda: stack.enter_context(self._output.opened()))
            sources = self._remaining(done, summary)
            photos = [source for source in sources if not source.is_video]
            own = predict_photos(
                predictor,
                photos[comm.get_rank() :: comm.get_world_size()],
                boxes=self._boxes,
                overlay_path=partial(self._overlay_path, suffix=".jpg"),
                batch_size=options.batch_size,
            )
            outcomes = _gathered(own, len(photos)) if comm.get_world_size() > 1 else own
            if comm.is_main_process():
                for message in self._unlisted_folders:
                    summary.add_problem(message)
                self._write_photos(outcomes, len(photos), summary)
                for source in sources:
                    if source.is_video:
                        self._write_video(predictor, source, summary)
                print(summary.text(self._output, predictor.threshold), flush=True)
            else:
                deque(outcomes, maxlen=0)
        # A process that left alone would make the others fail at their next exchange.
        if any(comm.all_gather(summary.counts["problem"])):
            sys.exit(1)

    def _remaining(self, done: set[str], summary: Summary) -> list[Source]:
        sources = self._found
        if self._boxes:
            sources = [source for source in sources if source.name in self._boxes.records]
            if unlisted := len(self._found) - len(sources):
                summary.notes.append(f"Left out, as --boxes does not list them: {unlisted:,}")
        if done:
            summary.notes.append(f"Done by the earlier run: {len(done):,}")
        return [source for source in sources if source.name not in done]

    def _overlay_path(self, name: str, suffix: str) -> Path | None:
        if not self._options.overlay:
            return None
        return self._output.overlay_path(name, suffix, self._names)

    def _write_photos(self, outcomes: Iterator["Outcome"], total: int, summary: Summary) -> None:
        with self._output.predictions.open("ab") as lines:
            for outcome in tqdm(outcomes, total=total, unit="photo", **_PROGRESS):
                if isinstance(outcome, HOIError):
                    summary.add_problem(str(outcome))
                else:
                    append_line(lines, outcome)
                    summary.add_photo(outcome)

    def _write_video(self, predictor: "HOIPredictor", source: Source, summary: Summary) -> None:
        try:
            from hoi_d2 import video

            seconds = video.video_seconds(source.path)
        except HOIError as error:
            summary.add_problem(str(error))
            return
        progress = tqdm(desc=printable(source.name), total=seconds, **_VIDEO_PROGRESS)

        def frames() -> Iterator[video.Frame]:
            # Stopping here, and not further down, lets the frames in flight reach the files.
            try:
                for frame in video.read_video(source.path, fps=self._options.fps):
                    progress.update(min(frame.time, seconds or math.inf) - progress.n)
                    summary.counts["frame"] += 1
                    yield frame
            except HOIError as error:
                summary.add_problem(str(error))

        results = video.predict_video(predictor, frames(), batch_size=self._options.batch_size)
        with progress, self._output.all_or_nothing():
            for event in video.save_video(
                ((frame, record.replace(file_name=source.name)) for frame, record in results),
                predictions=self._output.predictions,
                events=self._output.events,
                overlay=self._overlay_path(source.name, ".mp4"),
            ):
                summary.add_event(event)
        summary.counts["video"] += 1


def _gathered(own: Iterator["Outcome"], total: int) -> Iterator["Outcome"]:
    """Every process's outcomes, dealt back into one order. Empty but for the first process."""
    from detectron2.utils import comm

    for _ in range(0, total, _PHOTOS_PER_EXCHANGE * comm.get_world_size()):
        shares = comm.gather(list(islice(own, _PHOTOS_PER_EXCHANGE)))
        yield from (outcome for outcome in chain(*zip_longest(*shares)) if outcome is not None)
