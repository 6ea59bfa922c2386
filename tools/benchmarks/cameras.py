"""Cameras on loopback, for the tests and the benchmark. Each shows what `picture()` gives."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import av
import numpy as np
import yaml
from PIL import Image

RATE = 25
Picture = Callable[[], np.ndarray]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _paced(picture: Picture, stopped: threading.Event) -> Iterator[np.ndarray]:
    while not stopped.wait(-time.monotonic() % (1 / RATE)):
        yield picture()


@contextmanager
def mjpeg_camera(picture: Picture, port: int = 0) -> Iterator[str]:
    """Yields its address."""
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for pixels in _paced(picture, stopped):
                    Image.fromarray(pixels).save(jpeg := BytesIO(), "JPEG", quality=85)
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}"
                    self.wfile.write(b"%b\r\n\r\n%b\r\n" % (head.encode(), jpeg.getvalue()))

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/video"
        finally:
            stopped.set()
            server.shutdown()


def find_mediamtx() -> str | None:
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    return shutil.which("mediamtx", path=folders)


@contextmanager
def rtsp_camera(picture: Picture, port: int = 0, password: str = "secret") -> Iterator[str]:
    """H.264 through MediaMTX, for the user "admin". Yields its address, without the login."""
    port, stopped = port or free_port(), threading.Event()
    user = {"user": "admin", "pass": password}
    settings = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        **{"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"]},
        "authInternalUsers": [user | {"permissions": [{"action": "publish"}, {"action": "read"}]}],
        "paths": {"video": {}},
    }
    with ExitStack() as stack:
        config = Path(stack.enter_context(TemporaryDirectory()), "mediamtx.yml")
        config.write_text(yaml.safe_dump(settings))
        command = [find_mediamtx() or "mediamtx", str(config)]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(server.kill)
        assert server.stdout is not None
        assert any(b"listener opened" in line for line in server.stdout)
        address = f"rtsp://admin:{quote(password, safe='')}@127.0.0.1:{port}/video"
        publisher = threading.Thread(target=_publish, args=[address, _paced(picture, stopped)])
        publisher.start()
        stack.callback(publisher.join)
        stack.callback(stopped.set)
        assert any(b"is publishing" in line for line in server.stdout)
        yield f"rtsp://127.0.0.1:{port}/video"


def _publish(address: str, pictures: Iterator[np.ndarray]) -> None:
    with av.open(address, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(RATE)}
        stream = container.add_stream("libx264", RATE, options=options)
        for number, pixels in enumerate(pictures):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
