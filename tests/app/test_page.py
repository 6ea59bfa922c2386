import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
import rectangles
from PIL import Image
from playwright.sync_api import expect
from rectangles import RectanglePredictor, apart, holding

import hoi_d2
from hoi_d2.app.server import serve
from hoi_d2.errors import HOIError
from hoi_d2.search import search
from hoi_d2.video import VideoWriter

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def predictor():
    return RectanglePredictor()


@pytest.fixture(scope="module")
def address(predictor):
    with serve(predictor) as address:
        yield address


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


def cells(page):
    return page.locator("#table td").all_inner_texts()


def write_clip(path, frames, rate=10):
    with VideoWriter(path) as clip:
        for number, pixels in enumerate(frames):
            clip.write(pixels, number / rate)
    return path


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
    wanted = predictor(holding(), threshold=0.2).replace(file_name="photo.png", tracks=[1, 2])
    assert line == wanted.to_dict()
    assert cells(page)[:4] == ["person 1", "hold", "ball 2", "0.90"]
    assert "photo.png,,person 1,hold,,ball 2,,0.9," in download(page, "interactions.csv")

    picture = page.locator("#picture img")
    before = picture.get_attribute("src")
    page.get_by_label("person 1").check()
    expect(picture).not_to_have_attribute("src", before)
    expect_status(page, re.compile("The picture links person 1 to each thing"))
    assert len(predictor.calls) == calls + 1  # The comparison above, and none by the page.

    phrases = page.get_by_placeholder("pet dog")
    phrases.fill("<b>${1+1}{{x}}</b> ball")
    phrases.press("Enter")
    expect(page.locator("#table")).to_contain_text("<b>${1+1}{{x}}</b>")
    phrases.fill("")
    expect(page.locator("#table")).to_contain_text("hold")
    phrases.fill("climb <i>ladder</i>")
    phrases.press("Enter")
    expect_status(page, "The detector knows no <i>ladder</i>.")
    expect(picture).to_have_count(0)


def test_a_clip_plays_and_follows_the_threshold(page, predictor, tmp_path):
    upload(page, write_clip(tmp_path / "clip.mp4", [apart()] * 10 + [holding()] * 10))
    expect_status(page, "clip.mp4: 1 event with a score of 0.5 or more.")
    page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    assert page.evaluate("document.querySelector('video').duration") == pytest.approx(2)
    assert "clip.mp4,1,hold,,ball,2,1.0,2.0" in download(page, "events.csv")

    calls = len(predictor.calls)
    page.get_by_label("number input for Threshold").fill("0.2")
    expect_status(page, "clip.mp4: 1 event with a score of 0.2 or more.")
    assert "clip.mp4,1,look_at,,ball,2,0.0,2.0,0,18,0.3,,hold" in download(page, "events.csv")
    assert len(predictor.calls) == calls


def test_a_broken_upload_is_explained_and_the_next_one_works(page, tmp_path):
    (tmp_path / "notes.jpg").write_text("text")
    upload(page, tmp_path / "notes.jpg")
    expect_status(page, "Cannot read notes.jpg: it is damaged, or not a photo.")
    Image.fromarray(holding()[:1]).save(tmp_path / "strip.heic")
    upload(page, tmp_path / "strip.heic")
    expect_status(page, re.compile("^strip.heic: 0 interactions .* Nobody was found. Try"))


def test_an_empty_result_shows_the_nearest_misses(page, tmp_path):
    Image.fromarray(apart()).save(tmp_path / "a.png")
    for path in tmp_path / "a.png", write_clip(tmp_path / "a.mp4", [apart()] * 5):
        upload(page, path)
        expect_status(page, re.compile(f"^{path.name}: 0 .* Lower the threshold"))
        expect(page.locator("#table")).to_contain_text("Nearest misses")
        assert cells(page)[1] == "look at" and "0.30" in cells(page)


def test_a_threshold_can_be_typed_key_by_key(page, tmp_path):
    Image.fromarray(holding()).save(tmp_path / "a.png")
    upload(page, tmp_path / "a.png")
    expect_status(page, "a.png: 1 interaction with a score of 0.5 or more.")
    field = page.get_by_label("number input for Threshold")
    for text in "5", "0.25":
        field.clear()
        field.press_sequentially(text, delay=400)
    expect_status(page, "a.png: 2 interactions with a score of 0.25 or more.")
    expect(page.locator(".toast-body, .error")).to_have_count(0)


def test_a_long_clip_can_be_stopped_and_holds_up_no_other_tab(
    page, browser, address, predictor, tmp_path, monkeypatch
):
    upload(page, write_clip(tmp_path / "short.mp4", [holding()] * 20))
    expect(page.locator("#table")).to_contain_text("hold")
    stream = predictor.stream_tagged

    def held_up(items, **options):
        for number, result in enumerate(stream(items, **options)):
            yield result
            time.sleep(0 if number < 10 else 0.5)

    monkeypatch.setattr(predictor, "stream_tagged", held_up)
    upload(page, write_clip(tmp_path / "long.mp4", [holding()] * 1000))
    expect_status(page, "Working…")
    expect(page.locator("#table")).to_be_hidden()
    Image.fromarray(holding()).save(tmp_path / "a.png")
    with browser.new_page() as other:
        other.goto(address)
        upload(other, tmp_path / "a.png")
        expect_status(other, "a.png: 1 interaction with a score of 0.5 or more.")
    expect_status(page, "Working…")
    page.get_by_role("button", name="Stop").click()
    expect_status(page, re.compile(r"^long.mp4: 1 event .* Stopped at \d+\.\d s\.$"))


