"""The lists of dicts that training and evaluation go through, and the order in which they do."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog, get_detection_dataset_dicts
from torch.utils.data import Dataset

from hoi_d2.data.catalog import get_annotations
from hoi_d2.data.images import photo_size
from hoi_d2.data.mapper import Sample
from hoi_d2.data.merge import merge_repeated_boxes
from hoi_d2.data.simulate import DetectorSimulator
from hoi_d2.data.translate import equivalent_actions, translate
from hoi_d2.errors import HOIError
from hoi_d2.structures import Vocabulary

logger = logging.getLogger(__name__)


def load_entries(
    name: str, vocabulary: Vocabulary, *, training: bool, boxes_only: bool = False
) -> list[Sample]:
    """
    A data set's dicts, with "hoi" in the model's `vocabulary`, its repeated boxes merged and its
    photo's size filled in. Evaluators read the untouched annotations themselves.

    Args:
        boxes_only: use no photos. Training then simulates a detector.
    """
    annotations = get_annotations(name)
    entries: list[Sample]
    if boxes_only:
        listed = zip(annotations.image_ids, annotations.records, strict=True)
        entries = [
            {"file_name": record.file_name, "image_id": image_id, "hoi": record, "boxes_only": True}
            for image_id, record in listed
            if record.width and record.height and (len(record) or not training)
        ]
        if unsized := sum(not record.width for record in annotations.records):
            logger.warning("%s: %d images have no stated size and are left out", name, unsized)
    else:
        entries = DatasetCatalog.get(name)
        if missing := [e["file_name"] for e in entries if not Path(e["file_name"]).is_file()]:
            raise HOIError(
                f"{len(missing)} of the {len(entries)} photos of {name} are missing, such as "
                f"{missing[0]}. Check the folder of photos."
            )
    if not entries:
        raise HOIError(f"The data set {name} has no usable image in {annotations.source}.")

    equivalents = equivalent_actions(annotations.vocabulary, vocabulary)
    known_actions = equivalents.any(axis=0)
    if training and not known_actions.any():
        raise HOIError(f"The data set {name} has none of the model's verbs.")
    if training and (lost := np.flatnonzero(~equivalents.any(axis=1))).size:
        verbs = ", ".join(str(annotations.vocabulary.actions[index]) for index in lost)
        logger.warning("%s: the model's vocabulary has no place for %s", name, verbs)
    for entry in entries:
        entry.pop("annotations", None)
        record = entry["hoi"]
        if not (record.width and record.height):
            width, height = photo_size(entry["file_name"], exif=entry["exif"])
            record = record.replace(width=width, height=height)
        if annotations.protocol == "hico":
            record = merge_repeated_boxes(record)
        entry |= {"hoi": translate(record, vocabulary), "known_actions": known_actions}
    if boxes_only and training:
        simulate = DetectorSimulator([entry["hoi"] for entry in entries])
        for entry in entries:
            entry["simulate"] = simulate
    return entries


def load_detection_entries(name: str, *, training: bool) -> list[Sample]:
    """The dicts of any Detectron2 data set, such as COCO, for a plain detector."""
    if name not in DatasetCatalog:
        raise HOIError(f"No data set is named {name!r}. Register it in DatasetCatalog.")
    try:
        return get_detection_dataset_dicts(name, filter_empty=training)
    except FileNotFoundError as error:
        raise HOIError(
            f"The data set {name} needs {error.filename}. Set DETECTRON2_DATASETS to the folder "
            "that holds the data sets; datasets/README.md says where to get them."
        ) from error


class TrainingStream(Dataset):
    """
    The endless run of training samples. What stands at a position depends on the seed and that
    position alone, so a resumed run, and any number of loader workers, see the same samples.

    Args:
        repeats: how often an epoch goes through each data set. A fraction draws a fresh subset.
    """

    def __init__(
        self,
        datasets: Sequence[Sequence[Sample]],
        repeats: Sequence[float],
        mapper: Callable[[Sample], Sample],
        seed: int,
    ) -> None:
        self.datasets, self.mapper, self.seed = datasets, mapper, seed
        self.counts = [max(round(len(d) * r), 1) for d, r in zip(datasets, repeats, strict=True)]
        self.epoch_length = sum(self.counts)
        self._epoch, self._order = -1, np.zeros((0, 2), dtype=int)

    def _entry(self, position: int) -> Sample:
        epoch, offset = divmod(position, self.epoch_length)
        if epoch != self._epoch:
            random = np.random.default_rng([self.seed, epoch])
            parts = [
                np.stack([np.full(count, part), np.resize(random.permutation(len(entries)), count)])
                for part, (entries, count) in enumerate(
                    zip(self.datasets, self.counts, strict=True)
                )
            ]
            self._epoch, self._order = epoch, random.permutation(np.concatenate(parts, axis=1).T)
        part, index = self._order[offset]
        return self.datasets[part][index]

    def __getitem__(self, position: int) -> Sample | HOIError:
        np.random.seed([self.seed, position % 2**32])
        return _mapped(self.mapper, self._entry(position))


class Mapped(Dataset):
    """Entries in their own order, each through `mapper`."""

    def __init__(self, entries: Sequence[Sample], mapper: Callable[[Sample], Sample]) -> None:
        self.entries, self.mapper = entries, mapper

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Sample | HOIError:
        return _mapped(self.mapper, self.entries[index])


def _mapped(mapper: Callable[[Sample], Sample], entry: Sample) -> Sample | HOIError:
    try:
        return mapper(entry)
    except HOIError as error:
        return error  # Raised in a loader's worker, the message would be buried in a traceback.


def raise_errors(batch: list[Any]) -> list[Sample]:
    """Raise, in the main process, what went wrong in mapping a batch."""
    for sample in batch:
        if isinstance(sample, HOIError):
            raise sample
    return batch


def batch_positions(
    iterations: range, batch_size: int, rank: int, world_size: int
) -> Iterator[list[int]]:
    """This process's share of each iteration's positions in the `TrainingStream`."""
    for iteration in iterations:
        yield list(range(iteration * batch_size + rank, (iteration + 1) * batch_size, world_size))
