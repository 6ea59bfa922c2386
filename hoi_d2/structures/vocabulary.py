"""The names that a data set or a model uses, and which of them go together."""

import unicodedata
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from hoi_d2.errors import HOIError

PERSON = "person"
NO_INTERACTION = "no_interaction"
NO_OBJECT = -1
"""Stands for the box row, or the class, of an object that is not visible."""


def name_key(name: str) -> str:
    """The form in which names compare: without regard to case, or to space against underscore."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


class Action(NamedTuple):
    """A verb and, in vocabularies that have roles, the part that the object plays in it."""

    verb: str
    role: str | None = None

    def __str__(self) -> str:
        return f"{self.verb} {self.role}" if self.role else self.verb

    @property
    def key(self) -> tuple[str, str]:
        return name_key(self.verb), name_key(self.role or "")


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """
    Attributes:
        objects: the box classes. One of them is "person".
        actions: what a person can do.
        combinations: every (action, object class) that can occur, as indices. The class is
            `NO_OBJECT` where the action can occur without a visible object. In HICO-DET the
            position in this list is the 0-based interaction id.
        phrases: if the actions stand for typed phrases, each one's text. Verbs may then repeat.
    """

    objects: tuple[str, ...]
    actions: tuple[Action, ...]
    combinations: tuple[tuple[int, int], ...]
    phrases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        distinct_actions = len(set(self.phrases) or self._action_ids)
        if len(self._object_ids) < len(self.objects) or distinct_actions != len(self.actions):
            raise HOIError("A vocabulary lists a name twice (case and underscores do not count).")
        if PERSON not in self._object_ids:
            raise HOIError(f"A vocabulary needs the class {PERSON!r}, but has {self.objects}.")
        for action, object_class in self.combinations:
            if not (0 <= action < len(self.actions) and -1 <= object_class < len(self.objects)):
                raise HOIError(f"The combination {action, object_class} is out of range.")

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.objects)} objects, {len(self.actions)} actions)"

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        # Detectron2 pickles the dict of each photo separately, and each one refers to this.
        return _unpacked, (self._packed,)

    @cached_property
    def _packed(self) -> bytes:
        return zlib.compress(self.to_json())

    def to_json(self) -> bytes:
        fields = {name: getattr(self, name) for name in ("objects", "actions", "combinations")}
        fields |= {"phrases": self.phrases} if self.phrases else {}
        return msgspec.json.encode(fields, enc_hook=int)

    @cached_property
    def _hash(self) -> int:
        # Per-image code looks tables up by vocabulary. Numbers hash alike in every process.
        return hash((len(self.objects), len(self.actions), self.combinations))

    @cached_property
    def _object_ids(self) -> dict[str, int]:
        return {name_key(name): index for index, name in enumerate(self.objects)}

    @cached_property
    def _action_ids(self) -> dict[tuple[str, str], int]:
        return {action.key: index for index, action in enumerate(self.actions)}

    @property
    def person(self) -> int:
        return self._object_ids[PERSON]

    def find_object(self, name: str) -> int | None:
        return self._object_ids.get(name_key(name))

    def find_action(self, verb: str, role: str | None = None) -> int | None:
        return self._action_ids.get(Action(verb, role).key)

    def has_names_of(self, other: "Vocabulary") -> bool:
        """Whether both list the same objects and actions in the same order, spelling aside."""
        return self._object_ids == other._object_ids and self._action_ids == other._action_ids

    def ids_in(self, other: "Vocabulary") -> tuple[np.ndarray, np.ndarray]:
        """Where `other` lists each of these objects and each of these actions, or -1."""
        objects = [other._object_ids.get(key, -1) for key in self._object_ids]
        actions = [other._action_ids.get(action.key, -1) for action in self.actions]
        return np.array(objects, dtype=np.int64), np.array(actions, dtype=np.int64)

    @cached_property
    def combination_ids(self) -> np.ndarray:
        """
        (actions, objects + 1) positions in `combinations`, and -1 for what cannot occur.
        `NO_OBJECT` indexes the last column.
        """
        table = np.full((len(self.actions), len(self.objects) + 1), -1)
        actions, classes = np.array(self.combinations, dtype=np.int64).reshape(-1, 2).T
        table[actions, classes] = np.arange(len(self.combinations))
        return table

    @property
    def valid(self) -> np.ndarray:
        """(actions, objects + 1) mask of the combinations that can occur."""
        return self.combination_ids >= 0


@lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> Vocabulary:
    return msgspec.json.decode(zlib.decompress(packed), type=Vocabulary)