def test_a_cut_clip_gives_what_came_before_the_cut(page, tmp_path):
    path = write_clip(tmp_path / "cut.mp4", [holding(20 + x // 3) for x in range(100)])
    with av.open(path) as source, av.open(path := tmp_path / "cut.mkv", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    path.write_bytes(path.read_bytes()[:-600])
    upload(page, path)
    expect_status(page, re.compile("^cut.mkv: 1 event .* Cannot read cut.mkv: it is cut off"))


def test_the_limit_counts_the_frames_that_a_clip_has(page, tmp_path, monkeypatch):
    monkeypatch.setattr("hoi_d2.app.analysis.MAX_FRAMES", 20)
    upload(page, write_clip(tmp_path / "slow.mp4", [holding()] * 20, rate=1))
    expect_status(page, "slow.mp4: 1 event with a score of 0.5 or more.")
    upload(page, write_clip(tmp_path / "long.mp4", [holding()] * 42))
    expect_status(page, re.compile("this clip has 21, and the page takes 20"))


def test_a_tab_outlives_a_restart_of_the_server(browser, tmp_path):
    Image.fromarray(holding()).save(tmp_path / "a.png")
    with browser.new_page() as page:
        with command(tmp_path / "first") as (process, address):
            page.goto(address)
            upload(page, tmp_path / "a.png")
            expect(page.get_by_label("person 1")).to_be_visible()
            process.terminate()
        with command(tmp_path / "second", port=urlsplit(address).port) as (process, _):
            page.get_by_label("person 1").click()
            expect_status(page, re.compile("as after a restart. Drop it again"))
            upload(page, tmp_path / "a.png")
            expect_status(page, "a.png: 1 interaction with a score of 0.5 or more.")
            process.terminate()


CONTRAST = """([element, part]) => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d");
  const light = (colour, opacity) => {
    [paint.fillStyle, paint.globalAlpha] = [colour, opacity];
    paint.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(x => (x / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const layers = [];
  for (let node = element; node; node = node.parentElement) layers.unshift(node);
  const back = layers.map(node => light(getComputedStyle(node).backgroundColor, 1)).pop();
  const style = getComputedStyle(element, part);
  const front = light(style.color, style.opacity);
  return Math.max(front, back) / Math.min(front, back);
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_shows_the_result_the_whole_table_and_the_hints(browser, address, tmp_path, scheme):
    with browser.new_page(viewport={"width": 360, "height": 640}, color_scheme=scheme) as page:
        page.goto(address)
        hints = page.get_by_placeholder("pet dog"), page.get_by_text("Press Enter")
        for hint, part in zip(hints, ("::placeholder", None), strict=True):
            assert page.evaluate(CONTRAST, [hint.element_handle(), part]) >= 4.5
        upload(page, write_clip(tmp_path / "a.mp4", [holding()] * 20))
        expect(page.locator("#clip video")).to_be_in_viewport(ratio=0.9)
        expect(page.get_by_label("Status")).to_be_in_viewport()
        last = page.locator("#table td").last.bounding_box()
        assert last["x"] + last["width"] <= 360
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_folder_is_searched_but_only_where_that_is_allowed(browser, close_run, tmp_path):
    from hoi_d2.data import toy

    predictor = hoi_d2.HOIPredictor.from_pretrained(close_run, exact=True, device="cpu")
    (folder := tmp_path / "photos").mkdir()
    for seed in range(4):
        toy.draw_scene(np.random.default_rng(seed))[0].save(folder / f"<i>{seed}.png")
    with serve(predictor, folders=[folder]) as address, browser.new_page() as page:
        page.goto(address)
        page.get_by_role("tab", name="Search a folder").click()
        page.get_by_label("Phrases", exact=True).fill("running")
        page.get_by_role("button", name="Search", exact=True).click()
        expect(page.get_by_label("Search result")).to_have_value("Searched 4 files.")
        best = search(folder, "running", predictor=predictor).hits[0]
        expect(page.locator("#hits figcaption").first).to_contain_text(f"1. {best.file_name}")
        assert f"running,1,{best.score:.2f}"[:-1] in download(page, "results.csv")
        page.get_by_label("Folder", exact=True).fill("..")
        page.get_by_role("button", name="Search", exact=True).click()
        expect(page.get_by_label("Search result")).to_have_value(re.compile("--folder DIR"))
        expect(page.locator("#hits img")).to_have_count(0)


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
def command(temporary, *launcher, port=None, **variables):
    """Run `hoi-d2 app`, and check that it ends quietly and leaves no temporary file."""
    temporary.mkdir()
    others = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    arguments = ["app", *["--port", str(port)] * bool(port)]
    with subprocess.Popen(
        # Tests that run in the background would pass on their ignored SIGINT and SIGHUP.
        ["env", "--default-signal", *launcher, sys.executable, rectangles.__file__, *arguments],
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
    write_clip(tmp_path / "clip.mp4", [holding()] * 1500, rate=5)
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
