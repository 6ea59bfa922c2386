"""Decoding, drawing and video, timed through the interfaces that users call."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.measuring import Row, photos_of, row, run_command, seconds
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.images import read_photo
from hoi_d2.structures import HOIRecord
from hoi_d2.video import VideoWriter, read_video
from hoi_d2.vis.overlay import draw_overlay, save_jpeg

PHOTOS = 100
SHORT_CLIP, TIMED_CLIP = 10, 60
FRAMES_PER_SHOT = 15
FIFTY_MEGAPIXELS = 8160, 6120


def run(data: Path) -> Iterator[Row]:
    """`data` holds vcoco-mini/dev.json and vcoco-mini/images/."""
    records = read_annotations(data / "vcoco-mini/dev.json").records[:PHOTOS]
    paths = photos_of(data, PHOTOS)
    with TemporaryDirectory() as scratch:
        yield from _photos(paths, records, Path(scratch))
        yield from _video_throughput(paths, Path(scratch))
        yield from _video_memory(paths, Path(scratch))


def _milliseconds(function: Callable[[Any], object], items: Iterable[Any]) -> float:
    items = list(items)
    return seconds(lambda: deque(map(function, items), maxlen=0)) * 1000 / len(items)


def _photos(paths: list[Path], records: list[HOIRecord], scratch: Path) -> Iterator[Row]:
    def save_overlay(photo: tuple[np.ndarray, HOIRecord]) -> None:
        save_jpeg(scratch / "overlay.jpg", draw_overlay(*photo))

    yield row("Decode a COCO photo", _milliseconds(read_photo, paths), "ms")
    photos = list(zip(map(read_photo, paths), records, strict=True))
    yield row("Draw and encode its overlay", _milliseconds(save_overlay, photos), "ms", "15")

    small, large = Image.fromarray(photos[0][0]), scratch / "large.jpg"
    small.resize(FIFTY_MEGAPIXELS).save(large)
    record = records[0].replace(width=small.width, height=small.height).resized(*FIFTY_MEGAPIXELS)
    yield row("Decode a 50-megapixel photo", _milliseconds(read_photo, [large]), "ms")
    drawing = _milliseconds(save_overlay, [(read_photo(large), record)])
    yield row("Draw and encode a 50-megapixel overlay", drawing, "ms")


def _write_clip(path: Path, photos: list[Path], frames: int, is_fixed: bool = False) -> Path:
    """A pan over one photo after another, or a noisy fixed view across which an inset moves."""
    noise = np.random.default_rng(0)
    with VideoWriter(path) as clip:
        for number in range(frames):
            shot, step = divmod(number, FRAMES_PER_SHOT)
            photo = Image.fromarray(read_photo(photos[0 if is_fixed else shot])).resize((760, 480))
            left = 0 if is_fixed else 8 * step
            view = photo.crop((left, 0, left + 640, 480))
            if is_fixed:
                view.paste(photo.resize((240, 160)), (4 * number, 300))
            pixels = np.array(view) + noise.normal(0, 2, (480, 640, 3))
            clip.write(pixels.clip(0, 255).astype(np.uint8), number / 30)
    return path


def _video_throughput(paths: list[Path], scratch: Path) -> Iterator[Row]:
    """Clips against the frames of the first as photos, from the files to the overlays."""
    clip = _write_clip(scratch / "timed.mp4", paths, TIMED_CLIP)
    fixed = _write_clip(scratch / "fixed.mp4", paths, TIMED_CLIP, is_fixed=True)
    (stills := scratch / "stills").mkdir()
    for frame in read_video(clip):
        Image.fromarray(frame.pixels).save(stills / f"{frame.number}.jpg", quality=90)

    def elapsed(path: Path) -> float:
        return run_command("predict", path, "--fast", "--overwrite", "--output", scratch / "out")[0]

    # The time for a single picture is the start-up, which is longer for video.
    first_frame = _write_clip(scratch / "first.mp4", paths, 1)
    elapsed(first_frame)
    photo_rate = (TIMED_CLIP - 1) / (elapsed(stills) - elapsed(stills / "0.jpg"))
    start_up = elapsed(first_frame)
    for name, path, target in ("moving", clip, "1"), ("fixed", fixed, "3"):
        frame_rate = (TIMED_CLIP - 1) / (elapsed(path) - start_up)
        yield row(f"Video from a {name} camera, with its annotated copy", frame_rate, "frames/s")
        yield row("Against photos with `--fast`", frame_rate / photo_rate, "x", target)


def _video_memory(paths: list[Path], scratch: Path) -> Iterator[Row]:
    peaks = []
    for frames in SHORT_CLIP, 10 * SHORT_CLIP:
        clip = _write_clip(scratch / f"{frames}.mp4", paths, frames)
        arguments = ["predict", str(clip), "--output", str(scratch / f"out-{frames}")]
        peaks.append(run_command(*arguments)[1])
        yield row(f"Peak memory, clip of {frames} frames", peaks[-1], "GB")
    yield row("Peak memory on a clip ten times longer", peaks[1] / peaks[0], "x", "flat")
