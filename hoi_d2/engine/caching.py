"""Computing the outputs of a model's frozen stages once, before training."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import batched

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import nn
from tqdm import tqdm

from hoi_d2.data.cache import TensorCache, library_versions
from hoi_d2.data.loading import Loader
from hoi_d2.data.mapper import HOIMapper, Sample, photo_key, read_listed_photo
from hoi_d2.distributed import local_place
from hoi_d2.errors import HOIError
from hoi_d2.files import cache_dir, file_digest
from hoi_d2.modeling import HOIRCNN
from hoi_d2.progress import progress_bar
from hoi_d2.runtime.workers import default_batch_size, side_by_side, worker_count
from hoi_d2.streams import group_by

logger = logging.getLogger(__name__)

HALF_MAX = torch.finfo(torch.float16).max
Job = tuple[Sample, int, bool]
"""An entry, its short side, and whether it is mirrored."""


def fill_caches(cfg: CfgNode, model: nn.Module, loader: object) -> None:
    """Store what frozen stages give for a loader's photos. Every process must call this."""
    if not (isinstance(model, HOIRCNN) and isinstance(loader, Loader)):
        return
    mapper, photos = loader.mapper, [entry for entry in loader.entries if not entry["boxes_only"]]
    mapper.needs_image = bool(photos)
    if not (cfg.DATALOADER.CACHE_FROZEN and photos) or mapper.augmentations:
        return
    stages = [name for name in model.stages if model.has_detector or name != "box_source"]
    keys = {name: model.cache_key(name) for name in stages}
    # A backbone that must run for one stage serves the other for free.
    runs = any(model.stages[name].uses_backbone and not key for name, key in keys.items())
    settings = replace(mapper.preprocessing, short_sides=())
    mapper.caches = {
        name: TensorCache("features", key, settings, library_versions())
        for name, key in keys.items()
        if key and not (runs and model.stages[name].uses_backbone)
    }
    mapper.needs_image = len(mapper.caches) < len(stages) or (
        mapper.is_train and cfg.VIS_PERIOD > 0
    )
    if mapper.caches:
        digest = cache(file_digest)
        for entry in photos:
            entry["digest"] = digest(entry["file_name"])
        with inference_context(model):
            _fill(model, mapper, photos)
        comm.synchronize()


def _fill(model: HOIRCNN, mapper: HOIMapper, entries: Sequence[Sample]) -> None:
    def lacking(job: Job) -> list[str]:
        return [name for name, stored in mapper.caches.items() if not stored.get(photo_key(*job))]

    def load(job: Job) -> Sample:
        """A model input with the outputs that are stored already."""
        record, key = job[0]["hoi"], photo_key(*job)
        image = mapper.preprocessing(read_listed_photo(job[0]), *job[1:])
        known = {name: out for name, stored in mapper.caches.items() if (out := stored.get(key))}
        return known | {"key": key, "image": image, "width": record.width, "height": record.height}

    @torch.no_grad()
    def compute(jobs: Sequence[Job]) -> int:
        """Returns the bytes written."""
        samples, written = list(map(load, jobs)), 0
        for positions in group_by(samples, lambda sample: sample["image"].shape):
            group = [samples[position] for position in positions]
            photos = model.photos(group)
            for name, stored in mapper.caches.items():
                new = [sample for sample in group if name not in sample]
                model.run_stage(name, group, photos)
                for sample in new:
                    if "map" in (output := sample[name]):
                        output["map"] = output["map"].clamp(-HALF_MAX, HALF_MAX).half()
                    written += stored.store(sample["key"], output)
        return written

    every_job = [(entry, *variant) for entry in entries for variant in mapper.variants]
    distinct = list({photo_key(*job): job for job in every_job}.values())
    # Machines need not share a disk, so each fills its own cache.
    rank, processes = local_place()
    jobs = [job for job in distinct[rank::processes] if lacking(job)]
    if not jobs:
        return
    batches = [jobs[:1], *batched(jobs[1:], default_batch_size(model.device), strict=False)]
    with closing(side_by_side(compute, batches, worker_count(model.device))) as written:
        _check_room(len(jobs) * processes, next(written))
        hidden = not comm.is_main_process()
        for _ in progress_bar(written, "Features", len(batches), initial=1, disable=hidden):
            pass


def _check_room(images: int, bytes_each: int) -> None:
    needed = images * bytes_each
    folder = cache_dir() / "features"
    logger.info(
        "Storing frozen outputs for %d images in %s: about %s",
        images,
        folder,
        tqdm.format_sizeof(needed, "B"),
    )
    if needed > (free := shutil.disk_usage(folder).free):
        raise HOIError(
            f"The feature cache needs about {needed / 1e9:.1f} GB, and {folder} has "
            f"{free / 1e9:.1f} GB free. Point HOI_D2_CACHE to a larger disk, or set "
            "DATALOADER.CACHE_FROZEN False."
        )
