from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from rectangles import BLUE, RED, holding, paint

from hoi_d2.data.images import VIDEO_SUFFIXES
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


def record(path, codec="libx264", *, ticks=range(75), rate=25, sound=None, live=False, **options):
    """A pan over random squares, with 6 s of sound. A live recorder cannot seek in its file."""
    scene = (
        np.random.default_rng(0).integers(0, 256, (12, 24, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    )
    with (
        path.open("wb") as file,
        av.open(
            SimpleNamespace(write=file.write, name=file.name) if live else file, "w", **options
        ) as container,
    ):
        video = container.add_stream(codec, rate=rate)
        video.codec_context.width, video.codec_context.height = 96, 96
        audio = sound and container.add_stream(sound, rate=48_000, layout="mono", bit_rate=32_000)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(
                scene[:, number : number + 96].copy(), format="rgb24"
            )
            frame.pts = tick
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 6 * 48_000), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 48_000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


def times(path):
    return [frame.time for frame in read_video(path)]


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
    found = []
    with pytest.raises(HOIError, match="damaged"):
        found.extend(frame.time for frame in read_video(path))
    assert found == pytest.approx(np.arange(8) * 0.04)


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


@pytest.mark.parametrize("rate", [25, 30])
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.avi", "libx264"),
        ("a.wmv", "libx264"),
        ("a.h264", "libx264"),
        ("a.hevc", "libx265"),
        ("a.m2v", "mpeg2video"),
        ("a.ivf", "libvpx"),
        ("a.mxf", "mpeg2video"),
        ("a.vob", "mpeg2video"),
        ("a.y4m", "rawvideo"),
    ],
)
def test_files_that_store_no_display_times_get_the_true_ones(tmp_path, name, codec, rate):
    path = record(tmp_path / name, codec, rate=rate)
    assert path.suffix in VIDEO_SUFFIXES
    assert times(path) == pytest.approx(np.arange(75) / rate, abs=2e-3)


@pytest.mark.parametrize("name", ["a.avi", "a.wmv"])
def test_a_pause_among_b_frames_keeps_its_place(tmp_path, name):
    ticks = np.r_[0:30, 55:100]
    assert times(record(tmp_path / name, ticks=ticks.tolist())) == pytest.approx(ticks / 25)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "libx264", {"sound": "aac"}),
        ("a.webm", "libvpx", {"sound": "libopus"}),
        ("live.webm", "libvpx", {"live": True}),
        ("a.ts", "libx264", {"sound": "aac"}),
        ("a.m2ts", "libx265", {"options": {"mpegts_m2ts_mode": "1"}}),
        ("a.avi", "libx264", {"sound": "mp3"}),
        ("a.flv", "libx264", {"sound": "aac"}),
        ("a.wmv", "wmv2", {"sound": "wmav2"}),
        ("a.ogv", "libvpx", {"options": {"page_duration": "40000"}}),
        ("a.mp4", "libx264", {"options": {"movflags": "empty_moov", "frag_duration": "500000"}}),
    ],
)
def test_a_cut_off_file_is_told_from_a_whole_one(tmp_path, name, codec, options):
    uneven = [*range(40), *range(60, 130, 2)]
    path = record(tmp_path / name, codec, ticks=uneven, **options)
    content, whole = path.read_bytes(), times(path)
    assert len(whole) == 75
    for padding in bytes(1001), b"a note from the recorder":
        path.write_bytes(content + padding)
        assert len(times(path)) == 75

    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux(video=0) if packet.pos]
    for share in 0.4, 0.6, 0.8:
        path.write_bytes(content[: starts[int(share * len(starts))] + 9])
        found = []
        with pytest.raises(HOIError, match=f"{name}: it is cut off"):
            found.extend(frame.time for frame in read_video(path))
        assert 15 < len(found) < 75 and found[:15] == whole[:15]


@pytest.mark.parametrize("name", ["a.avi", "a.wmv", "a.mkv", "a.flv"])
def test_a_live_recording_without_lengths_is_whole(tmp_path, name):
    assert len(times(record(tmp_path / name, live=True))) == 75


def test_mpeg_ts_that_ends_between_the_packets_of_a_frame_is_reported(tmp_path):
    path = record(tmp_path / "a.ts")
    path.write_bytes(path.read_bytes()[: 8 * 188])
    with pytest.raises(HOIError, match="cut off"):
        times(path)


def test_real_clips_are_whole(real_data):
    clips = sorted((real_data / "clips").glob("*.avi"))
    assert clips and all(len(list(read_video(clip, fps=1))) > 2 for clip in clips)
