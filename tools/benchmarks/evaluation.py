"""How long scoring takes at the size of the public test sets, and how that grows."""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import Row, row, run_command, seconds
from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import AGENT, vcoco_tasks
from hoi_d2.data.formats import read_annotations, write_jsonl
from hoi_d2.evaluation import score_predictions
from hoi_d2.structures import NO_OBJECT, HOIRecord, Vocabulary

PER_PHOTO = 100
VCOCO_TEST_PHOTOS = 4946

Guess = Callable[[HOIRecord, np.random.Generator], HOIRecord]


def run(data: Path) -> Iterator[Row]:
    hico_file = data / "hico/instances_test2015.json.gz"
    hico = read_annotations(hico_file)
    photos = len(hico.records)
    yield from _scoring("HICO-DET", hico, photos, _hico_guess, "about 1.3 s")
    yield from _scoring("HICO-DET", hico, 10 * photos, _hico_guess, "ten times the above")
    yield _command(hico_file, hico)

    sample = data / "vcoco/official-format"
    vcoco = read_annotations(sample / "vcoco_actions.json.gz", sample / "vcoco_instances.json.gz")
    tasks = tuple(action for action in vcoco_tasks() if action.role)
    guess = partial(_vcoco_guess, Vocabulary(vcoco.vocabulary.objects, tasks, ()))
    yield from _scoring("V-COCO", vcoco, VCOCO_TEST_PHOTOS // 10, guess, "a tenth of the next")
    yield from _scoring("V-COCO", vcoco, VCOCO_TEST_PHOTOS, guess, "under 10 s")


def _scoring(
    title: str, annotations: Annotations, photos: int, guess: Guess, target: str
) -> Iterator[Row]:
    """The annotated photos are repeated under new names until there are enough."""
    originals = annotations.records
    records = [
        originals[index % len(originals)].replace(file_name=f"{index}.jpg")
        for index in range(photos)
    ]
    generator = np.random.default_rng(0)
    predictions = [guess(record, generator) for record in records]
    score = partial(score_predictions, annotations.replace(records=records), predictions)
    name = f"Scoring {title}, {photos:,} photos x {PER_PHOTO}"

    yield row(name, seconds(score), "s", target)
    tracemalloc.start()
    score()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield row(f"{name}: added memory", peak / 1e6, "MB")


def _command(annotation_file: Path, annotations: Annotations) -> Row:
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        predictions = Path(folder) / "predictions.jsonl"
        write_jsonl(predictions, (_hico_guess(record, generator) for record in annotations.records))
        arguments = ["--annotations", str(annotation_file), "--predictions", str(predictions)]
        elapsed, _ = run_command("evaluate", *arguments)
    name = "hoi-d2 evaluate on HICO-DET, start-up and reading included"
    return row(name, elapsed, "s", "under 10 s")


def _near(record: HOIRecord, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Boxes scattered around the given ones, so that many overlaps lie near 0.5."""
    boxes = np.append(record.boxes, [[100, 100, 300, 300]], axis=0)[rows]
    sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return boxes + generator.uniform(-0.25, 0.25, boxes.shape) * sizes


def _hico_guess(record: HOIRecord, generator: np.random.Generator) -> HOIRecord:
    """Every detection has two boxes of its own, and half have an annotated class."""
    vocabulary = record.vocabulary
    labels = generator.integers(len(vocabulary.combinations), size=PER_PHOTO)
    rows = np.full((PER_PHOTO, 2), NO_OBJECT)
    if len(record):
        pairs = generator.integers(len(record), size=PER_PHOTO)
        rows = np.stack([record.subjects, record.objects], axis=1)[pairs]
        labels[::2] = vocabulary.combination_ids[record.actions, record.object_classes][pairs[::2]]
    actions, objects = np.array([vocabulary.combinations[label] for label in labels]).T
    return record.replace(
        boxes=_near(record, rows.ravel(), generator),
        classes=np.stack([np.full(PER_PHOTO, vocabulary.person), objects], axis=1).ravel(),
        box_scores=generator.random(2 * PER_PHOTO),
        subjects=2 * np.arange(PER_PHOTO),
        objects=2 * np.arange(PER_PHOTO) + 1,
        actions=actions,
        scores=generator.random(PER_PHOTO),
    )


def _vcoco_guess(
    vocabulary: Vocabulary, record: HOIRecord, generator: np.random.Generator
) -> HOIRecord:
    """Full records: each person has all 51 scores, and a box for each of the 25 roles."""
    actions = np.tile(np.arange(len(vocabulary.actions)), PER_PHOTO)
    is_role = np.tile([action.role != AGENT for action in vocabulary.actions], PER_PHOTO)
    people = np.append(np.flatnonzero(record.classes == vocabulary.person), NO_OBJECT)
    rows = np.append(
        generator.choice(people, PER_PHOTO),
        generator.integers(NO_OBJECT, len(record.boxes), is_role.sum()),
    )
    return HOIRecord(
        vocabulary=vocabulary,
        file_name=record.file_name,
        boxes=_near(record, rows, generator),
        classes=np.append(record.classes, vocabulary.person)[rows],
        subjects=np.repeat(np.arange(PER_PHOTO), len(vocabulary.actions)),
        objects=np.where(is_role, PER_PHOTO + np.cumsum(is_role) - 1, NO_OBJECT),
        actions=actions,
        scores=generator.random(len(actions)),
    )
