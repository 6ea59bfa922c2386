"""From a data set's dicts to the model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hoi_d2.data.cache import FrozenCache
from hoi_d2.data.images import read_photo
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord

Sample = dict[str, Any]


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
    """Names the exact image that the stages see."""
    size = f"{entry['hoi'].width}x{entry['hoi'].height}"
    return f"{entry['digest']}-{size}-{short_side}-{int(flip)}{int(entry.get('exif', True))}"


@dataclass
class HOIMapper:
    """
    Never drops or reorders a box, so pair indices stay right. Boxes stay in the frame of the
    original photo. Random choices come from numpy's global generator, as in Detectron2.

    Attributes:
        flips: the mirrorings to choose from.
        given_boxes: hand the annotated boxes to the model, in place of a detector's.
        caches: by stage name, where its outputs are stored.
        needs_image: False if the caches cover every stage.
    """

    preprocessing: Preprocessing
    flips: Sequence[bool] = (False,)
    given_boxes: bool = False
    caches: Mapping[str, FrozenCache] = field(default_factory=dict)
    needs_image: bool = True

    @property
    def variants(self) -> list[tuple[int, bool]]:
        return [(side, flip) for side in self.preprocessing.short_sides for flip in self.flips]

    def __call__(self, entry: Sample) -> Sample:
        variants = self.variants
        short_side, flip = variants[np.random.randint(len(variants))]
        record: HOIRecord = entry["hoi"]
        sample: Sample = {
            key: entry[key] for key in ("file_name", "image_id", "known_actions") if key in entry
        }
        sample |= {"width": record.width, "height": record.height}
        if simulate := entry.get("simulate"):
            record = record.flipped() if np.random.randint(2) else record
            random = np.random.default_rng(np.random.randint(2**31))
            return sample | {"hoi": record, "boxes": simulate(record, random)}

        sample["hoi"] = record.flipped() if flip else record
        if self.given_boxes:
            sample["boxes"] = sample["hoi"]
        if entry.get("boxes_only"):
            return sample
        for name, cache in self.caches.items():
            sample[name] = cache[photo_key(entry, short_side, flip)]
        if self.needs_image:
            sample["image"] = self.preprocessing(read_listed_photo(entry), short_side, flip)
        return sample
