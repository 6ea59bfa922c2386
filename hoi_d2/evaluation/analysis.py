"""Where the main task's lost mAP went, which mistakes are worst, and how sure the score is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hoi_d2.evaluation.mistakes import Cause, causes, missed
from hoi_d2.evaluation.precision import Curve, rank, rank_by_class
from hoi_d2.evaluation.results import Evaluation

_NORMAL_95 = 1.96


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
            why = causes(verdicts, protocol)
            detections.append((verdicts.labels, found.scores, found.photos, found.rows, why))
            pairs.append((verdicts.truth_labels, truth.photos, truth.rows, missed(verdicts)))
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
        MISSED. The rest is lost precision, shared among the false positives that rank above the
        point where it is read.
        """
        table = np.zeros((len(self._ranked), Cause.NONE))
        for label, (curve, rows) in enumerate(zip(self._result.curves, self._ranked, strict=True)):
            weights = curve.weights(self._result.task.recalls)
            unreached = Cause.MISSED if curve.positives else Cause.NOT_ANNOTATED
            table[label, unreached] = max(0, 1 - weights.sum())
            peaks = np.flatnonzero(curve.found / curve.ranks == curve.envelope)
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
            # A class that this draw happens to lack says nothing about the model.
            counts = (positives > 0) | (result.positives == 0)
            for name, members in result.groups.items():
                if counts[members].any():
                    means[name].append(100 * ap[members[counts[members]]].mean())
        return {name: _NORMAL_95 * float(np.std(values or [0])) for name, values in means.items()}

    def worst(self, cause: Cause) -> Iterator[Mistake]:
        """False positives from the best score down, or missed pairs from the smallest class up."""
        if cause == Cause.MISSED:
            labels, photos, rows = self._truth_labels, self._truth_photos, self._truth_rows
            chosen = np.flatnonzero(self._missed)
            chosen = chosen[np.argsort(self._result.positives[labels[chosen]], kind="stable")]
        else:
            labels, photos, rows = self._labels, self._photos, self._rows
            costly = self._result.positives[labels] > 0
            chosen = np.flatnonzero((self._causes == cause) & costly)
            chosen = chosen[rank(self._scores[chosen])]
        return (Mistake(cause, int(photos[i]), int(rows[i]), int(labels[i])) for i in chosen)
