"""What every protocol provides, and the check of predicted names that they share."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import HOIError, some
from hoi_d2.evaluation.alignment import IGNORE_HINT, Alignment
from hoi_d2.evaluation.table import Table, translation
from hoi_d2.structures import Action, Vocabulary


@dataclass(frozen=True, eq=False)
class Task:
    """
    One setting of a benchmark: the classes that each get an AP, and the means to report.

    Attributes:
        section: the top-level key under which the means are reported.
        groups: for each metric, the classes that it averages. The first group holds them all.
        recalls: where precision is read; None for the area under the whole curve.
        absent_is_zero: whether a class with no annotated pair stays in the means, at AP 0.
    """

    title: str
    section: str
    classes: Sequence[str]
    groups: dict[str, np.ndarray]
    recalls: Sequence[float] | None = None
    absent_is_zero: bool = False


class Verdicts(NamedTuple):
    """
    The detections and annotated pairs that count in a task, labelled with the task's classes.
    `hits` is the mask of the detections that are true positives.
    """

    found: Table
    hits: np.ndarray
    truth: Table


class Protocol(ABC):
    """
    Attributes:
        tasks: by name, the main one first.
        vocabulary: the names that predictions may use.
        scores_object_class: whether a hit needs the right class of object.
        ignored_actions: actions of the benchmark that these annotations may leave out. Predictions
            of them are then dropped without a note.
    """

    title: str
    tasks: dict[str, Task]
    scores_object_class = False
    ignored_actions: Collection[Action] = ()

    def __init__(self, annotations: Annotations) -> None:
        self.annotations = annotations
        self.vocabulary: Vocabulary = annotations.vocabulary

    def prepare(self, alignment: Alignment) -> None:
        """Check the predictions as a whole, before any is judged."""
        self.alignment = alignment
        if not (unknown := self._unknown_names()):
            return
        problem = self._describe(unknown)
        actions = (
            translation(r.vocabulary, self.vocabulary)[1][r.actions] for r in alignment.found
        )
        if all((ids < 0).all() for ids in actions):
            raise HOIError(f"{problem} No verb is shared: is the model for another data set?")
        if self.annotations.lists_classes and not alignment.ignore_unknown:
            raise HOIError(f"{problem} {IGNORE_HINT}.")
        alignment.notes["unknown"] = f"{problem} Such predictions are not scored."

    def _unknown_names(self) -> dict[str, str]:
        """Each predicted name that `vocabulary` lacks, with the place where it first occurs."""
        ignored = {action.key for action in self.ignored_actions}

        @cache
        def unknown_ids(own: Vocabulary) -> tuple[set[int], set[int]]:
            classes, actions = own.ids_in(self.vocabulary)
            verbs = np.flatnonzero(actions < 0).tolist()
            objects = np.flatnonzero(classes < 0).tolist() if self.scores_object_class else []
            return {i for i in verbs if own.actions[i].key not in ignored}, set(objects)

        places: dict[str, str] = {}
        for photo, record in enumerate(self.alignment.found):
            verbs, objects = unknown_ids(own := record.vocabulary)
            if not (verbs or objects):
                continue
            for kind, unknown, names, used in (
                ("verb", verbs, own.actions, record.actions.tolist()),
                ("object", objects, own.objects, record.object_classes.tolist()),
            ):
                for index in sorted(unknown.intersection(used)):
                    if (name := f"{kind} {str(names[index])!r}") not in places:
                        places[name] = self.alignment.place(photo, used.index(index))
        return places

    def _describe(self, unknown: dict[str, str]) -> str:
        first, *others = unknown
        known = [f"verb {str(action)!r}" for action in self.vocabulary.actions]
        known += [f"object {name!r}" for name in self.vocabulary.objects]
        message = f"{unknown[first]}: the annotations have no {first}"
        if close := difflib.get_close_matches(first, known, n=1, cutoff=0.8):
            message += f" (the nearest is the {close[0]})"
        return f"{message}, nor {some(others)}." if others else f"{message}."

    @abstractmethod
    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        """The verdicts of each task on some photos. No photo's verdicts depend on another's."""
