import csv
import json
import signal
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

import av
import numpy as np
import pytest
import rectangles
from click.testing import CliRunner
from rectangles import RectanglePredictor, apart, holding

import hoi_d2
from benchmarks.cameras import find_mediamtx, free_port, mjpeg_camera, rtsp_camera
from hoi_d2.cli import main
from hoi_d2.data.images import read_photo
from hoi_d2.video import Camera, Frame, VideoWriter, watch
from hoi_d2.video.live import EventLog

PASSWORD = "zq9#ta@ab!"


@pytest.fixture(autouse=True)
def in_an_empty_folder_with_a_fake_predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(vars(hoi_d2), "HOIPredictor", RectanglePredictor)
    monkeypatch.setattr("hoi_d2.cli.watch.on_stop", lambda _: None)


@pytest.fixture(params=["mjpeg", "rtsp"])
def camera_at(request):
    if request.param == "rtsp" and not find_mediamtx():
        pytest.skip("mediamtx is not installed")

    @contextmanager
    def start(picture, port=0):
        options = {"password": PASSWORD} if request.param == "rtsp" else {}
        with (rtsp_camera if options else mjpeg_camera)(picture, port, **options) as address:
            yield address.replace("://", f"://admin:{PASSWORD}@")

    return start


def rows(folder="output/watch"):
    with open(f"{folder}/events.csv", newline="", encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


@pytest.mark.parametrize("model_seconds", [0.04, 0.12, 0.3, 0.45, 0.55, 0.7])
@pytest.mark.parametrize("begins", [3.0, 3.17, 3.31])
def test_an_action_is_reported_on_time_and_with_its_true_length(model_seconds, begins):
    now = 0.0

    def camera():
        nonlocal now
        while now < 10:
            frame = Frame((holding if begins <= now < begins + 2 else apart)(), int(now * 25), now)
            now += model_seconds
            yield frame

    start, end = ((now, notice.event) for notice in watch(RectanglePredictor(), camera()))
    assert 0 < start[0] - begins < 1.5 and 0 < end[0] - (begins + 2) < 2.5
    assert 0 <= end[1].start - begins < model_seconds + 1e-6
    assert 0 <= end[1].end - (begins + 2) < model_seconds + 1e-6


def test_a_flicker_that_the_model_lingers_over_is_no_event():
    times = [0, 0.04, 0.08, 0.8, 0.84, 0.88]
    frames = [Frame((holding if n == 2 else apart)(), n, time) for n, time in enumerate(times)]
    assert list(watch(RectanglePredictor(), frames)) == []


def test_a_slow_reader_gets_the_newest_frame():
    sent = []

    def picture():
        sent.append(time.monotonic())
        return np.full((48, 64, 3), min(len(sent), 255), np.uint8)

    with mjpeg_camera(picture) as address:
        frames = iter(Camera(address))
        first, wanted = next(frames), len(sent) + 50
        while len(sent) < wanted:
            time.sleep(0.01)
        later = next(frames)
        frames.close()
    assert later.pixels.mean() > wanted - 25 and later.number > 25
    assert later.time - first.time > 1


def test_a_camera_is_killed_and_comes_back_and_then_we_are_stopped(camera_at):
    port = free_port()
    with ExitStack() as stack, ExitStack() as first_life:
        address = first_life.enter_context(camera_at(holding, port))
        process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, rectangles.__file__, "watch", address, "--duration", "120"],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(process.kill)
        lines = [process.stdout.readline()]
        first_life.close()
        lines.append(process.stdout.readline())
        assert len(rows()) == 1
        stack.enter_context(camera_at(holding, port))
        lines.append(process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        rest, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    notices = [json.loads(line) for line in [*lines, *rest.splitlines()]]
    assert [(n["event"], n["id"]) for n in notices] == [
        (kind, number) for number in (1, 2) for kind in ("start", "end")
    ]
    assert notices[0]["end"] is None and notices[1]["end"] < notices[2]["start"]
    assert [{"event", *row} for row in rows()] == [set(notices[0])] * 2
    for column in "start_clock", "snapshot":
        assert [row[column] for row in rows()] == [notice[column] for notice in notices[::2]]
    assert all(read_photo(f"output/watch/{n['snapshot']}").shape[0] == 120 for n in notices)
    assert "Trying again" in errors and "Traceback" not in errors
    written = [f"{p} {p.read_bytes()}" for p in Path().rglob("*") if p.is_file()]
    assert not any("zq9" in text for text in [errors, *lines, rest, *written])


def test_the_pauses_between_attempts_grow_and_ffmpeg_says_nothing(monkeypatch, caplog):
    av.logging.set_level(av.logging.ERROR)
    with mjpeg_camera(holding) as address:
        frames = iter(camera := Camera(address))
        next(frames), next(frames)
        attempts = count()
        monkeypatch.setattr(camera, "_sleep_until", lambda _: next(attempts) < 6 or camera.stop())
    list(frames)
    pauses = [float(message.split()[-2]) for message in caplog.messages]
    assert pauses == [0.5, 1, 2, 4, 8, 8, 8]


def test_a_wrong_password_is_named_as_the_cause_and_not_shown():
    if not find_mediamtx():
        pytest.skip("mediamtx is not installed")
    with rtsp_camera(holding) as address, pytest.raises(hoi_d2.HOIError, match="401") as caught:
        list(Camera(address.replace("://", f"://admin:{PASSWORD}@")))
    assert "zq9" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "arguments",
    [
        "watch rtsp://admin:zq9@HOST/a",
        "watch RTSP://admin:a/zq9?@HOST/a",
        "watch http://HOST/a?user=me@home&pwd=zq9",
        "watch rtsp://HOST/user=admin_password=zq9_channel=1",
        "watch rtsp:/admin:zq9@HOST/a",
        "watch admin:zq9@HOST",
        "watch ftp://admin:zq9@HOST/a",
        "watch rtsp://admin:zq9@",
        "watch 0 rtsp://admin:zq9@HOST/a",
        "predict rtsp://admin:zq9@HOST/a",
    ],
)
def test_no_error_shows_a_password(arguments):
    arguments = arguments.replace("HOST", f"127.0.0.1:{free_port()}").split()
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code and "Error" in result.output and "zq9" not in result.output
    assert not list(Path().glob("output/*/[!.]*"))


