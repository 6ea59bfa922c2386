"""Whether a long prediction run stays flat in memory."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.measuring import Row, photos_of, row, run_command
from hoi_d2.data.images import read_photo


def run(data: Path) -> Iterator[Row]:
    for count in (100, 1000):
        with TemporaryDirectory() as scratch:
            (folder := Path(scratch, "photos")).mkdir()
            for number, path in zip(range(count), cycle(photos_of(data, count))):
                # Hundreds of shapes, as on the web: the runtime makes kernels for each.
                photo = Image.fromarray(read_photo(path))
                photo = photo.resize((photo.width - number % 97, photo.height))
                photo.save(folder / f"{number:04d}.jpg")
            _, peak = run_command("predict", folder, "--output", Path(scratch, "out"))
        yield row(f"Peak memory of `predict` on {count:,} photos", peak, "GB", "< 2.5, and flat")
