"""Labels that are complete for only some verbs or objects."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord, Vocabulary, name_key


class Labelled(NamedTuple):
    """
    The verbs and the objects that were labelled wherever they occur. None stands for all. Any
    other counts as labelled only in the photos that have it.
    """

    verbs: Collection[str] | None = None
    objects: Collection[str] | None = None

    def check(self, vocabulary: Vocabulary) -> None:
        verbs = [action.verb for action in vocabulary.actions]
        for listed, names in ((self.verbs, verbs), (self.objects, vocabulary.objects)):
            for name in listed or ():
                if name_key(name) not in map(name_key, names):
                    raise HOIError(f"The labels have no {name!r}, only: {', '.join(names)}.")

    def known(self, truth: HOIRecord, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """
        Masks of the actions and the classes of `vocabulary` whose absence from a photo's labels
        means something. The classes end with `NO_OBJECT`.
        """

        def mask(names: list[str], listed: Collection[str] | None, here: list[str]) -> np.ndarray:
            keys = set(map(name_key, [*(names if listed is None else listed), *here]))
            return np.array([name_key(name) in keys for name in names], dtype=bool)

        own = truth.vocabulary
        verbs = [own.actions[action].verb for action in truth.actions.tolist()]
        objects = [own.objects[index] for index in truth.classes.tolist()]
        return (
            mask([action.verb for action in vocabulary.actions], self.verbs, verbs),
            np.append(mask(list(vocabulary.objects), self.objects, objects), True),
        )

    def judged(self, truth: HOIRecord, found: HOIRecord) -> HOIRecord:
        """The predictions that the labels can call right or wrong."""
        actions, classes = self.known(truth, found.vocabulary)
        return found.select_interactions(actions[found.actions] & classes[found.object_classes])
