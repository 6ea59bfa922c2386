import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from io import BytesIO

import httpx
import pytest
from PIL import Image
from rectangles import RectanglePredictor, holding

from hoi_d2 import HOIError
from hoi_d2.app import api


def png(pixels):
    Image.fromarray(pixels).save(content := BytesIO(), "PNG")
    return content.getvalue()


PHOTO = png(holding())


@contextmanager
def serving(predictor):
    server, ready = api.Server("127.0.0.1", 0), threading.Event()
    thread = threading.Thread(target=server.run, args=[predictor, ready.set])
    thread.start()
    try:
        assert ready.wait(60)
        with httpx.Client(base_url=server.address, trust_env=False, timeout=60) as client:
            yield client
    finally:
        server.stop()
        thread.join()


@pytest.fixture(scope="module")
def client():
    with serving(RectanglePredictor()) as client:
        yield client


def test_a_body_or_a_form_gives_the_record(client):
    wanted = RectanglePredictor()(holding()).to_dict()
    assert client.post("/predict", content=PHOTO).json() == wanted
    as_curl = {"content-type": "application/x-www-form-urlencoded"}
    assert client.post("/predict", content=PHOTO, headers=as_curl).json() == wanted
    uploaded = client.post("/predict", files={"image": ("../é.png", PHOTO)})
    assert uploaded.json() == wanted | {"file_name": "../é.png"}
    assert client.get("/health").json()["status"] == "ok"


def test_options_come_in_the_address_or_in_the_form(client):
    options = {"verbs": "pet ball", "threshold": "0"}
    for reply in (
        client.post("/predict", content=PHOTO, params=options),
        client.post("/predict", files={"file": PHOTO}, data=options),
    ):
        assert [item["verb"] for item in reply.json()["interactions"]] == ["pet", "look_at"]


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b""}, 400, "it is empty"),
        ({"content": PHOTO[:200]}, 400, "truncated"),
        ({"content": __file__}, 400, "not a photo"),
        ({"json": {"url": "http://127.0.0.1:1/a.jpg"}}, 400, "not a photo"),
        ({"files": {"file": (None, __file__)}}, 400, "has no file"),
        ({"files": [("file", PHOTO)] * 2}, 400, "Too many files"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=a"}},
            400,
            "",
        ),
        ({"content": PHOTO, "params": {"verbs": "climb ladder"}}, 400, "no ladder"),
        ({"content": PHOTO, "params": {"verbs": ["pet ball", "eat ball"]}}, 400, "twice"),
        ({"content": PHOTO, "params": {"threshold": "nan"}}, 422, "threshold"),
        ({"content": PHOTO, "params": {"verb": "pet ball"}}, 422, "verb"),
        ({"files": {"file": PHOTO}, "data": {"threshold": "2"}}, 422, "threshold"),
        ({"content": PHOTO, "headers": {"host": "example.org"}}, 400, "host"),
        ({"content": PHOTO, "headers": {"origin": "http://example.org"}}, 403, "origin"),
        ({"content": PHOTO, "headers": {"origin": "null"}}, 403, "origin"),
    ],
)
def test_a_bad_request_is_told_why(client, request_, status, cause):
    reply = client.post("/predict", **request_)
    assert reply.status_code == status and cause in reply.text


def test_an_oversized_body_is_refused_before_it_is_sent(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {api.MAX_BYTES + 1}"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_many_clients_get_their_own_records_and_a_full_queue_says_so():
    gate = threading.Event()

    class Slow(RectanglePredictor):
        def __call__(self, *arguments, **options):
            assert gate.wait(60)
            return super().__call__(*arguments, **options)

    places = range(api.MAX_REQUESTS + 3)
    with serving(Slow()) as client, ThreadPoolExecutor(len(places)) as pool:
        sent = [pool.submit(client.post, "/predict", content=png(holding(x))) for x in places]
        finished = as_completed(sent)
        refused = [next(finished).result() for _ in range(3)]
        assert client.get("/health").status_code == 200
        gate.set()
        replies = [future.result() for future in sent]
    assert {(reply.status_code, reply.headers["retry-after"]) for reply in refused} == {(503, "1")}
    found = {x: r.json()["instances"][0]["box"][0] for x, r in enumerate(replies) if r.is_success}
    assert len(found) == api.MAX_REQUESTS and list(found) == list(found.values())


def test_a_busy_port_is_named(client):
    with pytest.raises(HOIError, match="already in use"):
        api.Server("127.0.0.1", client.base_url.port)


def test_the_manual_works_without_a_network(client, browser, tmp_path):
    (photo := tmp_path / "a.png").write_bytes(PHOTO)
    page, asked = browser.new_page(), []
    page.route(
        "**/*",
        lambda r: (
            asked.append(r.request.url)
            or (r.continue_() if "//127.0.0.1:" in r.request.url else r.abort())
        ),
    )
    page.goto(f"{client.base_url}/docs")
    page.get_by_text("/predict").click()
    page.get_by_role("button", name="Try it out").click()
    page.locator("input[type=file]").set_input_files(photo)
    with page.expect_response("**/predict*") as reply:
        page.get_by_role("button", name="Execute").click()
    assert json.loads(reply.value.text())["interactions"][0]["verb"] == "hold"
    assert all(url.startswith(str(client.base_url)) for url in asked)
    page.close()


def test_a_real_model_answers_as_in_python(close_run):
    from hoi_d2 import HOIPredictor

    predictor = HOIPredictor.from_pretrained(close_run, exact=True, threshold=0)
    questions = [None, "running", None, "playing the guitar"] * 2
    with serving(predictor) as client, ThreadPoolExecutor(8) as pool:

        def ask(verbs):
            return client.post("/predict", content=PHOTO, params={"verbs": verbs or ""}).json()

        replies = list(pool.map(ask, questions))
    for verbs, reply in zip(questions, replies, strict=True):
        record = (predictor.with_verbs(verbs) if verbs else predictor)(PHOTO)
        scores = [item["score"] for item in reply["interactions"]]
        assert scores and scores == pytest.approx(record.scores.tolist(), rel=1e-2, abs=1e-6)
