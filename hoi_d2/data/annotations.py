"""The ground truth of one split, whatever file it came from."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hoi_d2.data.builtin import (
    COCO_PHOTO,
    HICO_PHOTO,
    hico_empty_test_photos,
    hico_invisible_objects,
    hico_rare,
    hico_unseen,
    hico_vocabulary,
    hoia_vocabulary,
)
from hoi_d2.data.partial import Labelled
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.structures import HOIRecord, Vocabulary, pairwise_iou

PROTOCOLS = ("hico", "vcoco", "pairs", "hoia")
SAME_PAIR_OVERLAP = 0.5
_HICO_TEST_PHOTOS_WITH_PAIRS = 9546


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """
    Attributes:
        records: one for each photo, all in `vocabulary`.
        protocol: how predictions are scored: "hico", "vcoco" (the official protocol), "hoia", or
            "pairs" (pair mAP, for V-COCO pair files and users' data).
        source: the file, for messages.
        lists_classes: whether the format states its classes. If not, `vocabulary` holds only
            those that occur, and a model may well know more.
        coco_ids: by file name, where the format has them.
        rare, unseen: positions in `vocabulary.combinations` of HICO-DET's rare classes, and of
            those that a zero-shot split keeps out of training.
        invisible_objects: by file name, object classes that a photo is labelled with, though
            it may have no box of them. HICO-DET's Known-Object setting counts them.
        photos: the folder of the photos, if the format says where that is.
        has_boxes: False for sorted folders, where a whole photo stands in for a person's box.
        labelled: which names were labelled wherever they occur.
    """

    records: list[HOIRecord]
    vocabulary: Vocabulary
    protocol: str = "pairs"
    source: str = "the annotations"
    lists_classes: bool = True
    coco_ids: Mapping[str, int] = field(default_factory=dict)
    rare: Sequence[int] = ()
    unseen: Sequence[int] = ()
    invisible_objects: Mapping[str, Sequence[int]] = field(default_factory=dict)
    photos: Path | None = None
    has_boxes: bool = True
    labelled: Labelled = field(default_factory=Labelled)

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise HOIError(f"The protocol {self.protocol!r} is not one of {PROTOCOLS}.")

    def __repr__(self) -> str:
        return f"Annotations({len(self.records)} photos, {self.vocabulary}, {self.protocol!r})"

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def has_scores(self) -> bool:
        """Whether these are a model's predictions."""
        return any(r.scores is not None or r.box_scores is not None for r in self.records)

    @cached_property
    def exif(self) -> bool:
        """Whether to apply EXIF orientation. HICO-DET and COCO were labelled without it."""
        names = (record.file_name for record in self.records)
        public = all(COCO_PHOTO.search(name) or HICO_PHOTO.search(name) for name in names)
        return self.protocol not in ("hico", "vcoco") and not public

    @cached_property
    def image_ids(self) -> list[int]:
        """The COCO id of each record. Positions are used unless every photo has its own id."""
        ids = []
        for record in self.records:
            if record.file_name in self.coco_ids:
                ids.append(self.coco_ids[record.file_name])
            elif found := COCO_PHOTO.search(record.file_name):
                ids.append(int(found[2]))
        return ids if len(set(ids)) == len(self.records) else list(range(len(self.records)))

    def find_photos(self) -> Path:
        """The folder of the photos, where the format says, or else in one of the usual places."""
        source = Path(self.source)
        here = source if source.is_dir() else source.parent
        usual = [place / name for place in (here, here / "..") for name in ("images", "JPEGImages")]
        for folder in [self.photos] if self.photos else [here, *usual]:
            if any(photo_path(folder, record.file_name).exists() for record in self.records[:20]):
                return Path(os.path.normpath(folder))
        raise HOIError(
            f"The photos of {source} are not beside it. Give their folder with --images."
        )

    def scored_by(self, protocol: str) -> Self:
        """The same annotations under other rules."""
        if protocol == "hico":
            for record in self.records:
                if not self.vocabulary.valid[record.actions, record.object_classes].all():
                    raise HOIError(
                        f"{self.source}: {record.file_name}: HICO-DET's rules need a class for "
                        "each pairing of verb and object. Convert the file to JSON Lines first."
                    )
        if protocol == "hoia" and (hoia := renumbered(self.records, hoia_vocabulary())):
            return replace(self, protocol=protocol, records=hoia, vocabulary=hoia_vocabulary())
        return replace(self, protocol=protocol)

    def zero_shot(self, split: str) -> Self:
        """The same HICO-DET annotations, with the unseen classes of a zero-shot split marked."""
        if self.vocabulary != hico_vocabulary():
            raise HOIError(f"Zero-shot splits are HICO-DET's, and {self.source} is not HICO-DET.")
        return replace(self, unseen=hico_unseen(split))

    def without_unseen(self) -> Self:
        """
        The training set of a zero-shot split. A pair with an unseen label loses all its labels,
        or it would teach the unseen class as a negative. Photos left without a pair are dropped.
        """
        is_unseen = np.zeros(len(self.vocabulary.combinations), dtype=bool)
        is_unseen[list(self.unseen)] = True
        records = []
        for record in self.records:
            classes = record.object_classes
            unseen = is_unseen[self.vocabulary.combination_ids[record.actions, classes]]
            if not unseen.any():
                records.append(record)
                continue
            # Each class was drawn separately, so the labels of one pair have different boxes.
            people, things = record.boxes[record.subjects], record.boxes[record.objects]
            overlap = np.minimum(
                pairwise_iou(people, people[unseen]), pairwise_iou(things, things[unseen])
            )
            same_pair = (overlap >= SAME_PAIR_OVERLAP) & (classes[:, None] == classes[unseen])
            kept = record.select_interactions(~(unseen | same_pair.any(axis=1)))
            if len(kept):
                records.append(kept.select_boxes(np.union1d(kept.subjects, kept.objects)))
        return replace(self, records=records)


def hico_annotations(records: list[HOIRecord]) -> Annotations:
    """
    Add to records in `hico_vocabulary()` what most formats lack: the rare classes, the invisible
    objects and, for a test set that lists only the photos with pairs, the other photos.
    """
    vocabulary = hico_vocabulary()
    names = {record.file_name for record in records}
    empty = hico_empty_test_photos()
    is_test = all(name.startswith("HICO_test2015_") for name in names)
    if is_test and len(names) == _HICO_TEST_PHOTOS_WITH_PAIRS and names.isdisjoint(empty):
        restored = [HOIRecord(vocabulary=vocabulary, file_name=name) for name in empty]
        records = sorted(records + restored, key=lambda record: record.file_name)
    return Annotations(
        records, vocabulary, "hico", rare=hico_rare(), invisible_objects=hico_invisible_objects()
    )


def renumbered(records: list[HOIRecord], new: Vocabulary) -> list[HOIRecord]:
    """The records with the class ids of `new`, or an empty list if it lacks one of their names."""
    if not records:
        return []
    classes, actions = records[0].vocabulary.ids_in(new)
    if (classes < 0).any() or (actions < 0).any():
        return []
    return [
        r.replace(vocabulary=new, classes=classes[r.classes], actions=actions[r.actions])
        for r in records
    ]


def photo_path(folder: PathLike, file_name: str) -> Path:
    r"""Where a record's photo is. Its name has escapes such as `\xe9` for bytes outside UTF-8."""
    path = Path(folder, file_name)
    if "\\x" not in file_name or os.path.lexists(path):
        return path
    name = re.sub(rb"\\x([89a-f][0-9a-f])", lambda x: bytes([int(x[1], 16)]), file_name.encode())
    return Path(folder, os.fsdecode(name))
