"""What every protocol provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.evaluation.alignment import Alignment
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import Action, Vocabulary


@dataclass(frozen=True, eq=False)
class Task:
    """
    Classes that are each given an AP.

    Attributes:
        section: the top-level key under which the means are reported.
        groups: by metric name, the classes that it is the mean of. The first holds them all.
        recalls: where precision is read; None for the area under the whole curve.
        keeps_absent: whether a class with no annotated pair stays in the means, at AP 0.
    """

    title: str
    section: str
    classes: Sequence[str]
    groups: dict[str, np.ndarray]
    recalls: Sequence[float] | None = None
    keeps_absent: bool = False


class Verdicts(NamedTuple):
    """The detections and annotated pairs that count in a task, each with its class."""

    found: Table
    labels: np.ndarray
    hits: np.ndarray
    truth: Table
    truth_labels: np.ndarray


class Protocol(ABC):
    """
    Attributes:
        tasks: by name, the main one first.
        vocabulary: the names that predictions may use.
        scores_object_class: whether a hit needs the right class of object.
        excused: actions that are dropped without a word.
    """

    title: str
    tasks: dict[str, Task]
    scores_object_class = False
    excused: Collection[Action] = ()

    def __init__(self, annotations: Annotations) -> None:
        self.annotations = annotations
        self.vocabulary: Vocabulary = annotations.vocabulary

    def prepare(self, alignment: Alignment) -> None:
        """Check the predictions as a whole, before any is judged."""
        self.alignment = alignment
        alignment.check_names(
            self.vocabulary,
            objects=self.scores_object_class,
            strict=self.annotations.lists_classes,
            excused=self.excused,
        )

    @abstractmethod
    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        """The verdicts of each task on some photos. No photo's verdicts depend on another's."""
