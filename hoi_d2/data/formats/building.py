"""Steps that the readers share in making records."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, PERSON, Action, HOIRecord, Vocabulary, name_key

Box = tuple[float, float, float, float]
Index = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
Side = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
Name = Annotated[str, msgspec.Meta(pattern=r"\S")]

MAX_CLASS_TABLE = 50_000_000
"""The limit on verbs times object classes."""


def lookup[T](table: Sequence[T], index: int, what: str, first: int = 0) -> T:
    """The entry for an id that counts from `first`."""
    if not first <= index < first + len(table):
        raise HOIError(f"{what} {index} is outside {first}..{first + len(table) - 1}")
    return table[index - first]


def parallel(**lists: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
    """Zip lists that must be equally long."""
    if len({len(values) for values in lists.values()}) > 1:
        lengths = ", ".join(f"{len(values)} {name}" for name, values in lists.items())
        raise HOIError(f"these lists must be equally long: {lengths}")
    return zip(*lists.values(), strict=True)


def pair_table(
    pairs: Iterable[tuple[Box, Box, int, int]], person: int, shift: np.ndarray | float = 0.0
) -> dict[str, Any]:
    """
    The record columns for rows of (person box, object box, action, object class). Identical boxes
    of one class become one row, and `shift` is added to each.
    """
    rows: dict[tuple[Box, int], int] = {}
    subjects, objects, actions = [], [], []
    for person_box, object_box, action, object_class in pairs:
        subjects.append(rows.setdefault((person_box, person), len(rows)))
        objects.append(rows.setdefault((object_box, object_class), len(rows)))
        actions.append(action)
    return {
        "boxes": np.array([box for box, _ in rows], dtype=np.float64).reshape(-1, 4) + shift,
        "classes": [object_class for _, object_class in rows],
        "subjects": subjects,
        "objects": objects,
        "actions": actions,
    }


class NamedRecords:
    """Collects records whose classes are given by name. The vocabulary is known only at the end."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self._objects: dict[str, int] = {PERSON: 0}
        self._actions: dict[tuple[str, str | None], int] = {}
        self._drafts: list[tuple[str, dict[str, Any]]] = []
        self.places: list[str] = []
        """Where in the file each finished record stood."""
        self.benchmarks: set[str | None] = set()
        """The benchmarks that the records say they belong to."""

    def add(
        self,
        where: str,
        labels: Iterable[str],
        actions: Iterable[tuple[str, str | None]],
        **columns: Any,
    ) -> None:
        """Take a box label for each box, (verb, role) for each interaction, and other columns."""
        columns["classes"] = _number(labels, self._objects)
        columns["actions"] = _number(actions, self._actions)
        self._drafts.append((where, columns))

    def finish(self) -> tuple[list[HOIRecord], Vocabulary]:
        """Names are sorted, with the person first. The first spelling of each is kept."""
        objects = [name.strip() for name in self._objects]
        actions = [
            Action(verb.strip(), (role or "").strip() or None) for verb, role in self._actions
        ]
        if len(objects) * len(actions) > MAX_CLASS_TABLE:
            raise self.file.error(
                f"{len(actions):,} verbs times {len(objects):,} object classes is over the limit "
                f"of {MAX_CLASS_TABLE:,}"
            )
        object_keys = [(key != PERSON, key) for key in map(name_key, objects)]
        object_names, new_class = self._merge(objects, object_keys)
        action_names, new_action = self._merge(actions, [action.key for action in actions])

        seen = np.zeros((len(action_names), len(object_names) + 1), dtype=bool)
        for _, columns in self._drafts:
            columns["classes"] = new_class[columns["classes"]]
            columns["actions"] = new_action[columns["actions"]]
            classes = np.append(columns["classes"], NO_OBJECT)
            # A row out of range is reported when its record is made.
            rows = np.clip(np.asarray(columns["objects"], dtype=np.int64), -1, len(classes) - 1)
            seen[columns["actions"], classes[rows]] = True
        combinations = tuple(
            (action, NO_OBJECT if thing == len(object_names) else thing)
            for action, thing in np.argwhere(seen).tolist()
        )
        vocabulary = Vocabulary(object_names, action_names, combinations)

        records = []
        for where, columns in self._drafts:
            with self.file.record(where):
                records.append(HOIRecord(vocabulary=vocabulary, **columns))
                self.places.append(where)
        return records, vocabulary

    def _merge[T](self, names: list[T], keys: list[Any]) -> tuple[tuple[T, ...], np.ndarray]:
        """One name for each key in sorted order, and the new index of each old name."""
        spelling: dict[Any, T] = {}
        for name, key in zip(names, keys, strict=True):
            if spelling.setdefault(key, name) != name and self.file.problems is not None:
                self.file.warn(f"'{name}' is read as '{spelling[key]}'")
        position = {key: index for index, key in enumerate(sorted(spelling))}
        merged = tuple(spelling[key] for key in position)
        return merged, np.array([position[key] for key in keys], dtype=np.int64)


def _number[T](names: Iterable[T], ids: dict[T, int]) -> np.ndarray:
    return np.array([ids.setdefault(name, len(ids)) for name in names], dtype=np.int64)
