"""Finding the cuts between shots, which no track may cross."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Self

import cv2
import numpy as np

from hoi_d2.video.frames import Result

# A flash or a dropout of up to this many frames is no cut, if the scene then returns.
_LONGEST_GLITCH = 2

# A pan changes the layout and keeps the colours; a change of light does the reverse.
# A cut changes both. These limits tell a panned or relit COCO photo from a different photo.
_MIN_LAYOUT_CORRELATION = 0.75
_MAX_COLOUR_DISTANCE = 0.25


class _Appearance:
    """A frame's colour histogram and coarse layout."""

    def __init__(self, pixels: np.ndarray) -> None:
        small = cv2.resize(pixels, (128, 96))
        self._colours = cv2.calcHist([small], [0, 1, 2], None, [6] * 3, [0, 256] * 3)
        layout = cv2.resize(small, (32, 24), interpolation=cv2.INTER_AREA).astype(np.float32)
        layout -= layout.mean(axis=(0, 1))
        self._layout = layout.ravel() / max(float(np.linalg.norm(layout)), 1e-6)

    def resembles(self, other: Self) -> bool:
        distance = cv2.compareHist(self._colours, other._colours, cv2.HISTCMP_BHATTACHARYYA)
        correlation = float(self._layout @ other._layout)
        return distance < _MAX_COLOUR_DISTANCE or correlation > _MIN_LAYOUT_CORRELATION


def number_shots(results: Iterable[Result]) -> Iterator[tuple[int, Result]]:
    """Pair each result with the number of its shot, which rises at each cut."""
    ahead: deque[tuple[Result, _Appearance]] = deque()
    shot, scene = 0, None
    # The final None empties the queue.
    for result in chain(results, [None]):
        if result:
            ahead.append((result, _Appearance(result[0].pixels)))
        while len(ahead) > (_LONGEST_GLITCH if result else 0):
            current, appearance = ahead.popleft()
            if scene is None or appearance.resembles(scene):
                scene = appearance
            elif not any(later.resembles(scene) for _, later in ahead):
                shot, scene = shot + 1, appearance
            yield shot, current
