"""How late `watch` reports, and what `serve` makes of many clients."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import httpx
import numpy as np
from PIL import Image

from benchmarks.cameras import mjpeg_camera, rtsp_camera
from benchmarks.measuring import Row, photos_of, predict_each, row, seconds
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.images import read_photo

ROUNDS, ACTION_SECONDS, CLIENTS, PHOTOS = 3, 3.0, 16, 48


class Stage:
    """A rider, or a photo without one. The view keeps panning, so that no frame can be skipped."""

    def __init__(self, data: Path) -> None:
        self.is_acting = False
        self._photos: dict[bool, np.ndarray] = {}
        for record in read_annotations(data / "vcoco-mini/dev.json").records:
            names = [record.vocabulary.objects[index] for index in record.classes]
            if (has_horse := "horse" in names) not in self._photos and len(names) <= 4:
                photo = Image.fromarray(read_photo(data / "vcoco-mini/images" / record.file_name))
                self._photos[has_horse] = np.array(photo.resize((680, 480)))
        self._shifts = cycle([*range(0, 40, 2), *range(40, 0, -2)])

    def picture(self) -> np.ndarray:
        return self._photos[self.is_acting][:, next(self._shifts) :][:, :640].copy()


@contextmanager
def command(*arguments: str) -> Iterator[Any]:
    """A running `hoi-d2` in an empty folder, whose two outputs come through one pipe."""
    options: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    options["env"] = os.environ | {"no_proxy": "127.0.0.1"}
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-m", "hoi_d2", *arguments], cwd=folder, **options
        ) as run,
    ):
        try:
            yield run
        finally:
            run.terminate()
            run.wait()


def wait_for(lines: IO[str], *words: str) -> str:
    return next(line for line in lines if all(word in line for word in words))


def lateness(data: Path) -> Iterator[Row]:
    for name, camera in ("MJPEG", mjpeg_camera), ("RTSP", rtsp_camera):
        stage = Stage(data)
        delays: dict[str, list[float]] = {"start": [], "end": []}
        with camera(stage.picture) as address:
            address = address.replace("://", "://admin:secret@")
            with command("watch", address, "--verbs", "ride horse", "--duration", "120") as run:
                wait_for(run.stdout, "Watching")
                for kind in ["start", "end"] * ROUNDS:
                    time.sleep(ACTION_SECONDS)
                    stage.is_acting, changed = kind == "start", time.monotonic()
                    wait_for(run.stdout, f'"event": "{kind}"')
                    delays[kind].append(time.monotonic() - changed)
        for kind, target in ("start", "< 1.5"), ("end", "< 2.5"):
            yield row(
                f"`watch` on {name}: latest {kind} of {ROUNDS}", max(delays[kind]), "s", target
            )


def serving(data: Path) -> Iterator[Row]:
    photos = photos_of(data, PHOTOS)
    with TemporaryDirectory() as folder:
        alone, _ = predict_each(photos, "--no-overlay", "--output", folder)
        lines = Path(folder, "predictions.jsonl").read_text().splitlines()
    wanted = {line["file_name"]: line for line in map(json.loads, lines)}
    with command("serve", "--port", "0") as run, ThreadPoolExecutor(CLIENTS) as pool:
        address = wait_for(run.stdout, "Serving").split()[1].rstrip(",")
        client, same = httpx.Client(trust_env=False, timeout=600), []

        def ask(path: Path) -> None:
            reply = client.post(address, files={"file": (path.name, path.read_bytes())})
            same.append(reply.json() == wanted[path.name])

        together = seconds(lambda: list(pool.map(ask, photos))) / PHOTOS
        share = alone / together
        yield row(f"`serve` with {CLIENTS} clients, against `predict`", 100 * share, "%", "90")
        yield row("Replies that equal its lines", 100 * sum(same) / PHOTOS, "%", "100")
        yield row("`serve` with one client", seconds(lambda: list(map(ask, photos[:8]))) / 8, "s")


def run(data: Path) -> Iterator[Row]:
    yield from lateness(data)
    yield from serving(data)
