"""MP4 files that browsers play."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from hoi_d2.files import PathLike

_TICKS_PER_SECOND = 90_000
_BT709 = 1


class VideoWriter:
    """A context manager that encodes H.264. Frames keep their times, so the rate may vary."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).absolute()
        self._stream: av.VideoStream | None = None
        self._container: av.container.OutputContainer | None = None
        self._tick = -1
        self._durations: dict[int, int] = {}

    def write(self, pixels: np.ndarray, time: float) -> None:
        """
        Args:
            pixels: (H, W, 3) uint8 RGB. Frames of another size than the first are stretched.
            time: seconds from the start.
        """
        # 4:2:0 colour, the one kind that every browser decodes, needs even sides.
        height, width = pixels.shape[:2]
        pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        codec = (self._stream or self._open(*pixels.shape[1::-1])).codec_context
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        tick = max(self._tick + 1, round(time * _TICKS_PER_SECOND))
        self._durations[tick] = tick - self._tick if self._tick >= 0 else _TICKS_PER_SECOND // 30
        frame.pts = self._tick = tick
        frame.time_base = Fraction(1, _TICKS_PER_SECOND)
        self._encode(frame)

    def _open(self, width: int, height: int) -> av.VideoStream:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(
            f"file:{self._path}", "w", format="mp4", options={"movflags": "faststart"}
        )
        # Without B-frames the last packet is the last picture, so the file's length is right.
        options = {"preset": "superfast", "crf": "21", "bf": "0"}
        self._stream = self._container.add_stream("libx264", options=options)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = Fraction(1, _TICKS_PER_SECOND)
        # Browsers guess the colours of an untagged file from its size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        return self._stream

    def _encode(self, frame: av.VideoFrame | None) -> None:
        assert self._stream and self._container
        for packet in self._stream.encode(frame):
            # MP4 needs the last frame's duration. Each is given the gap to the frame before it.
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._container.mux(packet)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._container:
            with self._container:
                self._encode(None)
