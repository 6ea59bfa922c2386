"""From records to per-class results, by the protocol of the annotations."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import some
from hoi_d2.evaluation.alignment import Alignment
from hoi_d2.evaluation.matching import best_of_each, match_pairs
from hoi_d2.evaluation.precision import Curve, rank_by_class
from hoi_d2.evaluation.protocols import Task, build_protocol
from hoi_d2.evaluation.results import Evaluation, TaskResult
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import NO_OBJECT, HOIRecord


def main_metric(annotations: Annotations) -> str:
    """The "section/metric" by which models are compared on these annotations."""
    task = next(iter(build_protocol(annotations).tasks.values()))
    return f"{task.section}/{next(iter(task.groups))}"


def score_predictions(
    annotations: Annotations,
    predictions: Iterable[HOIRecord],
    *,
    variant: str = "official",
    ground_truth_boxes: bool = False,
    ignore_unknown: bool = False,
    source: str = "The predictions",
) -> Evaluation:
    """
    Args:
        predictions: at most one record a photo, in any order and any vocabulary. Photos are
            matched by file name and classes by name.
        variant: for HICO-DET, "official" or the port "qpic", "ppdm" or "upt".
        ground_truth_boxes: the model was given the boxes; adds "top_verb_accuracy".
        ignore_unknown: leave out photos and classes that the annotations lack, with a note.
        source: the name of the predictions in messages.
    """
    protocol = build_protocol(annotations, variant)
    alignment = Alignment(annotations, predictions, source, ignore_unknown)
    protocol.prepare(alignment)
    # Of each chunk's verdicts, only the columns that ranking needs stay in memory.
    columns: dict[str, list[tuple[np.ndarray, ...]]] = {name: [] for name in protocol.tasks}
    for chunk in alignment.chunks(protocol.vocabulary):
        for name, (found, hits, truth) in protocol.judge(*chunk).items():
            labels = found.labels.astype(np.min_scalar_type(len(protocol.tasks[name].classes)))
            columns[name].append((labels, found.scores, hits, truth.labels))
    results = {name: _result(task, columns.pop(name)) for name, task in protocol.tasks.items()}

    extras = {}
    if ground_truth_boxes:
        extras["top_verb_accuracy"] = _top_verb_accuracy(alignment.chunks(annotations.vocabulary))
    notes = [*alignment.notes.values(), *_class_notes(next(iter(results.values())))]
    return Evaluation(protocol, alignment, results, notes, extras)


def _result(task: Task, columns: list[tuple[np.ndarray, ...]]) -> TaskResult:
    labels, scores, hits, truth_labels = map(np.concatenate, zip(*columns, strict=True))
    count = len(task.classes)
    positives = np.bincount(truth_labels, minlength=count).tolist()
    ranked = zip(rank_by_class(labels, scores, count), positives, strict=True)
    curves = [Curve.of(hits[rows], total) for rows, total in ranked]
    return TaskResult(task, curves, np.bincount(labels, minlength=count))


def _top_verb_accuracy(chunks: Iterable[tuple[Table, Table]]) -> float:
    """
    The share of annotated pairs whose best-scoring verb is among their labels, in points.

    HICO-DET draws a pair once for each verb and the model sees the drawings merged, so those that
    fall on one predicted pair count as one. A pair that the model gave no verb counts as wrong.
    """
    right = total = 0
    for truth, found in chunks:
        truth = truth.select(truth.objects != NO_OBJECT)
        top = best_of_each(found, _pair_ids(found))
        rows, targets = match_pairs(
            replace(truth, labels=truth.object_classes), replace(top, labels=top.object_classes)
        )
        right += len(np.unique(targets[top.labels[targets] == truth.labels[rows]]))
        total += len(np.unique(targets)) + len(np.unique(np.delete(_pair_ids(truth), rows)))
    return 100 * right / max(total, 1)


def _pair_ids(table: Table) -> np.ndarray:
    return table.subjects * len(table.boxes) + table.objects + 1


def _class_notes(result: TaskResult) -> list[str]:
    names = result.task.classes
    notes = []
    if absent := [names[label] for label in np.flatnonzero(result.positives == 0).tolist()]:
        rule = (
            "These rules count each as AP 0; `annotated_classes` is the mean without them."
            if result.task.absent_is_zero
            else "They are left out of the means."
        )
        notes.append(
            f"No annotated pair for {len(absent)} of {len(names)} classes ({some(absent)}). {rule}"
        )
    never_predicted = np.flatnonzero((result.positives > 0) & (result.detections == 0))
    if unpredicted := [names[label] for label in never_predicted.tolist()]:
        notes.append(
            f"No prediction for {len(unpredicted)} of the annotated classes ({some(unpredicted)}). "
            "Each has AP 0."
        )
    return notes
