"""The outcome of an evaluation, by class and as means."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hoi_d2.evaluation.alignment import Alignment
from hoi_d2.evaluation.precision import Curve
from hoi_d2.evaluation.protocols import Protocol, Task


@dataclass(frozen=True, eq=False)
class TaskResult:
    """The arrays have an entry for each class of `task`. AP and recall are fractions."""

    task: Task
    curves: list[Curve]
    detections: np.ndarray

    @cached_property
    def ap(self) -> np.ndarray:
        return np.array([curve.average_precision(self.task.recalls) for curve in self.curves])

    @cached_property
    def recall(self) -> np.ndarray:
        return np.array([curve.recall for curve in self.curves])

    @cached_property
    def positives(self) -> np.ndarray:
        return np.array([curve.positives for curve in self.curves], dtype=np.int64)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The classes in each reported mean."""
        counted = (self.positives > 0) | self.task.absent_is_zero
        groups = {name: members[counted[members]] for name, members in self.task.groups.items()}
        if self.task.absent_is_zero and not self.positives.all():
            groups["annotated_classes"] = np.flatnonzero(self.positives)
        first = next(iter(groups))
        return {name: rows for name, rows in groups.items() if len(rows) or name == first}

    def means(self, values: np.ndarray) -> dict[str, float]:
        """Each group's mean of `ap` or `recall`, in points."""
        return {
            name: 100 * float(values[members].sum()) / max(len(members), 1)
            for name, members in self.groups.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each class, in points. AP is None for a class left out of the means."""
        columns = zip(
            self.task.classes, self.ap, self.recall, self.positives, self.detections, strict=True
        )
        return [
            {
                "class": name,
                "ap": 100 * float(ap) if positives or self.task.absent_is_zero else None,
                "recall": 100 * float(recall) if positives else None,
                "positives": int(positives),
                "detections": int(detections),
            }
            for name, ap, recall, positives, detections in columns
        ]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """
    Attributes:
        tasks: by name, such as "default", "known_object" or "role_s1". The main one is first.
        notes: what a reader of the figures must know, such as photos without predictions.
        extras: further metrics of the main task's section, in points.
    """

    protocol: Protocol
    alignment: Alignment
    tasks: dict[str, TaskResult]
    notes: list[str]
    extras: dict[str, float] = field(default_factory=dict)

    @property
    def main(self) -> TaskResult:
        return next(iter(self.tasks.values()))

    def metrics(self, per_class: bool = False) -> dict[str, dict[str, float]]:
        """
        `{section: {metric: points}}`, as Detectron2 logs it. With `per_class`, each class adds
        "AP-<class>" and "recall-<class>", after the task's name where tasks share a section.
        """
        sections = [result.task.section for result in self.tasks.values()]
        metrics: dict[str, dict[str, float]] = {section: {} for section in sections}
        for name, result in self.tasks.items():
            section = metrics[result.task.section]
            section.update(result.means(result.ap))
            prefix = f"{name}-" if sections.count(result.task.section) > 1 else ""
            for row in result.rows() if per_class else ():
                for key, label in (("ap", "AP"), ("recall", "recall")):
                    if row[key] is not None:
                        section[f"{prefix}{label}-{row['class']}"] = row[key]
        metrics[sections[0]].update(self.extras)
        if sections[0] == "hico":
            metrics["hico_recall"] = self.main.means(self.main.recall)
        return metrics

    def per_class(self) -> dict[str, list[dict[str, Any]]]:
        return {name: result.rows() for name, result in self.tasks.items()}
