"""What the benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hoi_d2.data.formats import read_annotations

Row = dict[str, Any]


def row(name: str, value: float, unit: str, target: str | None = None) -> Row:
    return {"name": name, "value": value, "unit": unit, "target": target}


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def run_command(*arguments: object) -> tuple[float, float]:
    """Run `hoi-d2` with the arguments. Gives its seconds and its peak memory in GB."""
    # A child's `ru_maxrss` starts at its parent's, so the command reports its own peak.
    script = (
        "from hoi_d2.cli import main; main(standalone_mode=False); "
        "print(open('/proc/self/status').read())"
    )
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", script, *map(str, arguments)], text=True
    )
    return time.perf_counter() - start, gigabytes(output, "VmHWM")


def predict_each(photos: Sequence[Path], *options: object) -> tuple[float, float]:
    """
    The seconds that `predict` takes for each photo, and its peak memory in GB. A run on two photos
    stands for the start-up, since a lone one loads the networks in another way.
    """
    start_up, _ = run_command("predict", *photos[:2], "--overwrite", *options)
    elapsed, peak = run_command("predict", *photos, "--overwrite", *options)
    return (elapsed - start_up) / (len(photos) - 2), peak


def gigabytes(status: str, key: str) -> float:
    """One figure from the text of /proc/PID/status."""
    return int(status.split(f"{key}:")[1].split()[0]) * 1024 / 1e9


def photos_of(data: Path, count: int) -> list[Path]:
    """Original COCO files, none of which any setting was tuned on."""
    records = read_annotations(data / "vcoco-mini/dev.json").records[:count]
    return [data / "vcoco-mini/images" / record.file_name for record in records]
