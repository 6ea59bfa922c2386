"""From a data set's dicts to the model's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T

from hoi_d2.data.cache import TensorCache
from hoi_d2.data.images import photo_size, read_photo
from hoi_d2.data.merge import merge_repeated_boxes
from hoi_d2.data.partial import Labelled
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.data.translate import equivalent_actions, translate
from hoi_d2.data.vocabularies import configured_vocabulary
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord, Vocabulary
from hoi_d2.structures.interactions import target_instances

Sample = dict[str, Any]


class HOIMapper:
    """
    Takes the place of Detectron2's `DatasetMapper`: `HOIMapper(cfg, is_train)`. In training,
    "instances" has `gt_interactions`. Random choices come from numpy's global generator.

    Args:
        vocabulary: the model's. Annotations in another one are translated.
        flip: mirror half of the photos.
        given_boxes: hand the annotated boxes to the model, in place of a detector's.
        augmentations: Detectron2's, applied before resizing. Their results cannot be cached.

    Attributes:
        caches: by stage name, where its outputs are stored.
        needs_image: False if the caches cover every stage.
    """

    @configurable
    def __init__(
        self,
        *,
        is_train: bool,
        vocabulary: Vocabulary,
        preprocessing: Preprocessing,
        flip: bool = False,
        given_boxes: bool = False,
        augmentations: Sequence[T.Augmentation] = (),
    ) -> None:
        self.is_train, self.vocabulary, self.preprocessing = is_train, vocabulary, preprocessing
        self.given_boxes, self.augmentations = given_boxes, list(augmentations)
        flips = (False, True) if flip else (False,)
        self.variants = [(side, mirror) for side in preprocessing.short_sides for mirror in flips]
        self.caches: dict[str, TensorCache] = {}
        self.needs_image = True

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        if cfg.INPUT.RANDOM_FLIP not in ("horizontal", "none"):
            raise HOIError('INPUT.RANDOM_FLIP must be "horizontal" or "none".')
        crop = cfg.INPUT.CROP
        return {
            "is_train": is_train,
            "vocabulary": configured_vocabulary(cfg),
            "preprocessing": Preprocessing.from_config(cfg, is_train),
            "flip": is_train and cfg.INPUT.RANDOM_FLIP == "horizontal",
            "given_boxes": cfg.MODEL.HOI.BOXES.NAME == "GivenBoxes",
            "augmentations": [T.RandomCrop(crop.TYPE, crop.SIZE)] * (is_train and crop.ENABLED),
        }

    def prepare(self, entry: Sample) -> Sample:
        """The part that is the same in every epoch: size, merged boxes and the model's classes."""
        if "hoi" not in entry:
            raise HOIError("HOIMapper needs a data set that register_hoi_dataset has registered.")
        record = entry["hoi"]
        if not (record.width and record.height):
            width, height = photo_size(entry["file_name"], exif=entry.get("exif", True))
            record = record.replace(width=width, height=height)
        if entry.get("repeats_boxes"):
            record = merge_repeated_boxes(record)
        known_actions = equivalent_actions(record.vocabulary, self.vocabulary).any(axis=0)
        if (labelled := entry.get("labelled", Labelled())) != Labelled():
            actions, classes = labelled.known(record, self.vocabulary)
            known_actions = np.outer(known_actions & actions, classes)
        prepared = {"hoi": translate(record, self.vocabulary), "known_actions": known_actions}
        return {key: value for key, value in entry.items() if key != "annotations"} | prepared

    def __call__(self, entry: Sample) -> Sample:
        entry = entry if "known_actions" in entry else self.prepare(entry)
        short_side, flip = self.variants[np.random.randint(len(self.variants))]
        record: HOIRecord = entry["hoi"]
        sample: Sample = {key: entry[key] for key in ("file_name", "image_id") if key in entry}
        simulate = entry.get("simulate")
        if simulate:
            flip = bool(np.random.randint(2))
        elif not entry.get("boxes_only"):
            for name, cache in self.caches.items():
                sample[name] = cache.get(photo_key(entry, short_side, flip))
                if sample[name] is None:
                    raise HOIError(
                        f"Files have gone from {cache.folder}. Resume to make them again."
                    )
            if self.needs_image:
                rgb, record = self._augmented(read_listed_photo(entry), record)
                sample["image"] = self.preprocessing(rgb, short_side, flip)

        record = record.flipped() if flip else record
        sample |= {"width": record.width, "height": record.height}
        if simulate:
            sample["boxes"] = simulate(record, np.random.default_rng(np.random.randint(2**31)))
        elif self.given_boxes or entry.get("boxes_only"):
            sample["boxes"] = record
        if self.is_train:
            record = record.resized(*sample["image"].shape[:0:-1]) if "image" in sample else record
            sample["instances"] = target_instances(record, entry["known_actions"])
        return sample

    def _augmented(self, rgb: np.ndarray, record: HOIRecord) -> tuple[np.ndarray, HOIRecord]:
        if not self.augmentations:
            return rgb, record
        T.AugmentationList(self.augmentations)(changed := T.AugInput(rgb, boxes=record.boxes))
        height, width = changed.image.shape[:2]
        boxes = changed.boxes.clip(0, [width, height] * 2)
        record = record.replace(width=width, height=height, boxes=boxes)
        return changed.image.copy(), record.select_boxes((boxes[:, 2:] > boxes[:, :2]).all(axis=1))


def read_listed_photo(entry: Sample) -> np.ndarray:
    """The photo of a data set's dict, which must have the size that its annotations state."""
    rgb = read_photo(entry["file_name"], exif=entry.get("exif", True))
    height, width = rgb.shape[:2]
    record = entry["hoi"]
    if (record.width, record.height) != (width, height):
        raise HOIError(
            f"{entry['file_name']} is {width}x{height}, but its annotations are for "
            f"{record.width}x{record.height}. Run `hoi-d2 data check` to find all such photos."
        )
    return rgb


def photo_key(entry: Sample, short_side: int, flip: bool) -> str:
    """The cache key of the exact image that the stages see."""
    size = entry["hoi"].width, entry["hoi"].height
    return f"{entry['digest']} {size} {short_side} {flip} {entry.get('exif', True)}"
