"""Finding room for labels, so that none hides another."""

import numpy as np

# Rings of trial positions around the ideal one, in units of the text size.
_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_RINGS = np.array([0.8, 1.6, 2.5, 3.5, 4.5, 6, 7.5, 9, 11, 14])
_OFFSETS = np.concatenate([np.zeros((1, 2)), *(ring * _DIRECTIONS for ring in _RINGS)])

# Covering a whole `keep_clear` region costs as much as moving a label by this many text sizes.
_COST_OF_HIDING = 14


class Placement:
    """
    Hands out rectangles of a picture that do not overlap. All boxes are x1, y1, x2, y2 in pixels.

    Args:
        unit: the text size.
        keep_clear: (K, 4) regions that a label should rather not cover.
    """

    def __init__(self, width: int, height: int, unit: float, keep_clear: np.ndarray) -> None:
        self._picture = np.array([width, height])
        self._unit = unit
        self._keep_clear = keep_clear
        self._taken = np.zeros((0, 4))

    def around(self, size: tuple[int, int], centre: np.ndarray) -> np.ndarray | None:
        """Claim a (width, height) rectangle near a point. None if there is no room."""
        offsets = _OFFSETS * self._unit
        return self._claim(size, centre - np.divide(size, 2) + offsets, np.hypot(*_OFFSETS.T))

    def on_corner(self, size: tuple[int, int], box: np.ndarray) -> np.ndarray | None:
        """Claim a (width, height) rectangle at a corner of a box, preferably the top left."""
        x1, y1, x2, y2 = box
        tops = y1 - size[1], y1, y2 - size[1], y2
        corners = np.array([(x, y) for y in tops for x in (x1, x2 - size[0])])
        return self._claim(size, corners, np.arange(len(corners)) * 0.6)

    def _claim(
        self, size: tuple[int, int], corners: np.ndarray, costs: np.ndarray
    ) -> np.ndarray | None:
        """Take the cheapest free place among (K, 2) top left `corners` with (K,) base `costs`."""
        room = self._picture - size
        if room.min() < 0:
            return None
        inside = np.rint(corners).clip(0, room)
        trials = np.hstack([inside, inside + size])
        free = np.flatnonzero(~_shared_area(trials, self._taken).any(axis=1))
        if not len(free):
            return None
        areas = np.prod(self._keep_clear[:, 2:] - self._keep_clear[:, :2], axis=1)
        hidden = _shared_area(trials, self._keep_clear) / areas.clip(1, size[0] * size[1])
        pushed = np.hypot(*(inside - corners).T) / self._unit
        costs = costs + pushed + _COST_OF_HIDING * hidden.sum(axis=1)
        best = trials[free[costs[free].argmin()]]
        margin = np.array([-1, -1, 1, 1]) * self._unit / 8
        self._taken = np.vstack([self._taken, best + margin])
        return best.astype(int)


def _shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) areas that (N, 4) and (M, 4) boxes have in common."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:])
    sides = (sides - np.maximum(first[:, None, :2], second[:, :2])).clip(min=0)
    return sides[..., 0] * sides[..., 1]
