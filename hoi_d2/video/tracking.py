"""Identities for boxes across frames, from ByteTrack."""

from collections.abc import Iterable, Iterator

import numpy as np
from supervision import Detections
from trackers import BIoU, ByteTrackTracker

from hoi_d2.structures import HOIRecord, pairwise_iou
from hoi_d2.video.frames import Result
from hoi_d2.vis.overlay import SURE_BOX

_UNTRACKED = -1

# ByteTrack forgets a lost box after one second. Slowing its clock over sparse frames lets a
# track outlast missed ones at any frame rate, and keeps it from extrapolating too far.
_LONGEST_STEP = 0.1


def track(results: Iterable[Result], threshold: float, ids: Iterator[int]) -> Iterator[Result]:
    """
    Give the boxes of one shot their `tracks`, and drop those that belong to none.

    Args:
        threshold: a box can start a track if it is in an interaction with this score, or if the
            detector is sure of it. Other boxes can only continue a track.
        ids: the source of numbers for new tracks.
    """
    # ByteTrack ignores classes, and would hand a rider's track to the horse.
    trackers: dict[int, ByteTrackTracker] = {}
    clock, last_time = 0.0, -np.inf
    for frame, record in results:
        clock += min(frame.time - last_time, _LONGEST_STEP)
        last_time = frame.time
        can_start = _can_start(record, threshold)
        for object_class in set(record.classes[can_start].tolist()) - set(trackers):
            trackers[object_class] = _new_tracker()
        tracks = np.full(len(record.boxes), _UNTRACKED)
        for object_class, tracker in sorted(trackers.items()):
            rows = np.flatnonzero(record.classes == object_class)
            tracks[rows] = _update(tracker, record.boxes[rows], can_start[rows], clock, ids)
        trackers = {key: tracker for key, tracker in trackers.items() if tracker.tracks}
        yield frame, record.replace(tracks=tracks).select_boxes(tracks != _UNTRACKED)


def _can_start(record: HOIRecord, threshold: float) -> np.ndarray:
    """(N,) true for the boxes that may start a track."""
    rows = np.arange(len(record.boxes))
    if record.box_scores is not None:
        record = record.replace(box_scores=record.box_scores * (record.box_scores >= SURE_BOX))
    # Row numbers stand in for tracks, to show which boxes `above` keeps.
    return np.isin(rows, np.asarray(record.replace(tracks=rows).above(threshold).tracks))


def _new_tracker() -> ByteTrackTracker:
    # Boxes are widened for matching, so that a small object may move by its own size.
    return ByteTrackTracker(minimum_consecutive_frames=1, iou=BIoU(buffer_ratio=0.3))


def _update(
    tracker: ByteTrackTracker,
    boxes: np.ndarray,
    can_start: np.ndarray,
    clock: float,
    ids: Iterator[int],
) -> np.ndarray:
    """Advance the tracker of one class by a frame. Returns the (N,) tracks of its (N, 4) boxes."""
    rows = {"row": np.arange(len(boxes))}
    detections = Detections(xyxy=boxes, confidence=can_start.astype(float), data=rows)
    matched = tracker.update(detections, timestamp=clock)
    tracks = np.full(len(boxes), _UNTRACKED)
    if len(matched):
        tracks[matched.data["row"]] = matched.tracker_id
    # ByteTrack numbers a track only on its second frame, which would start every event late. New
    # tracks are therefore numbered here, and each is given to the box that it overlaps most.
    for new_track in (each for each in tracker.tracks if each.tracker_id == _UNTRACKED):
        waiting = np.flatnonzero(can_start & (tracks == _UNTRACKED))
        overlap = pairwise_iou(boxes[waiting], new_track.get_state_bbox()[None])
        tracks[waiting[overlap.argmax()]] = new_track.tracker_id = next(ids)
    return tracks
