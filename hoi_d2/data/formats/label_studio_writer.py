"""Label Studio tasks from records, and the labelling config that goes with them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import parse_action
from hoi_d2.data.formats.label_studio import ACTION_CONTROL, UNLABELLED
from hoi_d2.data.formats.writing import write_json, writing
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.structures import NO_INTERACTION, NO_OBJECT, HOIRecord, Vocabulary

_LOCAL_FILES = "/data/local-files/?d="
_EMPTY_CONFIG = f"""<View>
  <Image name="image" value="$image" zoom="true" />
  <RectangleLabels name="label" toName="image" />
  <Relations choice="multiple" />
  <Choices name="{ACTION_CONTROL}" toName="image" choice="multiple" showInline="true"
    perRegion="true" visibleWhen="region-selected" whenTagName="label" />
</View>"""


def local_files_prefix(images: Path | None) -> str:
    """The address of a folder that lies directly in Label Studio's document root."""
    return _LOCAL_FILES + (f"{quote(os.fsencode(images.resolve().name))}/" if images else "")


def write_label_studio(
    tasks_path: PathLike,
    config_path: PathLike,
    annotations: Annotations,
    url_prefix: str = _LOCAL_FILES,
    *,
    objects: Iterable[str] = (),
    verbs: Iterable[str] = (),
) -> None:
    """
    Records with scores become pre-annotations, for a person to correct. Others count as submitted.

    Args:
        url_prefix: what comes before the file name in the address of a photo.
        objects, verbs: names for the labelling config to offer besides the vocabulary's.
    """
    records = annotations.records
    # A model that found nothing leaves no scores, so a file without boxes counts as predicted.
    predicted = annotations.has_scores or not any(len(record.boxes) for record in records)
    write_json(tasks_path, [_task(record, url_prefix, predicted) for record in records])
    with writing(config_path) as stream:
        stream.write(_config(annotations.vocabulary, objects, verbs).encode())


def _task(record: HOIRecord, url_prefix: str, predicted: bool) -> dict[str, Any]:
    if record.width is None or record.height is None:
        raise HOIError(
            f"{record.file_name}: Label Studio needs the size of the photo. Pass --images."
        )
    if predicted:
        useful = record.actions != record.vocabulary.find_action(NO_INTERACTION)
        record = record.select_interactions(useful)
    percent = (record.boxes / ([record.width, record.height] * 2) * 100).clip(0, 100)
    percent[:, 2:] -= percent[:, :2]
    verbs: dict[tuple[int, int], dict[str, None]] = {}
    for subject, thing, action in np.stack([record.subjects, record.objects, record.actions], 1):
        verbs.setdefault((subject, thing), {})[str(record.vocabulary.actions[action])] = None

    results = []
    for row, box in enumerate(percent.tolist()):
        shape = dict(zip(("x", "y", "width", "height"), box, strict=True), rotation=0)
        region = {
            "id": f"box{row}",
            "to_name": "image",
            "original_width": record.width,
            "original_height": record.height,
            "image_rotation": 0,
        }
        value = shape | {"rectanglelabels": [record.vocabulary.objects[record.classes[row]]]}
        score = {} if record.box_scores is None else {"score": float(record.box_scores[row])}
        results.append(
            region | score | {"type": "rectanglelabels", "from_name": "label", "value": value}
        )
        choices = list(verbs.pop((row, NO_OBJECT), ()))
        if record.unlabelled is not None and record.unlabelled[row]:
            choices.append(UNLABELLED)
        if choices:
            value = shape | {"choices": choices}
            results.append(
                region | {"type": "choices", "from_name": ACTION_CONTROL, "value": value}
            )
    # Label Studio keeps one relation for two rectangles, so it must carry all their verbs.
    for (subject, thing), names in verbs.items():
        ends = {"from_id": f"box{subject}", "to_id": f"box{thing}"}
        results.append({"type": "relation", **ends, "direction": "right", "labels": list(names)})

    data = {
        "image": url_prefix + quote(record.file_name),
        "file_name": record.file_name,
        "width": record.width,
        "height": record.height,
    }
    if predicted:
        return {"data": data, "predictions": [{"model_version": "hoi_d2", "result": results}]}
    return {"data": data, "annotations": [{"result": results}]}


def _config(vocabulary: Vocabulary, objects: Iterable[str], verbs: Iterable[str]) -> str:
    objects = [name for name in objects if vocabulary.find_object(name) is None]
    verbs = [name for name in verbs if vocabulary.find_action(*parse_action(name)) is None]
    names = [str(action) for action in vocabulary.actions]
    alone = [names[action] for action, thing in vocabulary.combinations if thing == NO_OBJECT]
    view = ElementTree.fromstring(_EMPTY_CONFIG)
    _, labels, relations, choices = view
    for control, tag, offered in (
        (labels, "Label", [*vocabulary.objects, *objects]),
        (relations, "Relation", names + verbs),
        (choices, "Choice", [*alone, UNLABELLED]),
    ):
        control.extend([ElementTree.Element(tag, value=name) for name in dict.fromkeys(offered)])
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
