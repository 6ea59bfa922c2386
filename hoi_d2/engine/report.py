"""What training tells its user about the new model. A figure that could not be low is left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from hoi_d2.data.annotations import Annotations, photo_path
from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.engine.activities import Example, Verdicts
from hoi_d2.engine.calibration import judged_detections
from hoi_d2.errors import some
from hoi_d2.evaluation import Evaluation
from hoi_d2.files import PathLike
from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.vis.gallery import Figure, Section, gallery_page, picture_url
from hoi_d2.vis.wording import counted, score_text

REPORT = "report.html"
ENOUGH_EXAMPLES, GOOD_ENOUGH = 10, 0.6
_MOST_FIGURES, _PICTURE_SIDE = 24, 400


@dataclass
class ClassResult:
    """
    Attributes:
        examples, held_out: how many are labelled, and how many of those were tested.
        scores, is_right: (N,) of every judged candidate, however low its score.
    """

    name: str
    examples: int
    held_out: int
    scores: np.ndarray
    is_right: np.ndarray

    def precision(self, threshold: float) -> float | None:
        kept = self.is_right[self.scores >= threshold]
        return float(kept.mean()) if len(kept) and not self.is_right.all() else None

    def recall(self, threshold: float) -> float | None:
        found = int(self.is_right[self.scores >= threshold].sum())
        return found / self.held_out if self.held_out else None


@dataclass
class Report:
    """
    Attributes:
        method: how the figures were got.
        false_alarms: for each kind of photo that should raise none, which of them did.
    """

    method: str
    threshold: float
    classes: Sequence[ClassResult]
    false_alarms: dict[str, list[bool]]
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        rows, weak = [], []
        for each in self.classes:
            figures = each.precision(self.threshold), each.recall(self.threshold)
            rows.append([each.name, each.examples, each.held_out, *figures])
            is_poor = any(figure is not None and figure < GOOD_ENOUGH for figure in figures)
            weak += [each.name] * (is_poor or each.examples < ENOUGH_EXAMPLES)
        headers = "Class", "Examples", "Tested", "Precision", "Recall"
        table = tabulate(rows, headers, floatfmt=".2f", missingval="-", disable_numparse=[0])
        lines = [f"{self.method} The threshold is {self.threshold:g}.", "", table, ""]
        if any(None in row for row in rows):
            lines.append("A dash marks what these photos cannot measure.")
        measured = {kind: raised for kind, raised in self.false_alarms.items() if raised}
        for kind, raised in measured.items():
            lines.append(
                f"False alarms: {sum(raised):,} of {len(raised):,} {kind} ({np.mean(raised):.0%})."
            )
        if not measured:
            lines.append(
                "False alarms could not be measured. For that, add photos of people who do none "
                "of this: without labels, or in a folder named `other`."
            )
        if weak:
            lines.append(f"More examples would help most for: {some(weak, 20)}.")
        return "\n".join(lines + self.notes)


def pair_report(evaluation: Evaluation, everything: Annotations, threshold: float) -> Report:
    alignment, result = evaluation.alignment, evaluation.main
    labels, scores, hits = judged_detections(evaluation)
    vocabulary = everything.vocabulary
    # HICO-DET's classes are combinations, and those of the other protocols are actions.
    by_object = everything.protocol == "hico"
    examples = Counter(
        label
        for r in everything.records
        for label in (
            vocabulary.combination_ids[r.actions, r.object_classes] if by_object else r.actions
        ).tolist()
    )
    is_action = len(result.task.classes) == len(vocabulary.actions)
    classes = [
        ClassResult(
            name,
            examples[label] if by_object or is_action else int(held),
            int(held),
            scores[labels == label],
            hits[labels == label],
        )
        for label, (name, held) in enumerate(
            zip(result.task.classes, result.positives, strict=True)
        )
    ]
    raised = [
        bool(len(found.above(threshold)))
        for truth, found in zip(alignment.truth, alignment.found, strict=True)
        if not len(truth) and len(found)
    ]
    method = (
        f"On {counted(len(alignment.truth), 'held-out photo')}. These also chose the weights, so "
        "the figures lean high."
    )
    return Report(method, threshold, classes, {"photos of people without an interaction": raised})


def activity_report(
    names: Sequence[str], examples: Sequence[Example], verdicts: Verdicts, threshold: float
) -> Report:
    does = np.array([example.does for example in examples])
    is_seen = np.array([len(example.people.boxes) > 0 for example in examples])
    is_judged = np.array([example.is_known for example in examples]) & is_seen[:, None]
    classes = [
        ClassResult(name, count, count * (count > 1), scores[rows], truth[rows])
        for name, count, scores, truth, rows in zip(
            names, does.sum(axis=0).tolist(), verdicts.scores.T, does.T, is_judged.T, strict=True
        )
    ]
    could_raise = (is_judged & ~does).any(axis=1)
    raised = ((verdicts.as_unknown >= threshold) & is_judged).any(axis=1)
    false_alarms = {
        "examples of none of the activities": raised[could_raise & ~does.any(axis=1)].tolist(),
        "examples, each with its own activity taken as unknown": raised[
            could_raise & does.any(axis=1)
        ].tolist(),
    }
    method = "Each example was scored by a model that learnt from all the others."
    report = Report(method, threshold, classes, false_alarms)
    if empty := [e.record.file_name for e in examples if e.does.any() and not len(e.people.boxes)]:
        report.notes.append(f"Counted as missed, since nobody was found: {some(empty)}.")
    return report


def activity_gallery(
    examples: Sequence[Example], verdicts: Verdicts, report: Report, images: PathLike, exif: bool
) -> str:
    """A page with the worst mistakes of each kind."""
    does = np.array([example.does for example in examples])
    is_known = np.array([example.is_known for example in examples])
    passes = verdicts.scores >= report.threshold

    def figures(mistakes: np.ndarray, sign: int) -> Iterator[Figure]:
        order = np.argsort(sign * verdicts.scores[mistakes], kind="stable")
        for row, action in np.argwhere(mistakes)[order[:_MOST_FIGURES]].tolist():
            example, score = examples[row], verdicts.scores[row, action]
            path = photo_path(images, example.record.file_name)
            photo = Image.fromarray(read_photo(path, exif=exif))
            boxes = example.people.boxes[verdicts.actors[row, action] :][:1]
            record = HOIRecord(
                vocabulary=example.record.vocabulary,
                file_name=example.record.file_name,
                width=photo.width,
                height=photo.height,
                boxes=boxes,
                classes=np.full(len(boxes), example.record.vocabulary.person),
                subjects=np.zeros(len(boxes)),
                objects=np.full(len(boxes), NO_OBJECT),
                actions=np.full(len(boxes), action),
                scores=np.full(len(boxes), score),
            )
            picture = picture_url(photo.resize(fitted_size(*photo.size, _PICTURE_SIDE)), record)
            yield Figure(
                picture, record.file_name, score_text(score), Path(path).absolute().as_uri()
            )

    kinds = {"Missed": (does & ~passes, 1), "False alarms": (~does & is_known & passes, -1)}
    sections = [
        Section(title, f"{mistakes.sum():,} in all.", list(figures(mistakes, sign)))
        for title, (mistakes, sign) in kinds.items()
    ]
    return gallery_page("Mistakes", [f"{report.method} The worst come first."], sections)
