import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import rectangles
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from rectangles import RectanglePredictor, apart, holding

from hoi_d2.app.server import serve
from hoi_d2.errors import HOIError
from hoi_d2.video import VideoWriter

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def predictor():
    return RectanglePredictor()


@pytest.fixture(scope="module")
def address(predictor):
    with serve(predictor) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser, address):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    outside = []
    page.route(
        lambda url: url.startswith("http") and not url.startswith(address),
        lambda route: (outside.append(route.request.url), route.abort()),
    )
    page.goto(address)
    expect(page.get_by_label("Status")).to_have_value("Drop a photo or a clip to begin.")
    yield page
    page.close()
    assert outside == []


def upload(page, path):
    page.locator("input[type=file]").first.set_input_files(path)


def expect_status(page, text):
    expect(page.get_by_label("Status")).to_have_value(text)


def download(page, name):
    with page.expect_download() as started:
        page.locator(f"a[download='{name}']").click()
    return started.value.path().read_text()


def test_a_photo_from_upload_to_download(page, predictor, tmp_path):
    Image.fromarray(holding()).save(tmp_path / "photo.png")
    upload(page, tmp_path / "photo.png")
    expect_status(page, "photo.png: 1 interaction with a score of 0.5 or more.")
    expect(page.locator("#table")).to_contain_text("hold")
    calls = len(predictor.calls)

    page.get_by_label("number input for Threshold").fill("0.2")
    expect_status(page, "photo.png: 2 interactions with a score of 0.2 or more.")
    expect(page.locator("#table")).to_contain_text("look at")
    line = json.loads(download(page, "predictions.jsonl"))
    assert line == predictor(holding(), threshold=0.2).replace(file_name="photo.png").to_dict()

    picture = page.locator("#picture img")
    for view in "Graph attention", "Attention map":
        before = picture.get_attribute("src")
        page.get_by_label(view).check()
        expect(picture).not_to_have_attribute("src", before)
        expect(page.get_by_label("person 1")).to_be_checked()
    assert len(predictor.calls) == calls + 1  # The comparison above, and none by the page.

    phrases = page.get_by_placeholder("pet dog")
    phrases.fill("<b>pet</b> ball")
    phrases.press("Enter")
    expect(page.locator("#table")).to_contain_text("<b>pet</b>")
    phrases.fill("climb <i>ladder</i>")
    phrases.press("Enter")
    expect_status(page, "The detector knows no <i>ladder</i>.")
    expect(picture).to_have_count(0)


def test_a_clip_plays_and_follows_the_threshold(page, predictor, tmp_path):
    with VideoWriter(tmp_path / "clip.mp4") as clip:
        for number, pixels in enumerate([apart()] * 10 + [holding()] * 10):
            clip.write(pixels, number / 10)
    upload(page, tmp_path / "clip.mp4")
    expect_status(page, "clip.mp4: 1 event with a score of 0.5 or more.")
    page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    assert page.evaluate("document.querySelector('video').duration") == pytest.approx(2)
    assert "clip.mp4,1,hold,,ball,2,1.0,2.0" in download(page, "events.csv")

    calls = len(predictor.calls)
    page.get_by_label("number input for Threshold").fill("0.2")
    expect_status(page, "clip.mp4: 2 events with a score of 0.2 or more.")
    assert len(predictor.calls) == calls


def test_a_broken_upload_is_explained_and_the_next_one_works(page, tmp_path):
    (tmp_path / "notes.jpg").write_text("text")
    upload(page, tmp_path / "notes.jpg")
    expect_status(page, "Cannot read notes.jpg: it is damaged, or not a photo.")
    Image.fromarray(holding()[:1]).save(tmp_path / "strip.heic")
    upload(page, tmp_path / "strip.heic")
    expect_status(page, "strip.heic: 0 interactions with a score of 0.5 or more.")


def test_the_server_is_private(address):
    assert urlsplit(address).hostname == "127.0.0.1"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert json.load(direct.open(f"{address}config"))["analytics_enabled"] is False
    with pytest.raises(urllib.error.HTTPError, match="400"):
        direct.open(urllib.request.Request(address, headers={"Host": "elsewhere.invalid"}))


def test_a_busy_port_is_explained(predictor):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(HOIError, match="--port"):
        serve(predictor, busy.getsockname()[1]).__enter__()


def test_a_proxy_applies_again_once_the_page_is_up(predictor, monkeypatch):
    monkeypatch.setenv("no_proxy", "intranet")
    with serve(predictor):
        assert os.environ["no_proxy"] == "intranet"


@contextmanager
def command(temporary, *launcher, **variables):
    """Run `hoi-d2 app`, and check that it ends quietly and leaves no temporary file."""
    temporary.mkdir()
    others = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    with subprocess.Popen(
        # Tests that run in the background would pass on their ignored SIGINT and SIGHUP.
        ["env", "--default-signal", *launcher, sys.executable, rectangles.__file__, "app"],
        env=others | variables | {"TMPDIR": str(temporary)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            line = process.stdout.readline()
            assert "http://127.0.0.1:" in line, process.stderr.read()
            assert list(temporary.glob("hoi_d2-*"))
            yield process, line.split()[4]
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, errors, list(temporary.iterdir())) == (0, "", [])


@pytest.mark.parametrize(("scheme", "stop"), [("http", "SIGINT"), ("socks5", "SIGTERM")])
def test_the_command_works_with_a_proxy_set(browser, tmp_path, scheme, stop):
    Image.fromarray(holding()).save(tmp_path / "a.png")
    with socket.socket() as closed, browser.new_page() as page:
        closed.bind(("127.0.0.1", 0))
        proxy = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
        variables = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy)
        with command(tmp_path / "temporary", **variables) as (process, address):
            page.goto(address)
            upload(page, tmp_path / "a.png")
            expect_status(page, "a.png: 1 interaction with a score of 0.5 or more.")
            process.send_signal(signal.Signals[stop])


@pytest.mark.parametrize(("stop", "awaited"), [("SIGTERM", "clip.mp4"), ("SIGHUP", "overlay.mp4")])
def test_signals_during_a_clip_leave_nothing(browser, tmp_path, stop, awaited):
    with VideoWriter(tmp_path / "clip.mp4") as clip:
        for number in range(1500):
            clip.write(holding(), number / 5)
    temporary = tmp_path / "temporary"
    with browser.new_page() as page, command(temporary) as (process, address):
        page.goto(address)
        upload(page, tmp_path / "clip.mp4")
        expect_status(page, "Working…")
        deadline = time.monotonic() + 60
        while not list(temporary.rglob(awaited)):
            assert time.monotonic() < deadline
            page.wait_for_timeout(20)
        for _ in range(2):
            process.send_signal(signal.Signals[stop])
            time.sleep(0.05)


def test_nohup_keeps_the_page_up_and_half_an_upload_is_deleted(tmp_path):
    temporary = tmp_path / "temporary"
    with socket.socket() as client, command(temporary, "nohup") as (process, address):
        process.send_signal(signal.SIGHUP)
        time.sleep(1)
        client.connect(("127.0.0.1", urlsplit(address).port))
        client.sendall(
            b"POST /gradio_api/upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            b'Content-Disposition: form-data; name="files"; filename="a.mp4"\r\n\r\n' + bytes(10**6)
        )
        deadline = time.monotonic() + 60
        while not any(path.is_file() for path in temporary.rglob("*")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        process.terminate()
