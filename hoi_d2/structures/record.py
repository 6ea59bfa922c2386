"""One photo's annotations or predictions: a table of boxes, and a table of interactions over it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hoi_d2.errors import HOIError
from hoi_d2.structures.vocabulary import NO_OBJECT, Vocabulary

if TYPE_CHECKING:
    from detectron2.structures import Instances
    from pandas import DataFrame
    from supervision import Detections

_BOX_COLUMNS = {
    "classes": np.int64,
    "box_scores": np.float64,
    "tracks": np.int64,
    "unlabelled": np.bool_,
}
_INTERACTION_COLUMNS = {
    "subjects": np.int64,
    "objects": np.int64,
    "actions": np.int64,
    "scores": np.float64,
}


def _no_rows() -> np.ndarray:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Attention:
    """
    Where a model looked, by the box rows of its record.

    Attributes:
        graph: (N, N) last-layer attention that the row's person pays to the column's box.
        maps: (N, h, w) each person's attention over the whole photo, and zeros for other boxes.
            None when the model has no such encoder.
    """

    graph: np.ndarray
    maps: np.ndarray | None = None

    def select(self, rows: np.ndarray) -> "Attention":
        return Attention(self.graph[rows][:, rows], None if self.maps is None else self.maps[rows])


@dataclass(frozen=True, eq=False, kw_only=True)
class HOIRecord:
    """
    N boxes and T interactions. Annotations are records without scores.

    Attributes:
        width, height: of the photo, or None where an annotation format does not say.
        boxes: (N, 4) continuous x1, y1, x2, y2 in pixels of the photo as a viewer shows it.
        classes: (N,) indices of `vocabulary.objects`.
        box_scores: (N,) detection scores.
        tracks: (N,) identities across the frames of a video.
        unlabelled: (N,) people whose actions, and objects whose uses, nobody annotated. Their
            pairs are not negatives.
        subjects, objects: (T,) box rows. An object may be `NO_OBJECT`.
        actions: (T,) indices of `vocabulary.actions`.
        scores: (T,) interaction scores.
        frame, time: position in a video; seconds for `time`.
        photo: what a notebook draws the record on: the photo's path, or a small JPEG of it.
    """

    vocabulary: Vocabulary
    file_name: str = ""
    width: int | None = None
    height: int | None = None
    boxes: np.ndarray = field(default_factory=_no_rows)
    classes: np.ndarray = field(default_factory=_no_rows)
    box_scores: np.ndarray | None = None
    tracks: np.ndarray | None = None
    unlabelled: np.ndarray | None = None
    subjects: np.ndarray = field(default_factory=_no_rows)
    objects: np.ndarray = field(default_factory=_no_rows)
    actions: np.ndarray = field(default_factory=_no_rows)
    scores: np.ndarray | None = None
    frame: int | None = None
    time: float | None = None
    attention: Attention | None = None
    photo: str | bytes | None = None

    def __post_init__(self) -> None:
        boxes = np.asarray(self.boxes, dtype=np.float64)
        if boxes.size and boxes.shape[1:] != (4,):
            raise self._error(f"boxes must have the shape (N, 4), not {boxes.shape}")
        object.__setattr__(self, "boxes", boxes.reshape(-1, 4))
        self._cast(_BOX_COLUMNS, len(self.boxes))
        self._cast(_INTERACTION_COLUMNS, len(self.actions))
        for name in ("boxes", "box_scores", "scores"):
            values = getattr(self, name)
            if values is not None and not np.isfinite(values).all():
                row = np.argwhere(~np.isfinite(values))[0, 0]
                raise self._error(f"{name}[{row}] is {values[row]}, which is not finite")
        self._check_range("classes", 0, len(self.vocabulary.objects))
        self._check_range("actions", 0, len(self.vocabulary.actions))
        self._check_range("subjects", 0, len(self.boxes))
        self._check_range("objects", NO_OBJECT, len(self.boxes))

    def _error(self, problem: str) -> HOIError:
        return HOIError(f"{self.file_name or 'Record'}: {problem}.")

    def _cast(self, columns: dict[str, Any], length: int) -> None:
        for name, dtype in columns.items():
            if (values := getattr(self, name)) is not None:
                values = np.asarray(values, dtype=dtype)
                if values.shape != (length,):
                    raise self._error(f"{name} must have {length} entries, not {values.shape}")
                object.__setattr__(self, name, values)

    def _check_range(self, name: str, low: int, end: int) -> None:
        values = getattr(self, name)
        if len(values) and (values.min() < low or values.max() >= end):
            row = np.flatnonzero((values < low) | (values >= end))[0]
            raise self._error(f"{name}[{row}] is {values[row]}, outside {low}..{end - 1}")

    def _rows(self, columns: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
        return {
            name: values[rows] for name in columns if (values := getattr(self, name)) is not None
        }

    def __len__(self) -> int:
        """The number of interactions."""
        return len(self.actions)

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def object_classes(self) -> np.ndarray:
        """(T,) the class of each interaction's object, or `NO_OBJECT`."""
        return np.append(self.classes, NO_OBJECT)[self.objects]

    def select_interactions(self, rows: np.ndarray) -> Self:
        """Keep the interactions that a mask or an index array names. Boxes stay."""
        return replace(self, **self._rows(_INTERACTION_COLUMNS, rows))

    def select_boxes(self, rows: np.ndarray) -> Self:
        """Keep the boxes that a mask or an index array names, and the interactions among them."""
        rows = np.arange(len(self.boxes))[rows]
        gone = -2
        new_row = np.append(np.full(len(self.boxes), gone), NO_OBJECT)
        new_row[rows] = np.arange(len(rows))
        subjects, objects = new_row[self.subjects], new_row[self.objects]
        intact = (subjects != gone) & (objects != gone)
        changes = self._rows(_BOX_COLUMNS, rows) | self._rows(_INTERACTION_COLUMNS, intact)
        changes |= {"subjects": subjects[intact], "objects": objects[intact]}
        attention = self.attention and self.attention.select(rows)
        return replace(self, boxes=self.boxes[rows], attention=attention, **changes)

    def above(self, threshold: float) -> Self:
        """
        Keep the interactions that score at least `threshold`, their boxes, and other boxes whose
        own score reaches it.
        """
        kept = self if self.scores is None else self.select_interactions(self.scores >= threshold)
        if self.box_scores is None:
            return kept
        wanted = np.append(self.box_scores >= threshold, False)
        wanted[kept.subjects] = wanted[kept.objects] = True
        return kept.select_boxes(wanted[:-1])

    def resized(self, width: int, height: int) -> Self:
        """The same record for the photo stretched to another size."""
        if self.width is None or self.height is None:
            raise self._error("the photo's size is not known")
        if (width, height) == (self.width, self.height):
            return self
        scale = np.array([width / self.width, height / self.height] * 2)
        return replace(self, boxes=self.boxes * scale, width=width, height=height)

    def flipped(self) -> Self:
        """The same record for the photo mirrored left to right."""
        if self.width is None:
            raise self._error("the photo's size is not known")
        x1, y1, x2, y2 = self.boxes.T
        return replace(self, boxes=np.stack([self.width - x2, y1, self.width - x1, y2], axis=1))

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: one line of `predictions.jsonl`, or of an annotation file."""
        instances: list[dict[str, Any]] = [
            {"box": box, "label": self.vocabulary.objects[index]}
            for box, index in zip(self.boxes.tolist(), self.classes.tolist(), strict=True)
        ]
        interactions: list[dict[str, Any]] = []
        phrases = self.vocabulary.phrases
        columns = self.subjects.tolist(), self.objects.tolist(), self.actions.tolist()
        for subject, row, action in zip(*columns, strict=True):
            verb, role = self.vocabulary.actions[action]
            item = {"subject": subject, "object": None if row == NO_OBJECT else row, "verb": verb}
            item |= {"role": role} if role else {}
            interactions.append(item | {"phrase": phrases[action]} if phrases else item)
        for items, key, values in (
            (instances, "score", self.box_scores),
            (instances, "track", self.tracks),
            (instances, "unlabelled", self.unlabelled),
            (interactions, "score", self.scores),
        ):
            if values is not None:
                for item, value in zip(items, values.tolist(), strict=True):
                    item[key] = value
        header = {
            key: value
            for key in ("file_name", "width", "height", "frame", "time")
            if (value := getattr(self, key)) is not None
        }
        return header | {"instances": instances, "interactions": interactions}

    def to_instances(self) -> "Instances":
        """The boxes for Detectron2, with the interactions as one more field."""
        from hoi_d2.structures.interactions import predicted_instances, target_instances

        return (target_instances if self.box_scores is None else predicted_instances)(self)

    def to_supervision(self) -> "Detections":
        """The boxes for supervision. `data` has each one's "class_name" and "actions"."""
        from hoi_d2.vis.interop import to_supervision

        return to_supervision(self)

    def to_pandas(self) -> "DataFrame":
        """A row for each interaction, with the columns of `interactions.csv`."""
        from hoi_d2.vis.interop import to_pandas

        return to_pandas(self)

    def _repr_jpeg_(self) -> bytes | None:
        from hoi_d2.vis.interop import notebook_picture

        return notebook_picture(self)

    def __repr__(self) -> str:
        return f"HOIRecord({self.file_name!r}, {len(self.boxes)} boxes, {len(self)} interactions)"
