"""Whether `watch` stays flat in memory for half an hour."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cameras import mjpeg_camera
from benchmarks.live import ACTION_SECONDS, Stage, command, wait_for
from benchmarks.measuring import Row, gigabytes, row

MINUTES = 2, 10, 20, 30


def run(data: Path) -> Iterator[Row]:
    stage = Stage(data)
    with mjpeg_camera(stage.picture) as address, command("watch", address) as watch:
        wait_for(watch.stdout, "Watching")
        threading.Thread(target=deque, args=[watch.stdout, 0], daemon=True).start()
        started = time.monotonic()
        for minute in MINUTES:
            while time.monotonic() - started < 60 * minute:
                time.sleep(ACTION_SECONDS)
                stage.is_acting = not stage.is_acting
            memory = gigabytes(Path(f"/proc/{watch.pid}/status").read_text(), "VmRSS")
            yield row(f"Memory of `watch` after {minute} minutes", memory, "GB", "flat")
