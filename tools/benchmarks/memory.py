"""Whether a long prediction run stays flat in memory."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import Row, copied_folder, photos_of, row, run_command


def run(data: Path) -> Iterator[Row]:
    for count in (100, 1000):
        with TemporaryDirectory() as scratch:
            folder = copied_folder(Path(scratch, "photos"), photos_of(data, count), count)
            _, peak = run_command("predict", folder, "--output", Path(scratch, "out"))
        yield row(f"Peak memory of `predict` on {count:,} photos", peak, "GB", "< 2.5, and flat")
