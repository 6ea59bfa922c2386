"""A live source as frames that are never stale, timed by the clock."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from hoi_d2.errors import HOIError
from hoi_d2.video.frames import Frame
from hoi_d2.video.reading import frame_pixels, timed_frames
from hoi_d2.video.sources import Source

logger = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 8.0
_POLL = 0.1


class Camera:
    """
    A thread decodes all the time and keeps only the newest frame, so a slow reader skips frames
    and never falls behind. Times are seconds since the first frame arrived.

    Args:
        source: a camera's number, an RTSP or HTTP address, or a file to play in real time.
        duration: the seconds after which to stop.
    """

    def __init__(self, source: Any, duration: float | None = None) -> None:
        self.source = Source.parse(source)
        self._duration = duration or math.inf
        self._origin = math.inf
        self._count = 0
        self._is_stopped = False
        self._changed = threading.Condition()
        # A frame that is yet to be converted, None for a lost source, or an error.
        self._waiting: deque[Any] = deque()

    def stop(self) -> None:
        """It takes no lock, so a signal handler may call it."""
        self._is_stopped = True

    def clock(self, seconds: float) -> datetime:
        """The local time of a recent moment. It is worked out afresh, as clocks get set."""
        ago = time.monotonic() - self._origin - seconds
        return datetime.fromtimestamp(time.time() - ago).astimezone()

    def __iter__(self) -> Iterator[Frame | None]:
        """None marks each loss of the source. One that has never given two frames raises."""
        receiver = threading.Thread(target=self._receive, daemon=True)
        receiver.start()
        try:
            while not self._is_over():
                with self._changed:
                    if not self._changed.wait_for(lambda: self._waiting, _POLL):
                        continue
                    item = self._waiting.popleft()
                if isinstance(item, StopIteration):
                    return
                if isinstance(item, Exception):
                    raise item
                yield item and Frame(item[0](), *item[1:])
        finally:
            self.stop()
            receiver.join(0.5)

    def _is_over(self) -> bool:
        return self._is_stopped or time.monotonic() - self._origin >= self._duration

    def _offer(self, item: Any) -> None:
        with self._changed:
            if isinstance(item, tuple) and self._waiting and isinstance(self._waiting[-1], tuple):
                self._waiting.pop()
            self._waiting.append(item)
            self._changed.notify()

    def _receive(self) -> None:
        pause = FIRST_PAUSE
        while not self._is_stopped:
            before = self._count
            try:
                self._play()
                return self._offer(StopIteration())
            except Exception as error:
                if self.source.is_file or self._count < 2 or not isinstance(error, HOIError):
                    return self._offer(error)
                if self._count > before:
                    self._offer(None)
                pause = FIRST_PAUSE if self._count > before else min(2 * pause, LONGEST_PAUSE)
                logger.warning("%s Trying again in %g s.", error, pause)
            self._sleep_until(time.monotonic() + pause)

    def _play(self) -> None:
        """One connection. It returns when a recording is over, or on `stop`."""
        with self.source.open() as (container, stream):
            is_recording = self.source.is_file or bool(container.duration)
            # These deliver frames ahead of their time. A camera's own times can drift.
            is_paced, begun = is_recording or container.format.name == "hls", None
            for frame, seconds in timed_frames(container, stream):
                if begun is None:
                    begun = time.monotonic() - seconds
                    if self._count:
                        logger.warning("Connected to %s again.", self.source.name)
                    else:
                        self._origin = time.monotonic()
                if is_paced:
                    self._sleep_until(begun + seconds)
                if self._is_stopped:
                    return
                pixels = partial(frame_pixels, frame, stream.sample_aspect_ratio)
                self._offer((pixels, self._count, round(time.monotonic() - self._origin, 6)))
                self._count += 1
            if self._count == 1 and not self.source.is_file:
                raise HOIError("it gives a single picture. Use the address of the camera's stream")
            if not is_recording or begun is None:
                raise HOIError("it sends no more pictures")

    def _sleep_until(self, moment: float) -> None:
        while not self._is_stopped and (left := moment - time.monotonic()) > 0:
            time.sleep(min(left, _POLL))
