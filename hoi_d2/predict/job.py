"""One run of `hoi-d2 predict`, in one process or in many."""

import math
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import DecompressionBombWarning
from tqdm import tqdm

import hoi_d2
from hoi_d2.data.given_boxes import on_photo
from hoi_d2.data.images import read_photo
from hoi_d2.environment import MissingLibraryError
from hoi_d2.errors import HOIError, some
from hoi_d2.files import naming
from hoi_d2.inference.output_folder import picture_names
from hoi_d2.predict.boxes import BoxFile, with_people
from hoi_d2.predict.inputs import InputFile, Inputs
from hoi_d2.predict.output import OVERLAYS, PredictionFolder
from hoi_d2.predict.summary import Summary
from hoi_d2.runtime.loading import loading_early
from hoi_d2.streams import ordered_map
from hoi_d2.structures import HOIRecord
from hoi_d2.vis.overlay import SURE_BOX, overlay_jpeg
from hoi_d2.vis.wording import printable

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

Outcome = tuple[HOIRecord, bytes] | HOIError
"""A photo's record and its overlay as JPEG, or the reason why it has none."""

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
    min_duration: float
    max_gap: float
    overlay: bool
    resume: bool
    overwrite: bool
    device: str
    exact: bool
    fast: bool | None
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
            "--min-duration": self.min_duration,
            "--max-gap": self.max_gap,
            "--overlay": self.overlay,
            "--exact": self.exact,
            "--fast": self.fast,
            "hoi_d2 version": hoi_d2.__version__,
        }


def _file_version(path: Path) -> str:
    status = path.stat()
    return f"{path.resolve()} ({status.st_size} bytes, changed at {status.st_mtime:.3f})"


