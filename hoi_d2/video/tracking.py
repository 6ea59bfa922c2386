"""
Identities for boxes across frames, by ByteTrack's rule on widened boxes. The packages that offer
it install OpenCV's desktop wheel over the headless one, which breaks it on servers.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from hoi_d2.structures import HOIRecord, pairwise_iou
from hoi_d2.video.frames import Result
from hoi_d2.vis.overlay import SURE_BOX

_UNTRACKED = -1
_MEMORY = 1.0  # A lost track is kept for this many seconds.
# A clock that slows over sparse frames lets a track outlast missed ones at any frame rate.
_LONGEST_STEP = 0.1
_MARGIN = 0.3  # Widened by this share on each side, a small object may move by its own size.
_LEAST_OVERLAP = 0.1


@dataclass
class _Track:
    """`velocity` is the (2,) motion of the box's centre, in pixels a second."""

    number: int
    object_class: int
    box: np.ndarray
    velocity: np.ndarray
    seen: float

    def expected(self, clock: float) -> np.ndarray:
        return self.box + np.tile(self.velocity, 2) * (clock - self.seen)

    def move(self, box: np.ndarray, clock: float) -> None:
        # Boxes jitter, so the velocity follows them over about a third of a second.
        error = (box - self.expected(clock)).reshape(2, 2).mean(axis=0)
        self.velocity = self.velocity + error / max(clock - self.seen, 0.3)
        self.box, self.seen = box, clock


def track(results: Iterable[Result], threshold: float, ids: Iterator[int]) -> Iterator[Result]:
    """
    Give the boxes of one shot their `tracks`, and drop those that belong to none.

    Args:
        threshold: a box can start a track if it is in an interaction with this score, or if the
            detector is sure of it. Other boxes can only continue a track.
        ids: the source of numbers for new tracks.
    """
    tracks: list[_Track] = []
    clock, last_time = 0.0, -np.inf
    for frame, record in results:
        clock += min(frame.time - last_time, _LONGEST_STEP)
        last_time = frame.time
        tracks = [each for each in tracks if clock - each.seen <= _MEMORY]
        can_start, numbers = _can_start(record, threshold), np.full(len(record.boxes), _UNTRACKED)
        # The strong boxes choose first.
        for rows in np.flatnonzero(can_start), np.flatnonzero(~can_start):
            free = [each for each in tracks if each.number not in numbers]
            for row, match in _matches(record, rows, free, clock):
                match.move(record.boxes[row], clock)
                numbers[row] = match.number
        new = np.flatnonzero(can_start & (numbers == _UNTRACKED))
        for row in new[np.argsort(record.classes[new], kind="stable")]:
            numbers[row] = number = next(ids)
            tracks.append(
                _Track(number, record.classes[row], record.boxes[row], np.zeros(2), clock)
            )
        yield frame, record.replace(tracks=numbers).select_boxes(numbers != _UNTRACKED)


def _can_start(record: HOIRecord, threshold: float) -> np.ndarray:
    """(N,) true for the boxes that may start a track."""
    rows = np.arange(len(record.boxes))
    if record.box_scores is not None:
        record = record.replace(box_scores=record.box_scores * (record.box_scores >= SURE_BOX))
    # Row numbers stand in for tracks, to show which boxes `above` keeps.
    return np.isin(rows, np.asarray(record.replace(tracks=rows).above(threshold).tracks))


def _matches(
    record: HOIRecord, rows: np.ndarray, tracks: list[_Track], clock: float
) -> list[tuple[int, _Track]]:
    expected = np.reshape([each.expected(clock) for each in tracks], (-1, 4))
    overlaps = pairwise_iou(_widened(record.boxes[rows]), _widened(expected))
    is_possible = record.classes[rows, None] == [each.object_class for each in tracks]
    # A track that was lost must not take the box of one that has been followed all along.
    freshness = np.array([1 - (clock - each.seen) / (2 * _MEMORY) for each in tracks])
    fits = overlaps * freshness * (is_possible & (overlaps >= _LEAST_OVERLAP))
    pairs = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
    return [(rows[row], tracks[column]) for row, column in pairs if fits[row, column] > 0]


def _widened(boxes: np.ndarray) -> np.ndarray:
    margins = _MARGIN * (boxes[:, 2:] - boxes[:, :2])
    return boxes + np.hstack([-margins, margins])
