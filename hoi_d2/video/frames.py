"""What passes between the stages of the video pipeline."""

from typing import NamedTuple

import numpy as np

from hoi_d2.structures import NO_OBJECT, HOIRecord


class Frame(NamedTuple):
    """
    Attributes:
        pixels: (H, W, 3) uint8 RGB, upright.
        number: position in the source from 0, counting the frames that sampling left out.
        time: seconds from the start.
    """

    pixels: np.ndarray
    number: int
    time: float


Result = tuple[Frame, HOIRecord]

Identity = tuple[int, int, int]
"""What names an interaction across frames: subject track, object track, action."""


def scores_by_identity(record: HOIRecord) -> dict[Identity, float]:
    """A tracked record's interactions. An object that is not visible has the track `NO_OBJECT`."""
    if not len(record):
        return {}
    assert record.tracks is not None and record.scores is not None
    tracks = np.append(record.tracks, NO_OBJECT)
    columns = tracks[record.subjects], tracks[record.objects], record.actions, record.scores
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {(subject, target, action): score for subject, target, action, score in rows}
