"""Smoothing the scores of interactions over neighbouring frames."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from statistics import median_high

import numpy as np

from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.video.frames import Identity, Result, scores_by_identity
from hoi_d2.video.motion import SHORTEST_ACTION

# At 30 frames a second this removes errors of up to three frames, yet keeps a brief kick.
_RADIUS_SECONDS = SHORTEST_ACTION
_RADIUS_FRAMES = 15

Scores = dict[Identity, float]


def smooth(results: Iterable[Result]) -> Iterator[Result]:
    """
    Replace each score of one tracked shot by its median over the frames around it. Unlike an
    average, a median moves neither the start nor the end of an interaction. A score is also raised
    to the lower of its two neighbours, which fills gaps even where the window holds one frame.
    """
    # Both hold (time, scores). `ahead` has an entry for each result that is `waiting`.
    behind: deque[tuple[float, Scores]] = deque(maxlen=_RADIUS_FRAMES)
    ahead: deque[tuple[float, Scores]] = deque()
    waiting: deque[Result] = deque()
    # The final None empties the queues.
    for result in chain(results, [None]):
        if result:
            waiting.append(result)
            ahead.append((result[0].time, scores_by_identity(result[1])))
        while ahead and (not result or _fills_window(ahead)):
            (frame, record), own = waiting.popleft(), ahead.popleft()
            window = [
                scores
                for time, scores in (*behind, own, *ahead)
                if abs(time - frame.time) <= _RADIUS_SECONDS
            ]
            neighbours = [behind[-1][1], ahead[0][1]] if behind and ahead else [{}]
            yield frame, _rescored(record, window, neighbours)
            behind.append(own)


def _fills_window(ahead: deque[tuple[float, Scores]]) -> bool:
    return ahead[-1][0] - ahead[0][0] > _RADIUS_SECONDS or len(ahead) > _RADIUS_FRAMES


def _rescored(record: HOIRecord, window: list[Scores], neighbours: list[Scores]) -> HOIRecord:
    assert record.tracks is not None
    rows = {track: row for row, track in enumerate(record.tracks.tolist())} | {NO_OBJECT: NO_OBJECT}
    table = []
    for identity in dict.fromkeys(chain(*window, *neighbours)):
        subject, target, action = identity
        if subject in rows and target in rows:
            score = max(
                median_high(scores.get(identity, 0.0) for scores in window),
                min(scores.get(identity, 0.0) for scores in neighbours),
            )
            if score > 0:
                table.append((rows[subject], rows[target], action, score))
    table.sort(key=lambda row: -row[3])
    subjects, objects, actions, scores = np.array(table).reshape(-1, 4).T
    return record.replace(subjects=subjects, objects=objects, actions=actions, scores=scores)
