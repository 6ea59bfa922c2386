"""The pictures of the report: each mistake beside what was annotated."""

import base64
import io
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hoi_d2.data.annotations import photo_path
from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.analysis import Analysis, Cause, Mistake
from hoi_d2.evaluation.results import Evaluation
from hoi_d2.structures import NO_OBJECT, HOIRecord, box_iou
from hoi_d2.vis.overlay import draw_overlay

_PER_CAUSE = 4
_MOST_TRIED = 20_000
_SIDE = 480


def draw_mistakes(
    evaluation: Evaluation, analysis: Analysis, images: Path, notes: list[str]
) -> dict[Cause, list[dict[str, Any]]]:
    """The worst of each cause, on different photos. Those that cannot be read add to `notes`."""
    truth = evaluation.alignment.truth
    gallery: dict[Cause, list[dict[str, Any]]] = {}
    used: set[int] = set()
    unreadable = []
    for cause in map(Cause, range(Cause.MISSED + 1)):
        for mistake in islice(analysis.worst(cause), _MOST_TRIED):
            if len(gallery.get(cause, ())) == _PER_CAUSE:
                break
            if mistake.photo in used:
                continue
            path = photo_path(images, truth[mistake.photo].file_name)
            used.add(mistake.photo)
            try:
                pixels = read_photo(path, exif=evaluation.protocol.annotations.exif)
            except HOIError as problem:
                unreadable.append(problem)
                continue
            gallery.setdefault(cause, []).append(_figure(evaluation, mistake, pixels))
    if unreadable:
        notes.append(f"Mistakes on {len(unreadable):,} photos are not drawn. {unreadable[0]}")
    return gallery


def _figure(evaluation: Evaluation, mistake: Mistake, pixels: np.ndarray) -> dict[str, Any]:
    truth, found = (
        evaluation.alignment.truth[mistake.photo],
        evaluation.alignment.found[mistake.photo],
    )
    row = np.array([mistake.row])
    if mistake.cause == Cause.MISSED:
        truth = truth.select_interactions(row)
        found = _nearest(found, truth, 2)
    else:
        found = found.select_interactions(row)
        truth = _nearest(truth, found, 4)
    return {
        "photo": truth.file_name,
        "name": evaluation.main.task.classes[mistake.label],
        "predicted": _picture(pixels, found),
        "annotated": _picture(pixels, truth),
    }


def _nearest(record: HOIRecord, focus: HOIRecord, most: int) -> HOIRecord:
    """The few interactions that best explain the one in `focus`."""
    people = box_iou(record.boxes[record.subjects], focus.boxes[focus.subjects])
    things = box_iou(record.boxes[record.objects], focus.boxes[focus.objects])
    things[(record.objects == NO_OBJECT) | (focus.objects == NO_OBJECT)] = 0
    same_verb = record.vocabulary.ids_in(focus.vocabulary)[1][record.actions] == focus.actions
    closeness = (
        people + things + same_verb / 2 + (0 if record.scores is None else record.scores / 4)
    )
    return record.select_interactions(np.argsort(-closeness, kind="stable")[:most])


def _picture(pixels: np.ndarray, record: HOIRecord) -> str:
    """A JPEG as a data address, with only the boxes that the interactions use."""
    photo = Image.fromarray(pixels)
    record = record.replace(width=photo.width, height=photo.height)
    record = record.select_boxes(np.setdiff1d([record.subjects, record.objects], NO_OBJECT))
    photo = photo.resize(fitted_size(*photo.size, _SIDE))
    drawn = draw_overlay(photo, record.resized(*photo.size), show_no_interaction=True)
    content = io.BytesIO()
    Image.fromarray(drawn).save(content, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
