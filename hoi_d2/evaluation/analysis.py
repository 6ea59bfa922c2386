"""Error analysis of the main task: causes of lost mAP, worst mistakes and confidence intervals."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hoi_d2.evaluation.matching import MIN_OVERLAP, Overlap, best_match, nearest_box, pair_overlap
from hoi_d2.evaluation.precision import Curve, rank, rank_by_class
from hoi_d2.evaluation.protocols import Protocol, Verdicts
from hoi_d2.evaluation.results import Evaluation
from hoi_d2.evaluation.table import photo_keys
from hoi_d2.structures import NO_OBJECT, box_iou

_Z_SCORE_95 = 1.96


class Cause(IntEnum):
    """Why AP was lost. Those before MISSED are kinds of false positive, and NONE marks a hit."""

    PERSON_BOX = 0
    OBJECT_BOX = 1
    BOTH_BOXES = 2
    PAIRING = 3
    VERB = 4
    DUPLICATE = 5
    MISSED = 6
    NOT_ANNOTATED = 7
    NONE = 8


class Mistake(NamedTuple):
    """An interaction of `alignment.found[photo]` or, if it was missed, of `alignment.truth`."""

    cause: Cause
    photo: int
    row: int
    label: int


class Analysis:
    """Judges the predictions again, and keeps each detection's photo, row and cause."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._result = evaluation.main
        self._photo_count = len(evaluation.alignment.truth)
        protocol, name = evaluation.protocol, next(iter(evaluation.tasks))
        detections, pairs = [], []
        for chunk in evaluation.alignment.chunks(protocol.vocabulary):
            verdicts = protocol.judge(*chunk)[name]
            found, truth = verdicts.found, verdicts.truth
            causes = _causes(verdicts, protocol)
            missed = ~_fits(truth.keys, found.keys, pair_overlap(truth, found))
            detections.append((found.labels, found.scores, found.photos, found.rows, causes))
            pairs.append((truth.labels, truth.photos, truth.rows, missed))
        self._labels, self._scores, self._photos, self._rows, self._causes = map(
            np.concatenate, zip(*detections, strict=True)
        )
        self._truth_labels, self._truth_photos, self._truth_rows, self._missed = map(
            np.concatenate, zip(*pairs, strict=True)
        )
        self._ranked = list(rank_by_class(self._labels, self._scores, len(self._result.curves)))

    def losses(self) -> np.ndarray:
        """
        (classes, causes) fractions; each row adds up to 1 - AP. Recall that is never reached is
        charged to MISSED. The rest is lost precision. Each hit's precision is read at the next peak
        of the curve, so its loss is shared among the false positives that rank above that peak.
        """
        table = np.zeros((len(self._ranked), Cause.NONE))
        for label, (curve, rows) in enumerate(zip(self._result.curves, self._ranked, strict=True)):
            weights = curve.weights(self._result.task.recalls)
            unreached = Cause.MISSED if curve.positives else Cause.NOT_ANNOTATED
            table[label, unreached] = max(0, 1 - weights.sum())
            peaks = np.flatnonzero(curve.hits / curve.ranks == curve.envelope)
            read_at = curve.ranks[peaks[np.searchsorted(peaks, np.arange(len(weights)))]]
            for cause in range(Cause.MISSED):
                above = np.searchsorted(np.flatnonzero(self._causes[rows] == cause), read_at)
                table[label, cause] = (weights * above / read_at).sum()
        return table

    def margins(self, resamples: int = 200, seed: int = 0) -> dict[str, float]:
        """
        For each mean, in points, half of its 95% confidence interval: 1.96 standard deviations
        over resamplings of the photos. Percentiles would be off centre, because AP is biased on
        the small classes of a resampling.
        """
        result, count = self._result, self._photo_count
        # For each class, the photos of its detections down to the last hit, and the hits' ranks.
        classes = []
        for curve, rows in zip(result.curves, self._ranked, strict=True):
            photos = self._photos[rows[: curve.ranks[-1] if len(curve.ranks) else 0]]
            classes.append((photos, curve.ranks - 1))
        generator = np.random.default_rng(seed)
        means: dict[str, list[float]] = {name: [] for name in result.groups}
        for _ in range(resamples):
            copies = np.bincount(generator.integers(count, size=count), minlength=count)
            positives = np.bincount(self._truth_labels, copies[self._truth_photos], len(classes))
            ap = np.zeros(len(classes))
            for label, (photos, hits) in enumerate(classes):
                weights = copies[photos]
                drawn = hits[weights[hits] > 0]
                curve = Curve(weights[drawn].cumsum(), weights.cumsum()[drawn], positives[label])
                ap[label] = curve.average_precision(result.task.recalls)
            # Classes whose annotated pairs were all left out of this resampling are skipped.
            counted = (positives > 0) | (result.positives == 0)
            for name, members in result.groups.items():
                if counted[members].any():
                    means[name].append(100 * ap[members[counted[members]]].mean())
        return {name: _Z_SCORE_95 * float(np.std(values or [0])) for name, values in means.items()}

    def worst(self, cause: Cause) -> Iterator[Mistake]:
        """False positives from the best score down, or missed pairs from the smallest class up."""
        if cause == Cause.MISSED:
            labels, photos, rows = self._truth_labels, self._truth_photos, self._truth_rows
            chosen = np.flatnonzero(self._missed)
            chosen = chosen[np.argsort(self._result.positives[labels[chosen]], kind="stable")]
        else:
            labels, photos, rows = self._labels, self._photos, self._rows
            is_annotated = self._result.positives[labels] > 0
            chosen = np.flatnonzero((self._causes == cause) & is_annotated)
            chosen = chosen[rank(self._scores[chosen])]
        return (Mistake(cause, int(photos[i]), int(rows[i]), int(labels[i])) for i in chosen)


