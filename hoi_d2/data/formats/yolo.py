"""YOLO: class names in data.yaml or classes.txt, and a text file of boxes for each photo."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft, around, number
from hoi_d2.data.images import photo_size, photos_in
from hoi_d2.errors import HOIError

NAME_FILES = "classes.txt", "obj.names"
_LARGEST_SHARE = 1.5  # A box may pass the edge a little, but no number is in pixels.


def read_yolo(file: DataFile) -> Annotations:
    """`file` has the names. All the splits that it lists are read."""
    settings = _settings(file)
    names = settings["names"]
    names = {
        str(key): name
        for key, name in (enumerate(names) if isinstance(names, list) else names.items())
    }
    photos = list(dict.fromkeys(_photos(file, settings)))
    if not photos:
        raise file.error("its folders hold no photo")
    folder, named = Path(os.path.commonpath([path.parent for path in photos])), NamedRecords(file)
    if not any(_label_file(photo).is_file() for photo in photos):
        raise file.error(f"no photo has a file of labels, such as {_label_file(photos[0])}")
    for photo in photos:
        labels = _label_file(photo)
        with file.record(labels.name):
            draft = Draft(photo.relative_to(folder).as_posix(), *photo_size(photo))
            # A photo without a file shows nothing.
            for line_number, line in DataFile(labels).lines() if labels.is_file() else ():
                try:
                    _add_line(draft, line, names, has_keypoints="kpt_shape" in settings)
                except HOIError as problem:
                    raise HOIError(f"line {line_number}: {problem}") from None
            draft.add_to(named, labels.name)
    return named.annotations().replace(photos=folder)


def _settings(file: DataFile) -> dict[str, Any]:
    if file.path.name in NAME_FILES:
        is_among_labels = file.path.parent.name == "labels"
        names = [name.strip() for name in file.text.splitlines()]
        return {"names": names, "train": "../images" if is_among_labels else "."}
    try:
        # Every value stays text, so that a class may be called "no" or "7".
        settings = yaml.load(file.text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as problem:
        raise file.error(f"this is not valid YAML ({' '.join(str(problem).split())})") from None
    if not (isinstance(settings, dict) and isinstance(settings.get("names"), list | dict)):
        raise file.error("YOLO's data.yaml needs `names`, a list of the classes")
    return settings


def _photos(file: DataFile, settings: dict[str, Any]) -> Iterator[Path]:
    here, stated = file.path.absolute().parent, settings.get("path")
    # A data set is often moved away from its `path`, and Roboflow's entries begin with "../".
    roots = [here / stated, here] if isinstance(stated, str) else [here]
    for split in ("train", "val", "test"):
        entries = settings.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str):
                raise file.error(f"`{split}` must be a path, or a list of paths")
            entry = entry.replace("\\", "/")
            places = [root / x for root in roots for x in (entry.removeprefix("../"), entry)]
            place = next((Path(os.path.normpath(x)) for x in places if x.exists()), None)
            if place is None and entry not in ("null", "~"):
                if split == "train":
                    raise file.error(f"`train` is {entry}, and {places[0]} does not exist")
                file.warn(f"`{split}` is left out, as {places[0]} does not exist")
            elif place and place.is_dir():
                yield from photos_in(place)
            elif place:
                yield from (place.parent / line.strip() for _, line in DataFile(place).lines())


def _label_file(photo: Path) -> Path:
    before, images, after = str(photo).rpartition(f"{os.sep}images{os.sep}")
    beside, apart = (Path(x).with_suffix(".txt") for x in (photo, Path(before, "labels", after)))
    return apart if images and (apart.is_file() or not beside.is_file()) else beside


def _add_line(draft: Draft, line: str, names: dict[str, Any], has_keypoints: bool) -> None:
    first, *rest = line.split()
    if not isinstance(name := names.get(f"{number(first, 'the class'):g}"), str):
        raise HOIError(f"the class {first} is not among the {len(names)} names")
    values = np.array([number(text, "a coordinate") for text in rest])
    # A fifth number is a detector's confidence.
    if len(values) in (4, 5) or (has_keypoints and len(values) > 4):
        centre, sides = values[:2], values[2:4]
        box = [*(centre - sides / 2), *(centre + sides / 2)]
    elif len(values) > 4 and len(values) % 2 == 0:
        box = around(values.reshape(-1, 2))
    else:
        raise HOIError(
            "expected a class, and then a centre and a size, or the points of an outline"
        )
    if np.abs(box).max() > _LARGEST_SHARE:
        raise HOIError("coordinates must be shares of the photo's size, from 0 to 1")
    draft.add_box(name, np.array(box) * ([draft.width, draft.height] * 2))
