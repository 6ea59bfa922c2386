"""Decoding, inference and drawing of many photos, each stage overlapping the others."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from hoi_d2.data.given_boxes import on_photo
from hoi_d2.data.images import read_photo
from hoi_d2.errors import HOIError
from hoi_d2.predict.boxes import BoxFile
from hoi_d2.predict.inputs import Source
from hoi_d2.streams import fork, ordered_map
from hoi_d2.structures import HOIRecord
from hoi_d2.vis.overlay import draw_overlay, save_jpeg

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

Outcome = HOIRecord | HOIError


class _Photo(NamedTuple):
    name: str
    pixels: np.ndarray
    boxes: HOIRecord | None


def predict_photos(
    predictor: "HOIPredictor",
    sources: Iterable[Source],
    *,
    boxes: BoxFile | None,
    overlay_path: Callable[[str], Path | None],
    batch_size: int | None,
) -> Iterator[Outcome]:
    """
    Yield, in order, each source's record or the reason why it has none. A record's overlay is on
    disk by then.
    """

    def read(source: Source) -> _Photo | HOIError:
        try:
            pixels = read_photo(source.path, exif=boxes.exif if boxes else True)
            given = on_photo(boxes.records[source.name], *pixels.shape[1::-1]) if boxes else None
        except HOIError as error:
            # The original's traceback would keep half-decoded pixels alive.
            return HOIError(str(error))
        return _Photo(source.name, pixels, given)

    def finish(outcome: tuple[_Photo, HOIRecord] | HOIError) -> Outcome:
        if isinstance(outcome, HOIError):
            return outcome
        photo, record = outcome
        if path := overlay_path(photo.name):
            save_jpeg(path, draw_overlay(photo.pixels, record))
        return record.replace(file_name=photo.name)

    # A GPU needs several threads to keep it fed; on a CPU, the model needs the cores.
    workers = min(8, max(1, (os.cpu_count() or 1) // 2))
    photos = ordered_map(read, sources, workers)
    return ordered_map(finish, _infer(predictor, photos, boxes is not None, batch_size), workers)


def _infer(
    predictor: "HOIPredictor",
    photos: Iterable[_Photo | HOIError],
    have_boxes: bool,
    batch_size: int | None,
) -> Iterator[tuple[_Photo, HOIRecord] | HOIError]:
    sent: deque[_Photo | HOIError] = deque()

    def readable() -> Iterator[_Photo]:
        for photo in photos:
            sent.append(photo)
            if isinstance(photo, _Photo):
                yield photo

    for_pixels, *for_boxes = fork(readable(), 2 if have_boxes else 1)
    for record in predictor.stream(
        (photo.pixels for photo in for_pixels),
        boxes=(cast(HOIRecord, photo.boxes) for photo in for_boxes[0]) if have_boxes else None,
        batch_size=batch_size,
    ):
        while isinstance(photo := sent.popleft(), HOIError):
            yield photo
        yield photo, record
    yield from (error for error in sent if isinstance(error, HOIError))