@pytest.mark.parametrize("password", ["P@ss#1", "1234#ab", "a/b?c", "a:b@c"])
def test_a_password_may_be_typed_as_it_is(password):
    address = urlsplit(Camera(f"rtsp://admin:{password}@127.0.0.1:1/a").source.address)
    assert (unquote(address.password), address.hostname) == (password, "127.0.0.1")


def test_an_address_with_two_readings_is_refused():
    with pytest.raises(hoi_d2.HOIError, match="%40"):
        Camera("rtsp://admin:Admin@123?x@127.0.0.1:1/a")


def test_a_second_camera_takes_the_next_folder():
    with EventLog.opened(None) as first, EventLog.opened(None) as second:
        assert (first.path, second.path) == (Path("output/watch"), Path("output/watch-2"))


def save_clip(pictures):
    with VideoWriter("clip.mp4") as clip:
        for number, pixels in enumerate(pictures):
            clip.write(pixels, number / 20)


def test_a_file_plays_in_real_time_and_a_second_run_adds_to_the_log():
    save_clip([apart()] * 10 + [holding()] * 30)
    assert list(islice(Camera("clip.mp4"), 100))[-1].time > 1.9
    for more in [], ["--duration", "1.5", "--verbs", "pet ball"]:
        result = CliRunner().invoke(main, ["watch", "clip.mp4", "--output", "out", *more])
        assert [json.loads(line)["event"] for line in result.stdout.splitlines()] == [
            "start",
            "end",
        ]
    whole, cut = rows("out")
    assert (whole["verb"], cut["verb"], cut["file_name"]) == ("hold", "pet", "clip.mp4")
    assert float(whole["start"]) >= 0.49 and int(cut["last_frame"]) < int(whole["last_frame"])
    assert len(list(Path("out/snapshots").rglob("*.jpg"))) == 4


def test_a_reader_that_leaves_ends_the_run_and_loses_no_event():
    save_clip([holding()] * 1000)
    command = [sys.executable, rectangles.__file__, "watch", "clip.mp4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert int(rows()[0]["last_frame"]) < 900


def test_a_users_own_table_is_not_touched():
    save_clip([holding()] * 20)
    Path("events.csv").write_text("mine")
    result = CliRunner().invoke(main, ["watch", "clip.mp4", "--output", "."])
    assert "in the way" in result.output and Path("events.csv").read_text() == "mine"
