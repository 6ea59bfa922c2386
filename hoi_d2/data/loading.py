"""Loaders whose batches depend only on the seed and the iteration, so that resuming is exact."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, count, islice
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, DatasetMapper, get_detection_dataset_dicts
from detectron2.data.samplers import InferenceSampler, RepeatFactorTrainingSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from hoi_d2.data.catalog import dataset_dicts, get_annotations
from hoi_d2.data.mapper import HOIMapper, Sample
from hoi_d2.data.simulate import DetectorSimulator
from hoi_d2.data.translate import equivalent_actions
from hoi_d2.errors import HOIError

logger = logging.getLogger(__name__)

Key = tuple[int, tuple[int, int] | None]
"""An entry's index, and the seed for its augmentation."""


def load_entries(cfg: CfgNode, name: str, mapper: HOIMapper | DatasetMapper) -> list[Sample]:
    """A data set's dicts, checked and prepared for `mapper`."""
    if not isinstance(mapper, HOIMapper):
        return _detection_entries(name, mapper.is_train)
    annotations, boxes_only = get_annotations(name), name in cfg.DATASETS.BOXES_ONLY
    if boxes_only:
        sized = [entry for entry in dataset_dicts(annotations, None) if "width" in entry]
        if unsized := len(annotations.records) - len(sized):
            logger.warning("%s: %d images have no stated size and are left out", name, unsized)
        entries = [entry for entry in sized if len(entry["hoi"]) or not mapper.is_train]
    else:
        entries = DatasetCatalog.get(name)
        if missing := [e["file_name"] for e in entries if not Path(e["file_name"]).is_file()]:
            raise HOIError(
                f"{len(missing)} of the {len(entries)} photos of {name} are missing, such as "
                f"{missing[0]}. Check the folder of photos."
            )
    if not entries:
        raise HOIError(f"The data set {name} has no usable image in {annotations.source}.")

    has_place = equivalent_actions(annotations.vocabulary, mapper.vocabulary).any(axis=1)
    if mapper.is_train and not has_place.any():
        raise HOIError(f"The data set {name} has none of the model's verbs.")
    if mapper.is_train and not has_place.all():
        verbs = ", ".join(
            str(annotations.vocabulary.actions[i]) for i in np.flatnonzero(~has_place)
        )
        logger.warning("%s: the model's vocabulary has no place for %s", name, verbs)
    entries = list(map(mapper.prepare, entries))
    simulate = boxes_only and mapper.is_train and DetectorSimulator([e["hoi"] for e in entries])
    return [entry | {"boxes_only": boxes_only, "simulate": simulate} for entry in entries]


def _detection_entries(name: str, is_train: bool) -> list[Sample]:
    """The dicts of any Detectron2 data set, such as COCO, for a plain detector."""
    if name not in DatasetCatalog:
        raise HOIError(f"No data set is named {name!r}. Register it in DatasetCatalog.")
    try:
        return get_detection_dataset_dicts(name, filter_empty=is_train)
    except FileNotFoundError as error:
        raise HOIError(
            f"The data set {name} needs {error.filename}. Set DETECTRON2_DATASETS to the folder "
            "that holds the data sets; datasets/README.md says where to get them."
        ) from error


class _Mapped(Dataset):
    def __init__(self, entries: Sequence[Sample], mapper: Callable[[Sample], Sample]) -> None:
        self.entries, self.mapper = entries, mapper

    def __getitem__(self, key: Key) -> Sample | HOIError:
        index, seed = key
        if seed:
            np.random.seed(seed)
        try:
            return self.mapper(self.entries[index])
        except HOIError as error:
            return error  # Raised in a worker, the message would be buried in a traceback.


class Loader:
    """This process's share of one pass through the entries, in batches."""

    def __init__(
        self, cfg: CfgNode, entries: Sequence[Sample], mapper: HOIMapper, batch_size: int
    ) -> None:
        self.entries, self.mapper, self.batch_size = entries, mapper, batch_size
        self.num_workers, self.on_cpu = cfg.DATALOADER.NUM_WORKERS, cfg.MODEL.DEVICE == "cpu"

    def keys(self) -> Iterable[Key]:
        return ((index, None) for index in InferenceSampler(len(self.entries)))

    def __len__(self) -> int:
        return -(-len(InferenceSampler(len(self.entries))) // self.batch_size)

    def __iter__(self) -> Iterator[list[Sample]]:
        # On a CPU, workers would only copy cached features around, on the cores that train.
        is_cached = self.on_cpu and not getattr(self.mapper, "needs_image", True)
        for batch in DataLoader(
            _Mapped(self.entries, self.mapper),
            batch_sampler=batched(self.keys(), self.batch_size, strict=False),  # type: ignore[arg-type]
            collate_fn=list,
            num_workers=0 if is_cached else self.num_workers,
            pin_memory=not self.on_cpu,
            generator=torch.Generator(),  # Otherwise the loader would draw from the model's.
        ):
            if error := next((sample for sample in batch if isinstance(sample, HOIError)), None):
                raise error
            yield batch


class TrainingLoader(Loader):
    """
    An endless stream over `DATASETS.TRAIN`, mixed by `DATASETS.TRAIN_REPEATS`.

    Attributes:
        seed, start: set them before iterating, to continue a run at the iteration `start`.
    """

    def __init__(self, cfg: CfgNode, mapper: HOIMapper) -> None:
        names = cfg.DATASETS.TRAIN
        repeats = cfg.DATASETS.TRAIN_REPEATS or [1] * len(names)
        if len(repeats) != len(names) or min(repeats) <= 0:
            raise HOIError("DATASETS.TRAIN_REPEATS needs a positive number for each data set.")
        batch_size, uneven = divmod(cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size())
        if uneven or batch_size < 1:
            raise HOIError("SOLVER.IMS_PER_BATCH must be a multiple of the number of processes.")
        self.datasets = [load_entries(cfg, name, mapper) for name in names]
        super().__init__(cfg, [e for entries in self.datasets for e in entries], mapper, batch_size)
        self.repeats = np.repeat(repeats, [len(entries) for entries in self.datasets])
        self.seed, self.start = max(cfg.SEED, 0), 0

    def keys(self) -> Iterable[Key]:
        sampler = RepeatFactorTrainingSampler(torch.tensor(self.repeats).float(), seed=self.seed)
        seeds = ((self.seed, n % 2**32) for n in count(comm.get_rank(), comm.get_world_size()))
        return islice(zip(sampler, seeds, strict=False), self.start * self.batch_size, None)
