"""Recognising the format of an annotation file, and calling its reader."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.coco import read_coco
from hoi_d2.data.formats.cvat import read_cvat
from hoi_d2.data.formats.data_file import DataFile, Problems
from hoi_d2.data.formats.drafts import read_xml
from hoi_d2.data.formats.folders import read_folders
from hoi_d2.data.formats.hico_mat import read_hico_mat
from hoi_d2.data.formats.jsonl import read_jsonl
from hoi_d2.data.formats.label_studio import read_label_studio
from hoi_d2.data.formats.open_images import is_open_images, read_open_images
from hoi_d2.data.formats.ppdm import read_ppdm
from hoi_d2.data.formats.upt import read_upt_hico, read_upt_pairs
from hoi_d2.data.formats.vcoco import read_vcoco
from hoi_d2.data.formats.voc import read_voc
from hoi_d2.data.formats.yolo import NAME_FILES, read_yolo
from hoi_d2.data.images import photos_in
from hoi_d2.errors import HOIError, some
from hoi_d2.files import PathLike

_OWN_KEY = re.compile(r'"(instances|interactions)"\s*:')
_XML_START = re.compile(rb"[\s\0\xef\xbb\xbf\xff\xfe]*<")
Images = PathLike | Mapping[str, PathLike] | None


def read_annotations(
    path: PathLike,
    coco_instances: PathLike | None = None,
    *,
    split: str = "test",
    keep_scores: bool = False,
    problems: Problems | None = None,
    images: Images = None,
    need_boxes: bool = True,
) -> Annotations:
    """
    Read annotations in any supported format, gzipped or not. Pascal VOC and YOLO come as a folder.

    Args:
        coco_instances: the boxes for an official V-COCO file. By default they are looked for
            where the official repository keeps them.
        split: "train" or "test", for `anno_bbox.mat`, which holds both.
        keep_scores: keep the scores of a file of predictions. Otherwise they become labels.
        problems: takes a message for each bad record, which is then skipped.
            Without it, the first one raises `HOIError`.
        images: the photos, as a folder or as the path of each name. Only Open Images needs them.
        need_boxes: refuse photos that are merely sorted into folders.
    """
    file = DataFile(path, problems)
    if file.path.is_dir():
        annotations = _read_folder(file, images)
    else:
        annotations = _read(file, coco_instances, split, keep_scores, images)
    if need_boxes and not annotations.has_boxes:
        raise file.error(
            "photos that are sorted into folders have no boxes. `hoi-d2 train` takes them"
        )
    records = annotations.records
    if not records and not (problems and problems.errors):
        raise file.error("the file lists no photo")
    for name, count in Counter(record.file_name for record in records).items():
        if count > 1:
            with file.record(name):
                raise HOIError(f"the photo has {count} records. Join them into one")
    if not keep_scores and annotations.has_scores:
        file.warn("the file has scores. They are ignored: every interaction counts as a label")
        records = [record.replace(scores=None, box_scores=None) for record in records]
    return annotations.replace(records=records, source=str(path))


def _read_folder(source: DataFile, images: Images) -> Annotations:
    def files(*patterns: str) -> list[Path]:
        found = (source.path.glob(pattern, case_sensitive=False) for pattern in patterns)
        return [path for paths in found for path in sorted(paths) if path.name[0] != "."]

    names = [f"{folder}{name}" for name in NAME_FILES for folder in ("", "labels/")]
    if settings := files("data.yaml", "*.yaml", "*.yml", *names):
        return read_yolo(DataFile(settings[0], source.problems))
    if len(pages := files("*.xml", "annotations/*.xml")) > 1:
        return read_voc(source, pages).annotations()
    tables = [path for path in files("*.csv") if is_open_images(DataFile(path))]
    if len(candidates := pages or tables or files("*.json", "*.jsonl")) > 1:
        raise source.error(f"name one of its files: {some([path.name for path in candidates])}")
    if candidates:
        return _read(DataFile(candidates[0], source.problems), None, "test", False, images)
    return read_folders(source)


def _read(
    file: DataFile, coco_instances: PathLike | None, split: str, keep_scores: bool, images: Images
) -> Annotations:
    if file.suffix == ".mat":
        return read_hico_mat(file, split)
    if file.suffix in (".yaml", ".yml") or file.path.name in NAME_FILES:
        return read_yolo(file)
    with file.open() as stream:
        is_xml = _XML_START.match(stream.read(1024))
    if is_xml and (root := read_xml(file)).tag == "annotations":
        return read_cvat(file, root).annotations()
    if is_xml:
        return read_voc(file, [file.path]).annotations()
    if is_open_images(file):
        if not isinstance(images, Mapping):
            folder = Path(images or file.path.parent)
            images = {path.relative_to(folder).as_posix(): path for path in photos_in(folder)}
        return read_open_images(file, images).annotations()
    if file.suffix in (".txt", ".csv") and not file.text.lstrip().startswith(("{", "[")):
        raise file.error(
            "for YOLO, give data.yaml or the folder that has classes.txt. A CSV must have the "
            "columns of Open Images' relationships"
        )
    if is_jsonl(file):
        return read_jsonl(file).annotations()
    if not file.outline:
        raise file.error("the file lists no photo")
    keys = top_keys(file)
    if isinstance(file.outline, dict):
        if "correspondence" in keys:
            return read_upt_hico(file)
        if {"annotations", "classes"} <= keys:
            return read_upt_pairs(file)
        if "categories" in keys:
            return read_coco(file).annotations()
    elif "action_name" in keys:
        return read_vcoco(file, coco_instances)
    elif "hoi_annotation" in keys:
        return read_ppdm(file)
    elif "data" in keys:
        return read_label_studio(file, accept_predictions=keep_scores).annotations()
    elif "annotation_id" in keys:
        raise file.error("Label Studio's JSON-MIN has no relations. Export as JSON")
    elif "interactions" in keys:
        raise file.error("write each record on a line of its own, with no list around them")
    raise file.error(
        f"the keys {sorted(keys)[:8]} fit none of the annotation formats: JSON Lines (one record "
        "a line), Label Studio, COCO, UPT, PPDM/QPIC, official V-COCO, anno_bbox.mat"
    )


def is_jsonl(file: DataFile) -> bool:
    if file.suffix in (".jsonl", ".ndjson"):
        return True
    with closing(file.lines()) as lines:
        _, line = next(lines, (0, ""))
    return not line or (line.lstrip().startswith("{") and bool(_OWN_KEY.search(line)))


def top_keys(file: DataFile) -> set[str]:
    """The keys of the file's object, or of the first object in its list."""
    if isinstance(file.outline, dict):
        return set(file.outline)
    first = file.entries(dict[str, msgspec.Raw], file.outline[:1])
    return set(first[0][1]) if first else set()
