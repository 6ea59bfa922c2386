"""A first question to a folder against later ones, and a question to a very large index."""

import csv
import json
import os
import tempfile
from collections.abc import Iterator
from itertools import batched, cycle
from pathlib import Path

from benchmarks.measuring import Row, row, run_command, seconds
from hoi_d2.files import cache_dir
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.search import search
from hoi_d2.search.index import Index
from hoi_d2.search.indexing import identity, stamp_of

EACH_ACTIVITY, LARGE = 10, 100_000
FIRST, SECOND = "riding a horse, running", "playing the guitar, washing dishes"


def top_ten(source: Path, output: Path) -> Row:
    lines = map(json.loads, (source / "labels.jsonl").read_text().splitlines())
    truth = {line["file_name"]: line["interactions"][0]["verb"] for line in lines}
    phrases = ", ".join(sorted(set(truth.values())))
    run_command("search", source / "images", phrases, "--top", 10, "--output", output)
    hits = list(csv.DictReader((output / "results.csv").read_text("utf-8-sig").splitlines()))
    right = sum(truth[hit["file_name"]] == hit["phrase"] for hit in hits)
    return row(
        f"Right among the top ten hits, {len(hits)} in all", 100 * right / len(hits), "%", "90"
    )


def fill(predictor: HOIPredictor, real: Path, folder: Path) -> None:
    """Give `folder` empty files, whose entries in the index are copies of those of `real`."""

    def copy(index: Index) -> None:
        contents = [content for _, content in index.files(str(real.resolve())).values()]
        entries = cycle(filter(None, (index.picture(content, None) for content in contents)))
        for numbers in batched(range(LARGE), 1000, strict=True):
            (part := folder.resolve() / str(numbers[0])).mkdir(parents=True)
            files = [(part / f"{number}.jpg", f"{number:032}") for number in numbers]
            for path, _ in files:
                path.touch()
            index.note_files((str(path), stamp_of(str(path)), key) for path, key in files)
            pictures = [
                (picture._replace(content=key), thumbnail)
                for (_, key), (picture, thumbnail) in zip(files, entries, strict=False)
            ]
            index.add(pictures, [(key, "") for _, key in files])

    Index.run(identity(predictor.with_verbs("running")), copy)


def large_index(real: Path, scratch: Path) -> Iterator[Row]:
    predictor, folder = HOIPredictor.from_pretrained(), scratch / "large"
    fill(predictor, real, folder)
    # The files are empty, so these phrases must need no new box.
    for kind, phrase in ("new", f"petting a dog in park {os.getpid()}"), ("known", "running"):
        elapsed, memory = run_command("search", folder, phrase, "--output", scratch / "found")
        yield row(f"{LARGE:,} indexed photos, a {kind} phrase: whole command", elapsed, "s")
        yield row("Its peak memory", memory, "GB", "under 2")
    phrases = (f"riding a horse in field {os.getpid()} {number}" for number in range(3))
    elapsed = seconds(lambda: search(folder, next(phrases), predictor=predictor), 3)
    yield row("A new phrase in Python, with the networks loaded", elapsed, "s", "under 5")


def run(data: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        scratch, source = Path(name), data / "actions"
        # Only the index starts empty. The converted networks are the user's.
        (cache := scratch / "cache").mkdir()
        for kind in ("networks", "phrases"):
            (cache_dir() / kind).mkdir(parents=True, exist_ok=True)
            (cache / kind).symlink_to(cache_dir() / kind)
        os.environ["HOI_D2_CACHE"] = str(cache)
        for activity in (source / "images").iterdir():
            (own := scratch / "photos" / activity.name).mkdir(parents=True)
            for path in sorted(activity.iterdir())[:EACH_ACTIVITY]:
                (own / path.name).symlink_to(path.resolve())
        yield from questions(scratch / "photos", scratch / "found")
        yield top_ten(source, scratch / "found")
        yield from large_index(scratch / "photos", scratch)


def questions(folder: Path, output: Path) -> Iterator[Row]:
    first, second = (
        run_command("search", folder, x, "--output", output)[0] for x in (FIRST, SECOND)
    )
    yield row(f"A first question to {len(list(folder.glob('*/*')))} photos", first, "s")
    yield row("A new one, with two objects to box", second, "s")
    yield row("The first against the new one", first / second, "x", "8")
