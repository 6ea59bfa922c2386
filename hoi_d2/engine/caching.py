"""Mappers for a model, with the outputs of its frozen stages stored beforehand."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import closing
from functools import cache

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from tqdm import tqdm

from hoi_d2.data.cache import FrozenCache
from hoi_d2.data.mapper import HOIMapper, Sample, photo_key, read_listed_photo
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.errors import HOIError
from hoi_d2.files import cache_dir, file_digest
from hoi_d2.modeling import HOIRCNN
from hoi_d2.runtime.versions import library_versions
from hoi_d2.runtime.workers import default_batch_size, side_by_side, worker_count
from hoi_d2.streams import batched, group_by

logger = logging.getLogger(__name__)

Job = tuple[Sample, int, bool]  # an entry, its short side, and whether it is mirrored


def build_mapper(
    cfg: CfgNode, model: HOIRCNN, entries: Sequence[Sample], *, training: bool, store: bool
) -> HOIMapper:
    """With `store`, first fill the caches for `entries`. Every process must call this together."""
    if training and cfg.INPUT.RANDOM_FLIP not in ("horizontal", "none"):
        raise HOIError('INPUT.RANDOM_FLIP must be "horizontal" or "none".')
    flips = (False, True) if training and cfg.INPUT.RANDOM_FLIP == "horizontal" else (False,)
    preprocessing = Preprocessing.from_config(cfg, training)
    mapper = HOIMapper(preprocessing, flips, given_boxes=not model.has_detector)
    photos = [entry for entry in entries if not entry.get("boxes_only")]
    if not (store and photos):
        return mapper

    stages = [name for name in model.stages if model.has_detector or name != "box_source"]
    settings = preprocessing.long_side, preprocessing.input_format
    identities = {name: model.stages[name].identity(model.backbone) for name in stages}
    # A backbone that must run for one stage serves the other for free.
    runs = any(model.stages[name].uses_backbone and not key for name, key in identities.items())
    mapper.caches = {
        name: FrozenCache(cache_dir() / "features", f"{key} {settings} {library_versions()}")
        for name, key in identities.items()
        if key and not (runs and model.stages[name].uses_backbone)
    }
    mapper.needs_image = len(mapper.caches) < len(stages)
    if mapper.caches:
        digest = cache(file_digest)
        for entry in photos:
            entry["digest"] = digest(entry["file_name"])
        with inference_context(model):
            _fill(model, mapper, photos)
        comm.synchronize()
    return mapper


def _fill(model: HOIRCNN, mapper: HOIMapper, entries: Sequence[Sample]) -> None:
    def lacking(job: Job) -> list[str]:
        return [name for name, stored in mapper.caches.items() if photo_key(*job) not in stored]

    @torch.no_grad()
    def compute(jobs: Sequence[Job]) -> int:
        """Returns the bytes written."""
        images = [mapper.preprocessing(read_listed_photo(job[0]), *job[1:]) for job in jobs]
        written = 0
        for group in group_by(images, lambda image: image.shape):
            photos = model.photos([{"image": images[position]} for position in group])
            for name in {name for position in group for name in lacking(jobs[position])}:
                for position, output in zip(group, model.stages[name](photos), strict=True):
                    written += mapper.caches[name].store(photo_key(*jobs[position]), output)
        return written

    every_job = [(entry, *variant) for entry in entries for variant in mapper.variants]
    distinct = list({photo_key(*job): job for job in every_job}.values())
    # Machines need not share a disk, so each fills its own cache.
    processes = comm.get_local_size()
    jobs = [job for job in distinct[comm.get_local_rank() :: processes] if lacking(job)]
    if not jobs:
        return
    batches = [jobs[:1], *batched(jobs[1:], default_batch_size(model.device))]
    with closing(side_by_side(compute, batches, worker_count(model.device))) as written:
        _check_room(len(jobs) * processes, next(written))
        hidden = None if comm.is_main_process() else True
        for _ in tqdm(written, "Features", len(batches), initial=1, disable=hidden):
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
