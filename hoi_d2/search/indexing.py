"""Bringing the index up to date with a folder."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import batched

import numpy as np
from PIL import Image

from hoi_d2.data.cache import library_versions
from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.environment import MissingLibraryError
from hoi_d2.errors import HOIError
from hoi_d2.files import file_digest
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.modeling.phrases.bank import BANK_FILE
from hoi_d2.predict.inputs import InputFile, Inputs
from hoi_d2.search.index import Index, Picture
from hoi_d2.search.packing import Packing
from hoi_d2.streams import ordered_map

Progress = Callable[[str, int, int], None]
"""Gets what is being done, and how many of how many steps are over. It may raise, to stop."""

THUMBNAIL_SIDE = 400


def packing_for(predictor: HOIPredictor) -> Packing:
    return Packing(predictor.model.feature_source.channels)


def identity(predictor: HOIPredictor) -> object:
    """All that an observation depends on."""
    settings = predictor.cfg.MODEL.HOI.clone()
    settings.SCORE_THRESH = 0.0
    digests = list(map(file_digest, (predictor.cfg.MODEL.WEIGHTS, BANK_FILE)))
    stages = [stage.identity for stage in predictor.model.stages.values()]
    layout = packing_for(predictor).types
    return settings.dump(), predictor.preprocessing, digests, stages, layout, library_versions()


def stamp_of(path: str) -> str:
    """An editor may restore the time of modification, but nothing restores that of change."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Indexer:
    """
    Attributes:
        problems: a message for each file that could not be read whole.
    """

    def __init__(
        self, index: Index, predictor: HOIPredictor, fps: float, progress: Progress
    ) -> None:
        self._index, self._predictor, self._fps, self._progress = index, predictor, fps, progress
        self._packing = packing_for(predictor)
        self.problems: list[str] = []

    def update(self, folder: str, inputs: Inputs) -> dict[str, list[InputFile]]:
        """Gives the files of each content."""
        self.problems += inputs.problems
        contents = self._identify(folder, inputs)
        finished = self._index.finished()
        waiting = [(key, files[0]) for key, files in contents.items() if key not in finished]
        photos = [(key, file) for key, file in waiting if not file.is_video]
        for done, _ in enumerate(self._add_photos(photos), 1):
            self._progress("Reading photos", done, len(photos))
        for key, file in waiting:
            if file.is_video:
                finished[key] = self._add_video(key, file)
        self.problems += [
            f"Cannot read {file.path}: {problem}"
            for key, problem in finished.items()
            if problem
            for file in contents.get(key, ())
        ]
        return contents

    def _identify(self, folder: str, inputs: Inputs) -> dict[str, list[InputFile]]:
        known, contents, changed = self._index.files(folder), defaultdict(list), []
        sampling = ""
        if any(file.is_video for file in inputs.files):
            sampling = f" {self._fps:g} {self._predictor.for_video().cfg.MODEL.HOI.FAST}"
        for file in inputs.files:
            stamp, content = known.pop(file.path, (None, ""))
            try:
                times = stamp_of(file.path)
            except OSError as error:
                self.problems.append(f"Cannot read {file.path}: {error.strerror}.")
                continue
            settings = sampling if sampling and file.is_video else ""
            if stamp == times + settings:
                contents[content].append(file)
            else:
                changed.append((file, times, settings))

        for batch in batched(enumerate(changed, 1), 64, strict=False):
            rows = []
            for done, (file, times, settings) in batch:
                try:
                    content = file_digest(file.path)[:32] + settings
                except OSError as error:
                    self.problems.append(f"Cannot read {file.path}: {error.strerror}.")
                    continue
                contents[content].append(file)
                rows.append((file.path, times + settings, content))
                self._progress("Checking files", done, len(changed))
            self._index.note_files(rows)
        # A file may be missing from the list only because its folder is hidden or cannot be read.
        gone = [path for path in known if not inputs.problems and not os.path.lexists(path)]
        if gone or changed:
            self._index.forget(gone)
        return contents

    def _observe(
        self, predictor: HOIPredictor, items: Iterable[tuple[str, float | None, object]]
    ) -> Iterator[tuple[str, list[tuple[Picture, bytes]] | HOIError]]:
        """From (content, time, pixels or an error) to each content's new entries, if any."""
        tagged: Iterator = ((item, item[2], {}) for item in items)
        results = predictor.map_samples(predictor.model.observe, tagged)
        for (content, time, pixels), seen in results:
            if isinstance(seen, HOIError):
                yield content, seen
            elif len(seen.people.view):
                height, width = pixels.shape[:2]
                picture = Picture(content, time, width, height, self._packing.pack(seen))
                yield content, [(picture, _thumbnail(pixels))]
            else:
                yield content, []

    def _add_photos(self, photos: Sequence[tuple[str, InputFile]]) -> Iterator[None]:
        def read(photo: tuple[str, InputFile]) -> tuple[str, None, np.ndarray | HOIError]:
            try:
                return photo[0], None, read_photo(photo[1].path)
            except HOIError as error:
                return photo[0], None, HOIError(str(error))

        for content, entries in self._observe(self._predictor, ordered_map(read, photos, 2)):
            if isinstance(entries, HOIError):
                self.problems.append(str(entries))
            else:
                self._index.add(entries, [(content, "")])
            yield None

    def _add_video(self, content: str, file: InputFile) -> str:
        """Gives what is wrong with it, if anything."""
        try:
            from hoi_d2.video import read_video, video_seconds
        except MissingLibraryError as error:
            return str(error)
        problem, start = "", self._index.last_time(content)

        def frames() -> Iterator[tuple[str, float, np.ndarray]]:
            nonlocal problem
            try:
                seconds = round(video_seconds(file.path) or 0)
                for frame in read_video(file.path, fps=self._fps):
                    self._progress(f"Reading {file.name}", min(int(frame.time), seconds), seconds)
                    if frame.time > start:
                        yield content, frame.time, frame.pixels
            except HOIError as error:
                problem = str(error).removeprefix(f"Cannot read {file.path}: ")

        for _, entries in self._observe(self._predictor.for_video(), frames()):
            assert not isinstance(entries, HOIError)
            self._index.add(entries)
        self._index.add([], [(content, problem)])
        return problem


def _thumbnail(pixels: np.ndarray) -> bytes:
    image, content = Image.fromarray(pixels), BytesIO()
    image = image.resize(fitted_size(*image.size, THUMBNAIL_SIDE), reducing_gap=2)
    image.save(content, "WEBP", quality=65, method=2)
    return content.getvalue()
