"""Video files as a player shows them: upright, with square pixels and true times."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import Flags, InputContainer

from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.video.frames import Frame
from hoi_d2.video.truncation import is_cut_off

# Containers round their times, some of them to milliseconds.
_TIME_TOLERANCE = 1e-3


def read_video(path: PathLike, *, fps: float | None = None) -> Iterator[Frame]:
    """
    Decode lazily. A damaged or cut-off file yields what can be read and then raises `HOIError`.

    Args:
        fps: yield only the first frame of each 1 / fps seconds. None yields every frame.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise HOIError(f"fps must be a positive number, not {fps}.")
    with opened(path, *file_input(path)) as (container, stream):
        last_slot = -1
        for number, (frame, time) in enumerate(timed_frames(container, stream)):
            slot = number if fps is None else math.floor((time + _TIME_TOLERANCE) * fps)
            if slot > last_slot:
                last_slot = slot
                yield Frame(frame_pixels(frame, stream.sample_aspect_ratio), number, round(time, 6))
        if last_slot < 0:
            raise HOIError("it has no frames")


def read_frame(path: PathLike, time: float) -> np.ndarray:
    """The pixels of the frame to which `read_video` gives this time."""
    with opened(path, *file_input(path)) as (container, stream):
        # Other containers may lack an index, or times that hold without the frames before them.
        if container.format.name.startswith(("mov", "matroska")):
            container.seek((container.start_time or 0) + int(time * av.time_base))
        for frame, now in timed_frames(container, stream):
            if now >= time - _TIME_TOLERANCE:
                return frame_pixels(frame, stream.sample_aspect_ratio)
        raise HOIError(f"it has no frame at {time:g} s")


def count_frames(path: PathLike, fps: float) -> int:
    """About how many frames `read_video` gives, without decoding any."""
    with opened(path, *file_input(path)) as (container, stream):
        times: list[Any] = [
            packet.dts if packet.pts is None else packet.pts
            for packet in container.demux(stream)
            if packet.size
        ]
        if None in times:
            return round(len(times) * min(1, fps / float(stream.guessed_rate or 25)))
        slots_per_tick = float(stream.time_base or 0) * fps
        return len({math.floor((ticks - times[0]) * slots_per_tick + 1e-6) for ticks in times})


def video_seconds(path: PathLike) -> float | None:
    """The length that the file's header states, if it states one."""
    with opened(path, *file_input(path)) as (container, _):
        return container.duration / av.time_base if container.duration else None


def file_input(path: PathLike) -> tuple[str, dict[str, str]]:
    """FFmpeg would read a name with a colon as an address, and follow playlists to the network."""
    return f"file:{Path(path).absolute()}", {"protocol_whitelist": "file"}


@contextmanager
def opened(
    name: PathLike, address: str, options: dict[str, str], **more: Any
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Errors have the `name`, and never the address, which FFmpeg's own would carry."""
    try:
        with av.open(address, container_options=options, **more) as container:
            assert isinstance(container, InputContainer)
            # The times that FFmpeg would invent for AVI and WMV are out of order with B-frames.
            container.flags &= ~Flags.gen_pts.value
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise HOIError("it has no video track that FFmpeg can decode")
            yield container, stream
    except (av.FFmpegError, HOIError) as error:
        cause = (
            "timed out" if isinstance(error, av.ExitError) else getattr(error, "strerror", error)
        )
        raise HOIError(f"Cannot read {name}: {cause}.") from None


def _decoded(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    is_damaged = False
    for packet in container.demux(stream):
        is_damaged |= packet.is_corrupt
        try:
            for frame in stream.decode(packet):
                is_damaged |= frame.is_corrupt
                yield frame
        except av.InvalidDataError:
            is_damaged = True
    if (path := container.name.removeprefix("file:")) == container.name:
        return
    if is_cut_off(Path(path), container.format.name):
        raise HOIError("it is cut off; only the frames before the cut were read")
    if is_damaged:
        raise HOIError("parts of it are damaged or cut off; only the rest was read")


def timed_frames(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame, float]]:
    """Give each frame a strictly rising time, even if the stream has no times or they restart."""
    interval = 1 / float(stream.guessed_rate or 25)
    origin, last = (container.start_time or 0) / av.time_base, -interval
    for frame in _decoded(container, stream):
        ticks = frame.dts if frame.pts is None else frame.pts
        if ticks is None:
            last += interval
        else:
            time = float(ticks * (stream.time_base or 0))
            # Decoding times run late by the frames that the decoder holds back at the start.
            if time - origin <= last or (frame.pts is None and last < 0):
                origin = time - (last + interval)
            last = max(0.0, time - origin)
        yield frame, last


def frame_pixels(frame: av.VideoFrame, pixel_aspect: Any) -> np.ndarray:
    width = max(1, round(frame.width * (pixel_aspect or 1)))
    pixels = frame.to_ndarray(width=width, format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # Stored (x, y) is shown at (a x + c y, b x + d y). `frame.rotation` would miss mirroring.
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)
