"""Registering data sets with Detectron2."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, Metadata, MetadataCatalog
from detectron2.structures import BoxMode

from hoi_d2.data import layouts
from hoi_d2.data.annotations import Annotations, photo_path
from hoi_d2.data.builtin import COCO_OBJECTS, ZERO_SHOT_SPLITS
from hoi_d2.data.formats import read_annotations
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike

_LOADERS: dict[str, Callable[[], Annotations]] = {}


def register_hoi_dataset(
    name: str,
    annotations: PathLike | Annotations,
    images: PathLike,
    *,
    coco_instances: PathLike | None = None,
) -> None:
    """
    Make a data set usable in `DATASETS.TRAIN` and `DATASETS.TEST`. No file is read until then.

    Args:
        annotations: a file in any supported format, or what `read_annotations` returned.
        images: the folder to which the file names in the annotations are relative.
        coco_instances: the boxes for an official V-COCO file.
    """
    if name in DatasetCatalog:
        raise HOIError(f"A data set named {name!r} is registered already. Choose another name.")

    def load() -> Annotations:
        if isinstance(annotations, Annotations):
            return annotations
        return _read(Path(annotations), Path(coco_instances) if coco_instances else None)

    register_loader(name, load, partial(Path, images))


def register_builtin_datasets() -> None:
    """Register the HICO-DET and V-COCO splits. `DETECTRON2_DATASETS` is read when one loads."""
    register = partial(register_loader, thing_classes=list(COCO_OBJECTS))
    for split in ("train", "test"):
        photos = partial(layouts.hico_photos, split)
        register(f"hico_{split}", partial(_hico, split, None), photos)
        for zero_shot in ZERO_SHOT_SPLITS:
            register(f"hico_{split}_{zero_shot}", partial(_hico, split, zero_shot), photos)
    for split in ("train", "val", "trainval", "test"):
        register(f"vcoco_{split}", partial(_vcoco, split), partial(layouts.vcoco_photos, split))


def get_annotations(name: str) -> Annotations:
    """The annotations of a registered data set. Its photos need not be there."""
    if name not in _LOADERS or name not in DatasetCatalog:
        raise HOIError(
            f"No HOI data set is named {name!r}. Register it with register_hoi_dataset, or choose "
            f"one of {', '.join(_LOADERS)}."
        )
    annotations = _LOADERS[name]()
    # Another file under the same name may have other classes, which Metadata.set would refuse.
    vars(MetadataCatalog.get(name)).update(
        thing_classes=list(annotations.vocabulary.objects), vocabulary=annotations.vocabulary
    )
    return annotations


class _LazyMetadata(Metadata):
    """Reads the annotations when their classes are first asked for."""

    def __getattr__(self, key: str) -> Any:
        if key not in ("thing_classes", "vocabulary"):
            return super().__getattr__(key)
        get_annotations(self.name)
        return vars(self)[key]


def register_loader(
    name: str, load: Callable[[], Annotations], photos: Callable[[], Path], **metadata: Any
) -> None:
    """Register a data set by functions that give its annotations and its folder of photos."""
    if name not in DatasetCatalog:
        _LOADERS[name] = load
        DatasetCatalog.register(name, lambda: dataset_dicts(get_annotations(name), photos()))
        earlier = vars(MetadataCatalog.get(name))
        MetadataCatalog[name] = _LazyMetadata(**earlier | metadata | {"evaluator_type": "hoi"})


def _hico(split: str, zero_shot: str | None) -> Annotations:
    return _read(layouts.find_hico(split), split=split, zero_shot=zero_shot)


def _vcoco(split: str) -> Annotations:
    return _read(layouts.find_vcoco(split))


def _read(
    path: Path,
    coco_instances: Path | None = None,
    split: str = "test",
    zero_shot: str | None = None,
) -> Annotations:
    status = path.stat()
    version = path.absolute(), status.st_mtime_ns, status.st_size
    return _read_version(version, path, coco_instances, split, zero_shot)


@lru_cache(maxsize=16)
def _read_version(
    version: object, path: Path, coco_instances: Path | None, split: str, zero_shot: str | None
) -> Annotations:
    annotations = read_annotations(path, coco_instances, split=split)
    if zero_shot is None:
        return annotations
    annotations = annotations.zero_shot(zero_shot)
    return annotations.without_unseen() if split == "train" else annotations


def dataset_dicts(annotations: Annotations, photos: Path | None) -> list[dict[str, Any]]:
    """
    Detectron2's standard dicts, plus the record as "hoi", whether to apply "exif", whether the
    data set "repeats_boxes" for each verb, as HICO-DET does, and which names are "labelled".
    """
    dicts = []
    for image_id, record in zip(annotations.image_ids, annotations.records, strict=True):
        entry = {"file_name": record.file_name, "image_id": image_id, "hoi": record}
        entry |= {"exif": annotations.exif, "repeats_boxes": annotations.protocol == "hico"}
        entry["labelled"] = annotations.labelled
        if record.width and record.height:
            entry |= {"width": record.width, "height": record.height}
        if photos is not None:
            entry["file_name"] = str(photo_path(photos, record.file_name))
            entry["annotations"] = [
                {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": index, "iscrowd": 0}
                for box, index in zip(record.boxes.tolist(), record.classes.tolist(), strict=True)
            ]
        dicts.append(entry)
    return dicts
