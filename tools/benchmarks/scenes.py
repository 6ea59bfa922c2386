"""How much of what the model sees in a photo it still sees when that is part of a larger one."""

import json
import time
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measuring import Row, photos_of, row
from hoi_d2.data.images import read_photo
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.boxes import pairwise_iou

SURE, MATCH_IOU = 0.5, 0.5
# Columns, rows and the size of a cell.
LAYOUTS = {"3x3 4K mosaic": (3, 3, (1280, 720)), "6x1 panorama": (6, 1, (640, 480))}
PHOTOS, PAIRS = 36, 40


def collage(
    photos: Sequence[np.ndarray], columns: int, rows: int, cell: tuple[int, int]
) -> tuple[np.ndarray, list[tuple[float, np.ndarray]]]:
    """Each photo fitted into its cell. Also gives the scale and the offset of each one's boxes."""
    canvas, placements = Image.new("RGB", (columns * cell[0], rows * cell[1])), []
    for (y, x), pixels in zip(np.ndindex(rows, columns), photos, strict=True):
        size = np.array(pixels.shape[1::-1])
        scale = float((cell / size).min())
        size = (size * scale).round().astype(int)
        corner = np.array([x, y]) * cell + (cell - size) // 2
        canvas.paste(Image.fromarray(pixels).resize(tuple(size)), tuple(corner))
        placements.append((scale, np.tile(corner, 2)))
    return np.array(canvas), placements


def _best_scores(wanted: HOIRecord, found: HOIRecord) -> np.ndarray:
    """For each interaction of `wanted`, the score of the same one in `found`."""
    same = (pairwise_iou(wanted.boxes, found.boxes) >= MATCH_IOU) & (
        wanted.classes[:, None] == found.classes
    )
    hits = same[wanted.subjects][:, found.subjects] & same[wanted.objects][:, found.objects]
    hits &= wanted.actions[:, None] == found.actions
    return (hits * found.scores).max(axis=1, initial=0)


def survival(predictor: HOIPredictor, paths: Sequence[Path]) -> Iterator[Row]:
    photos = list(map(read_photo, paths))
    records = predictor(photos, threshold=SURE)
    for name, (columns, rows, cell) in LAYOUTS.items():
        groups = batched(zip(photos, records, strict=True), columns * rows, strict=True)
        scenes = [(group, *collage([p for p, _ in group], columns, rows, cell)) for group in groups]
        started, scores = time.perf_counter(), []
        results = predictor([pixels for _, pixels, _ in scenes])
        elapsed = (time.perf_counter() - started) / len(scenes)
        for (group, _, placements), found in zip(scenes, results, strict=True):
            for (_, record), (scale, offset) in zip(group, placements, strict=True):
                scores += list(
                    _best_scores(record.replace(boxes=record.boxes * scale + offset), found)
                )
        title = f"Of {len(scores)} interactions above {SURE}, in a {name}"
        yield row(f"{title}: reported", 100 * np.mean(np.array(scores) > 0).item(), "%", "75")
        yield row(f"{title}: above {SURE}", 100 * np.mean(np.array(scores) >= SURE).item(), "%")
        yield row(f"A {name}", elapsed, "s")


def side_by_side(predictor: HOIPredictor, folder: Path) -> Iterator[Row]:
    """Two photos of different activities in one picture. `folder` has one actor in each photo."""
    lines = list(map(json.loads, (folder / "labels.jsonl").read_text().splitlines()))
    verbs = [line["interactions"][0]["verb"] for line in lines]
    drawn = np.random.default_rng(0).permutation(len(lines))[: 3 * PAIRS].tolist()
    pairs = [(a, b) for a, b in batched(drawn, 2, strict=True) if verbs[a] != verbs[b]][:PAIRS]
    predictor = predictor.with_verbs(sorted(set(verbs)))
    scenes = [
        collage(
            [read_photo(folder / "images" / lines[i]["file_name"]) for i in pair], 2, 1, (480, 480)
        )
        for pair in pairs
    ]
    results, wins = predictor([pixels for pixels, _ in scenes], threshold=0), []
    for pair, (_, placements), found in zip(pairs, scenes, results, strict=True):
        actors = [
            np.array(lines[index]["instances"][0]["box"]) * scale + offset
            for index, (scale, offset) in zip(pair, placements, strict=True)
        ]
        on_actor = pairwise_iou(np.array(actors), found.boxes[found.subjects]) >= MATCH_IOU
        for own, index in enumerate(pair):
            is_phrase = found.actions == found.vocabulary.phrases.index(verbs[index])
            scores = (on_actor * is_phrase * found.scores).max(axis=1, initial=0)
            wins.append(scores[own] > scores[1 - own])
    title = f"Of {len(wins)} phrases, side by side: higher on their own person"
    yield row(title, 100 * np.mean(wins).item(), "%", "95")


def run(data: Path) -> Iterator[Row]:
    predictor = HOIPredictor.from_pretrained("hico")
    yield from survival(predictor, photos_of(data, PHOTOS))
    yield from side_by_side(predictor, data / "actions")
