"""From records to per-class results, by the protocol of the annotations."""

from collections.abc import Iterable

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import some
from hoi_d2.evaluation.accuracy import top_verb_accuracy
from hoi_d2.evaluation.alignment import align
from hoi_d2.evaluation.precision import Curve, rank_by_class
from hoi_d2.evaluation.protocols import Task, Verdicts, build_protocol
from hoi_d2.evaluation.results import Evaluation, TaskResult
from hoi_d2.structures import HOIRecord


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
    alignment = align(annotations, predictions, source, ignore_unknown)
    protocol.prepare(alignment)
    tallies = {name: _Tally(task) for name, task in protocol.tasks.items()}
    for truth, found in alignment.chunks(protocol.vocabulary):
        for name, verdicts in protocol.judge(truth, found).items():
            tallies[name].add(verdicts)
    results = {name: tallies.pop(name).result() for name in protocol.tasks}

    extras = {}
    if ground_truth_boxes:
        extras["top_verb_accuracy"] = top_verb_accuracy(alignment.chunks(annotations.vocabulary))
    notes = alignment.notes + _class_notes(next(iter(results.values())))
    return Evaluation(protocol, alignment, results, notes, extras)


class _Tally:
    """Keeps only what ranking needs of each detection."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.columns: list[tuple[np.ndarray, ...]] = []
        self.positives = np.zeros(len(task.classes), dtype=np.int64)

    def add(self, verdicts: Verdicts) -> None:
        labels = verdicts.labels.astype(np.min_scalar_type(len(self.positives)))
        self.columns.append((labels, verdicts.found.scores, verdicts.hits))
        self.positives += np.bincount(verdicts.truth_labels, minlength=len(self.positives))

    def result(self) -> TaskResult:
        labels, scores, hits = map(np.concatenate, zip(*self.columns, strict=True))
        curves, detections = [], []
        for label, rows in enumerate(rank_by_class(labels, scores, len(self.positives))):
            curves.append(Curve.of(hits[rows], int(self.positives[label])))
            detections.append(len(rows))
        return TaskResult(self.task, curves, np.array(detections, dtype=np.int64))


def _class_notes(result: TaskResult) -> list[str]:
    names = result.task.classes
    notes = []
    if absent := [names[label] for label in np.flatnonzero(result.positives == 0).tolist()]:
        rule = (
            "These rules count each as AP 0; `annotated_classes` is the mean without them."
            if result.task.keeps_absent
            else "They are left out of the means."
        )
        notes.append(
            f"No annotated pair for {len(absent)} of {len(names)} classes ({some(absent)}). {rule}"
        )
    silent = np.flatnonzero((result.positives > 0) & (result.detections == 0))
    if unpredicted := [names[label] for label in silent.tolist()]:
        notes.append(
            f"No prediction for {len(unpredicted)} of the annotated classes ({some(unpredicted)}). "
            "Each has AP 0."
        )
    return notes
