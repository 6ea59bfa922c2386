"""Finding a public data set in the folder layouts that its usual downloads leave behind."""

import os
from itertools import product
from pathlib import Path

from hoi_d2.errors import HOIError

_HICO_FOLDERS = (
    "hico_20160224_det",
    "hicodet",
    "hicodet/hico_20160224_det",
    "hico_det",
    "hico",
    "Dataset/hico_det",
)
_VCOCO_FOLDERS = ("v-coco", "vcoco", "Dataset/verbcoco")


def datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()


def find_hico(split: str) -> Path:
    """The annotation file for "train" or "test"."""
    ppdm = "trainval" if split == "train" else split
    names = (f"instances_{split}2015.json", "anno_bbox.mat", f"annotations/{ppdm}_hico.json")
    return _find(f"HICO-DET {split}", _HICO_FOLDERS, names)


def find_vcoco(split: str) -> Path:
    """The annotation file for a split. Only the official one, tried first, gives role AP."""
    names = (
        f"data/vcoco/vcoco_{split}.json",
        f"v_coco/data/vcoco/vcoco_{split}.json",
        f"instances_vcoco_{split}.json",
        f"annotations/{split}_vcoco.json",
    )
    return _find(f"V-COCO {split}", _VCOCO_FOLDERS, names)


def _find(title: str, folders: tuple[str, ...], names: tuple[str, ...]) -> Path:
    root = datasets_root()
    for name, folder, ending in product(names, folders, ("", ".gz")):
        if (path := root / folder / (name + ending)).is_file():
            return path
    raise HOIError(
        f"The {title} annotations were not found. Looked for {' or '.join(names)} in the folders "
        f"{', '.join(folders)} of {root.absolute()}. Set DETECTRON2_DATASETS to the folder that "
        "holds the data sets; datasets/README.md says where to get them."
    )


def hico_photos(split: str) -> Path:
    """The photo folder of "train" or "test"."""
    return _photo_folder(_HICO_FOLDERS, (f"images/{split}2015", "images"))


def vcoco_photos(split: str) -> Path:
    """The photo folder of a split, which lies wholly in one part of COCO 2014."""
    part = "val2014" if split == "test" else "train2014"
    names = (f"images/{part}", f"mscoco2014/{part}", f"coco/images/{part}", part, "images")
    return _photo_folder((*_VCOCO_FOLDERS, "coco"), names)


def _photo_folder(folders: tuple[str, ...], names: tuple[str, ...]) -> Path:
    """The first folder that exists. It is no error if none does: some models need only boxes."""
    paths = [datasets_root() / folder / name for name, folder in product(names, folders)]
    return next(filter(Path.is_dir, paths), paths[0])