def _fits(keys: np.ndarray, truth_keys: np.ndarray, overlap: Overlap) -> np.ndarray:
    return best_match(keys, truth_keys, overlap)[1] >= MIN_OVERLAP


def _causes(verdicts: Verdicts, protocol: Protocol) -> np.ndarray:
    """The `Cause` of each detection."""
    found, hits, truth = verdicts
    # Where the object's class is not scored, multiplying by 0 makes all classes equal.
    weight = int(protocol.scores_object_class)
    object_keys = photo_keys(found.photos, weight * found.object_classes)
    pair_keys = photo_keys(truth.photos, weight * truth.object_classes)
    box_keys = photo_keys(truth.box_photos, weight * truth.classes)

    def subjects(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return box_iou(found.boxes[found.subjects[rows]], truth.boxes[truth.subjects[others]])

    def objects(rows: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return box_iou(found.boxes[found.objects[rows]], truth.boxes[boxes])

    pairs = pair_overlap(found, truth)
    is_person = truth.classes == protocol.vocabulary.person
    _, overlaps = nearest_box(found, found.subjects, truth, is_person)
    person_fits = overlaps[found.subjects] >= MIN_OVERLAP
    object_fits = _fits(object_keys, box_keys, objects)
    no_object = found.objects == NO_OBJECT
    person_has_label = _fits(found.keys, truth.keys, subjects)
    # The first that applies is the cause.
    tests = [
        (hits, Cause.NONE),
        (_fits(found.keys, truth.keys, pairs), Cause.DUPLICATE),
        (~person_fits & (object_fits | no_object), Cause.PERSON_BOX),
        (~person_fits, Cause.BOTH_BOXES),
        (person_has_label & object_fits, Cause.PAIRING),
        (person_has_label, Cause.OBJECT_BOX),
        (no_object | _fits(object_keys, pair_keys, pairs), Cause.VERB),
        (~object_fits, Cause.OBJECT_BOX),
    ]
    conditions, choices = zip(*tests, strict=True)
    return np.select(conditions, choices, default=Cause.PAIRING).astype(np.int8)
