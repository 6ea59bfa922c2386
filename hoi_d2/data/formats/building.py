"""Steps that the readers share in making records."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from hoi_d2.data import builtin
from hoi_d2.data.annotations import Annotations, hico_annotations, renumbered
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, PERSON, Action, HOIRecord, Vocabulary, name_key
from hoi_d2.structures.boxes import check_corners

Box = tuple[float, float, float, float]
Pair = tuple[Box, Box, int, int]
"""The person's box, the object's box, the action and the object's class."""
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


def zip_fields(struct: msgspec.Struct, *names: str) -> Iterable[tuple[Any, ...]]:
    """Zip the named lists of a struct, which must be equally long."""
    lists = [getattr(struct, name) for name in names]
    if len(set(map(len, lists))) > 1:
        lengths = ", ".join(f"{len(getattr(struct, name))} {name}" for name in names)
        raise HOIError(f"these lists must be equally long: {lengths}")
    return zip(*lists, strict=True)


def record_from_pairs(
    vocabulary: Vocabulary, pairs: Iterable[Pair], shift: np.ndarray | float = 0.0, **fields: Any
) -> HOIRecord:
    """Identical boxes of one class become one row of the record, and `shift` is added to each."""
    person = vocabulary.person
    rows: dict[tuple[Box, int], int] = {}
    subjects, objects, actions = [], [], []
    for person_box, object_box, action, object_class in pairs:
        subjects.append(rows.setdefault((person_box, person), len(rows)))
        objects.append(rows.setdefault((object_box, object_class), len(rows)))
        actions.append(action)
    return HOIRecord(
        vocabulary=vocabulary,
        boxes=np.array([box for box, _ in rows], dtype=np.float64).reshape(-1, 4) + shift,
        classes=np.array([object_class for _, object_class in rows]),
        subjects=np.array(subjects),
        objects=np.array(objects),
        actions=np.array(actions),
        **fields,
    )


class NamedRecords:
    """Collects records whose classes are given by name. The vocabulary is known only at the end."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        self._objects: dict[str, int] = {PERSON: 0}
        self._actions: dict[tuple[str, str | None], int] = {}
        self._drafts: list[tuple[str, dict[str, Any]]] = []
        self._places: list[str] = []  # Where in the file each finished record stood.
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
        columns["classes"] = _assign_ids(labels, self._objects)
        columns["actions"] = _assign_ids(actions, self._actions)
        self._drafts.append((where, columns))

    def finish(self) -> tuple[list[HOIRecord], Vocabulary]:
        """The records and their vocabulary, whose names are sorted with the person first."""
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
        object_names, new_class = self._merge_spellings(objects, object_keys)
        action_names, new_action = self._merge_spellings(
            actions, [action.key for action in actions]
        )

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
                self._places.append(where)
        return records, vocabulary

    def annotations(self) -> Annotations:
        """Finish the records. A converted benchmark keeps its protocol; the rest get pair mAP."""
        unchecked, vocabulary = self.finish()
        if self.benchmarks == {"hoia"}:
            # HOI-A has a few subjects that are not people, so its records are not checked.
            if hoia := renumbered(unchecked, builtin.hoia_vocabulary()):
                return Annotations(hoia, builtin.hoia_vocabulary(), "hoia")
            self.file.warn("the file is marked as HOI-A, but has other classes. It gets pair mAP")
        records = []
        for where, record in zip(self._places, unchecked, strict=True):
            with self.file.record(f"{where}: {record.file_name}"):
                # Predictions are not checked, because the evaluation has to count their mistakes.
                if record.scores is None and record.box_scores is None:
                    _check_labels(record)
                records.append(record)

        if records and all(builtin.HICO_PHOTO.search(record.file_name) for record in records):
            hico = renumbered(records, builtin.hico_vocabulary())
            if hico and all(r.vocabulary.valid[r.actions, r.object_classes].all() for r in hico):
                return hico_annotations(hico)
            self.file.warn(
                "the photos are HICO-DET's, but some classes are not. The metric is pair mAP"
            )
        from_coco = all(builtin.COCO_PHOTO.search(record.file_name) for record in records)
        # V-COCO's protocol needs to know who was annotated, and only its official files say so.
        official = from_coco and any(record.unlabelled is not None for record in records)
        official &= bool(vocabulary.actions)  # COCO's own file marks its crowds in the same way.
        if official and (vcoco := renumbered(records, builtin.vcoco_vocabulary())):
            return Annotations(vcoco, builtin.vcoco_vocabulary(), "vcoco")
        return Annotations(records, vocabulary, "pairs", lists_classes=False)

    def _merge_spellings[T](self, names: list[T], keys: list) -> tuple[tuple[T, ...], np.ndarray]:
        """The first name of each key, sorted by key, and the new index of each old name."""
        spelling: dict[Any, T] = {}
        for name, key in zip(names, keys, strict=True):
            if spelling.setdefault(key, name) != name and self.file.problems is not None:
                self.file.warn(f"'{name}' is read as '{spelling[key]}'")
        position = {key: index for index, key in enumerate(sorted(spelling))}
        merged = tuple(spelling[key] for key in position)
        return merged, np.array([position[key] for key in keys], dtype=np.int64)


def _assign_ids[T](names: Iterable[T], ids: dict[T, int]) -> np.ndarray:
    return np.array([ids.setdefault(name, len(ids)) for name in names], dtype=np.int64)


def _check_labels(record: HOIRecord) -> None:
    check_corners(record.boxes)
    classes = record.classes[record.subjects]
    if len(rows := np.flatnonzero(classes != record.vocabulary.person)):
        label = record.vocabulary.objects[classes[rows[0]]]
        raise HOIError(
            f"the subject of interaction {rows[0]} is labelled {label!r}. Whoever acts must be "
            "labelled 'person'"
        )
