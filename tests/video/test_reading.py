from fractions import Fraction

import av
import numpy as np
import pytest
from rectangles import BLUE, RED, holding, paint

from hoi_d2.errors import HOIError
from hoi_d2.video import VideoWriter, read_video, video_seconds

VARYING_TIMES = [0, 0.04, 0.08, 0.5, 0.52, 0.54, 0.98, 1.0, 2.7, 2.8]


def encode(path, pictures, prepare=lambda stream: None, first_pts=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        prepare(stream)
        for number, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = first_pts + number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_phone_clip_is_upright(tmp_path, quarters, mirrored):
    def turn(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    (frame,) = read_video(encode(tmp_path / "a.mov", [holding()], turn))
    shown = np.rot90(holding(), quarters)
    assert difference(frame.pixels, shown[:, ::-1] if mirrored else shown) < 3


def test_wide_pixels_become_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    (frame,) = read_video(encode(tmp_path / "a.mp4", [holding()], widen))
    assert frame.pixels.shape == (120, 240, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_times_start_at_zero(tmp_path, name):
    path = encode(tmp_path / name, [holding()] * 4, first_pts=100)
    assert [frame.time for frame in read_video(path)] == pytest.approx([0, 0.04, 0.08, 0.12])


def test_times_keep_rising_across_joined_recordings(tmp_path):
    path = encode(tmp_path / "a.ts", [holding()] * 4)
    path.write_bytes(path.read_bytes() * 2)
    times = []
    with pytest.raises(HOIError, match="damaged"):
        times.extend(frame.time for frame in read_video(path))
    assert times == pytest.approx(np.arange(8) * 0.04)


def test_a_varying_rate_survives_writing_reading_and_sampling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with VideoWriter("12:30 é.mp4") as clip:
        for time in VARYING_TIMES:
            clip.write(holding(), time)
    assert [frame.time for frame in read_video("12:30 é.mp4")] == VARYING_TIMES
    assert video_seconds("12:30 é.mp4") == pytest.approx(2.9)
    sampled = [(frame.number, frame.time) for frame in read_video("12:30 é.mp4", fps=2)]
    assert sampled == [(0, 0), (3, 0.5), (7, 1.0), (8, 2.7)]


def test_written_clips_suit_browsers_and_keep_their_colours(tmp_path):
    pixels = paint({RED: (0, 0, 60, 99), BLUE: (60, 0, 90, 99), (40, 200, 90): (90, 0, 161, 99)})
    with VideoWriter(tmp_path / "a.mp4") as clip:
        clip.write(pixels[:119, :159], 0)
    with av.open(tmp_path / "a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    content = (tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert difference(next(read_video(tmp_path / "a.mp4")).pixels, pixels) < 3


def test_a_file_without_pictures_is_refused(tmp_path):
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 1024), "f4"), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(HOIError, match=r"sound\.mp4: it has no video track"):
        list(read_video(tmp_path / "sound.mp4"))