class Job:
    """Creating one checks all that can be checked without the model, and writes nothing."""

    def __init__(self, options: Options) -> None:
        self._options, self._inputs = options, Inputs(options.inputs)
        files = self._inputs.files
        self._boxes = BoxFile(options.boxes, files) if options.boxes else None
        if all(file.is_video for file in files):
            import_module("hoi_d2.video")  # It says how to install a missing extra.
        names = picture_names((file.name, ".mp4" if file.is_video else ".jpg") for file in files)
        pairs = zip(files, names, strict=True) if options.overlay else ()
        self._overlays = {file.name: f"{OVERLAYS}/{name}" for file, name in pairs}
        self._output = PredictionFolder.choose(
            options.output, options.settings(), resume=options.resume, overwrite=options.overwrite
        )
        inputs = [file.path for file in files]
        if options.boxes:
            inputs.append(str(options.boxes))
        self._output.plan(self._overlays.values(), inputs)

    def run_alone(self) -> None:
        """`run`, for a single process."""
        options, files = self._options, self._inputs.files
        model = options.model, options.device, options.exact, options.fast, bool(options.verbs)
        with loading_early(model, len(files) == 1, {file.is_video for file in files}):
            self.run()

    def run(self) -> None:
        """
        Call this in every process of the group. They share the photos; the first one writes the
        files, in the order of a single process, and does the videos. All exit with status 1 if a
        file could not be read.
        """
        options = self._options
        # `read_photo` has a limit of its own, above the size at which Pillow starts to warn.
        warnings.simplefilter("ignore", DecompressionBombWarning)
        predictor = hoi_d2.HOIPredictor.from_pretrained(
            options.model,
            device=options.device,
            exact=options.exact,
            fast=options.fast,
            threshold=options.threshold,
            verbs=options.verbs,
        )
        if self._boxes:
            self._boxes.check(predictor.usable_boxes)
        # This imports torch, which the checks in the constructor should not wait for.
        from hoi_d2.distributed import all_gather, in_main_process, world_place

        summary, (rank, processes) = Summary(), world_place()
        with ExitStack() as stack:
            done = in_main_process(lambda: stack.enter_context(self._output.opened()))
            files = self._remaining(done, summary)
            photos = [file for file in files if not file.is_video]
            outcomes = self._predict_photos(predictor, photos[rank::processes])
            if processes > 1:
                outcomes = _gathered(outcomes, len(photos), processes, all_gather)
            if rank == 0:
                for message in self._inputs.problems:
                    summary.add_problem(message)
                for outcome in tqdm(outcomes, total=len(photos), unit="photo", **_PROGRESS):
                    self._write_photo(outcome, summary)
                for file in files:
                    if file.is_video:
                        self._write_video(predictor, file, summary)
                print(summary.text(self._output.path, predictor.threshold), flush=True)
            else:
                deque(outcomes, maxlen=0)
        # If one process stopped alone, the others would fail at their next exchange.
        if any(all_gather(summary.counts["problem"])):
            sys.exit(1)

    def _remaining(self, done: set[str], summary: Summary) -> list[InputFile]:
        files = self._inputs.files
        if others := self._inputs.others:
            summary.notes.append(
                f"Not read, as no known photo or video: {len(others):,} ({some(others)})"
            )
        if self._boxes:
            files = [file for file in files if file.name in self._boxes.records]
            if unlisted := len(self._inputs.files) - len(files):
                summary.notes.append(f"Left out, as --boxes does not list them: {unlisted:,}")
        if done:
            summary.notes.append(f"Done by the earlier run: {len(done):,}")
        return [file for file in files if file.name not in done]

    def _predict_photos(
        self, predictor: "HOIPredictor", files: list[InputFile]
    ) -> Iterator[Outcome]:
        """Reading, the model and drawing each run in threads of their own, and keep the order."""
        boxes = self._boxes

        def read(file: InputFile) -> tuple[Any, Any, HOIRecord | None]:
            try:
                pixels = read_photo(file.path, exif=boxes.exif if boxes else True)
                given = on_photo(boxes.records[file.name], *pixels.shape[1::-1]) if boxes else None
            except HOIError as error:
                # The original's traceback would keep half-decoded pixels alive.
                return None, HOIError(str(error)), None
            if given is not None and boxes and boxes.lacks_people and predictor.model.has_detector:
                given = with_people(given, predictor(pixels, threshold=SURE_BOX))
            return (file.name, pixels), pixels, given

        def draw(result: tuple[Any, HOIRecord | HOIError]) -> Outcome:
            photo, record = result
            if isinstance(record, HOIError):
                return record
            name, pixels = photo
            jpeg = overlay_jpeg(pixels, record) if self._overlays else b""
            return record.replace(file_name=name), jpeg

        # A GPU needs several threads to keep it fed; on a CPU, the model needs the cores.
        workers = min(8, max(1, (os.cpu_count() or 1) // 2))
        photos = ordered_map(read, files, workers)
        results = predictor.stream_tagged(photos, batch_size=self._options.batch_size)
        return ordered_map(draw, results, workers)

    def _write_photo(self, outcome: Outcome, summary: Summary) -> None:
        if isinstance(outcome, HOIError):
            return summary.add_problem(str(outcome))
        record, jpeg = outcome
        self._output.begin()
        if path := self._overlay_path(record.file_name):
            path.parent.mkdir(parents=True, exist_ok=True)
            with naming(path):
                path.write_bytes(jpeg)
        self._output.append(record)
        summary.add_photo(record)

    def _overlay_path(self, name: str) -> Path | None:
        return self._output.path / self._overlays[name] if self._overlays else None

    def _write_video(self, predictor: "HOIPredictor", file: InputFile, summary: Summary) -> None:
        try:
            from hoi_d2 import video

            seconds = video.video_seconds(file.path)
        except (HOIError, MissingLibraryError) as error:
            return summary.add_problem(str(error))
        progress = tqdm(desc=printable(file.name), total=seconds, **_VIDEO_PROGRESS)

        def frames() -> Iterator[video.Frame]:
            # Catching the error here lets the frames that are already in the model reach the files.
            try:
                for frame in video.read_video(file.path, fps=self._options.fps):
                    progress.update(min(frame.time, seconds or math.inf) - progress.n)
                    summary.counts["frame"] += 1
                    yield frame
            except HOIError as error:
                summary.add_problem(str(error))

        found = video.predict_video(predictor, frames(), batch_size=self._options.batch_size)
        results = ((frame, record.replace(file_name=file.name)) for frame, record in found)
        with progress, naming(self._output.path):
            if not (first := list(islice(results, 1))):
                return
            self._output.begin()
            with self._output.all_or_nothing():
                for event in video.save_video(
                    chain(first, results),
                    save_record=self._output.append,
                    events=self._output.events,
                    overlay=self._overlay_path(file.name),
                    min_duration=self._options.min_duration,
                    max_gap=self._options.max_gap,
                ):
                    summary.add_event(event)
        summary.counts["video"] += 1


def _gathered(
    own: Iterator[Outcome], total: int, processes: int, gather: Callable[[Any], list[Any]]
) -> Iterator[Outcome]:
    """Every process's outcomes, dealt back into the order of a single process."""
    for _ in range(0, total, _PHOTOS_PER_EXCHANGE * processes):
        shares = gather(list(islice(own, _PHOTOS_PER_EXCHANGE)))
        yield from filter(None, chain(*zip_longest(*shares)))
