"""Finding the cuts between shots, which no track may cross."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import cv2
import numpy as np

from hoi_d2.video.frames import Result

# A flash or a dropout of up to this many frames is no cut, if the scene then returns.
_LONGEST_GLITCH = 2

# A pan changes the layout and keeps the colours; a change of light does the reverse.
# These limits lie between such changes of one COCO photo and pairs of different ones.
_ALIKE_LAYOUT = 0.75
_ALIKE_COLOURS = 0.25


class _Look:
    def __init__(self, pixels: np.ndarray) -> None:
        small = cv2.resize(pixels, (128, 96))
        self._colours = cv2.calcHist([small], [0, 1, 2], None, [6] * 3, [0, 256] * 3)
        layout = cv2.resize(small, (32, 24), interpolation=cv2.INTER_AREA).astype(np.float32)
        layout -= layout.mean(axis=(0, 1))
        self._layout = layout.ravel() / max(float(np.linalg.norm(layout)), 1e-6)

    def resembles(self, other: "_Look") -> bool:
        distance = cv2.compareHist(self._colours, other._colours, cv2.HISTCMP_BHATTACHARYYA)
        return distance < _ALIKE_COLOURS or bool(self._layout @ other._layout > _ALIKE_LAYOUT)


def number_shots(results: Iterable[Result]) -> Iterator[tuple[int, Result]]:
    """Pair each result with the number of its shot, which rises at each cut."""
    ahead: deque[tuple[Result, _Look]] = deque()
    shot, scene = 0, None
    for result in chain(results, [None]):
        if result:
            ahead.append((result, _Look(result[0].pixels)))
        while len(ahead) > (_LONGEST_GLITCH if result else 0):
            current, look = ahead.popleft()
            if scene is None or look.resembles(scene):
                scene = look
            elif not any(later.resembles(scene) for _, later in ahead):
                shot, scene = shot + 1, look
            yield shot, current
