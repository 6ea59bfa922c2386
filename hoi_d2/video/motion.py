"""Sparing the model the frames of a fixed camera that show little that is new."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hoi_d2.data.images import fitted_size
from hoi_d2.structures import HOIRecord
from hoi_d2.video.frames import Frame

SHORTEST_ACTION = 0.125
"""Seconds. Smoothing removes anything briefer, so the model need not look more often."""

# The model looks again after this many seconds, so that one mistake cannot last into an event.
_LONGEST_REST = 0.35
_SIDE, _CELLS = 384, 96
_NOISE = 10  # A cell averages its pixels, so noise and compression move it by fewer levels.
_MOST_CHANGE = 1 / 3  # If more of the cells change, the camera has moved or the shot has ended.
_GRID = np.stack(np.meshgrid(*[np.linspace(0.2, 0.8, 4)] * 2), axis=-1).reshape(-1, 2)


class Glance(NamedTuple):
    """
    Attributes:
        is_key: whether the model must see the frame.
        since_key: small grey copies of the last key frame and of this one, if they differ.
    """

    frame: Frame
    is_key: bool = True
    since_key: tuple[np.ndarray, np.ndarray] | None = None

    def carry(self, record: HOIRecord) -> HOIRecord:
        """The last key frame's record, with each box moved along the optical flow within it."""
        if self.since_key is None or not len(record.boxes):
            return record
        size = np.array(self.frame.pixels.shape[1::-1])
        scale = self.since_key[0].shape[::-1] / size
        corners, ends = record.boxes[:, None, :2], record.boxes[:, None, 2:]
        points = ((corners + _GRID * (ends - corners)) * scale).astype(np.float32).reshape(-1, 2)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            *self.since_key, points, points.copy(), winSize=(11, 11)
        )
        flow = np.ma.array((moved - points) / scale, mask=np.tile(found == 0, 2))
        shifts = np.ma.median(flow.reshape(-1, len(_GRID), 2), axis=1).filled(0)
        return record.replace(boxes=(record.boxes + np.tile(shifts, 2)).clip(0, np.tile(size, 2)))


class _Copies:
    def __init__(self, frame: Frame) -> None:
        self.time, self.size = frame.time, frame.pixels.shape[1::-1]
        small = _shrunk(frame.pixels, _SIDE)
        self.grey, self.cells = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), _shrunk(small, _CELLS)


def _shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    size = fitted_size(pixels.shape[1], pixels.shape[0], side)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def glances(frames: Iterable[Frame]) -> Iterator[Glance]:
    """Each frame is compared with the last key frame, so that slow changes add up."""
    key = None
    for frame in frames:
        own = _Copies(frame)
        if key and own.size == key.size and (age := own.time - key.time) < _LONGEST_REST:
            changed = (cv2.absdiff(own.cells, key.cells).max(axis=2) > _NOISE).mean()
            if not changed or (changed <= _MOST_CHANGE and age < SHORTEST_ACTION):
                yield Glance(frame, False, (key.grey, own.grey) if changed else None)
                continue
        key = own
        yield Glance(frame)
