"""A record in the terms of pandas, supervision and notebooks."""

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.environment import require_extra
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord
from hoi_d2.vis.spreadsheet import INTERACTION_COLUMNS, interaction_rows
from hoi_d2.vis.wording import doing, is_interaction

if TYPE_CHECKING:
    from pandas import DataFrame
    from supervision import Detections

_PREVIEW_SIDE = 800


def to_pandas(record: HOIRecord) -> "DataFrame":
    require_extra("interop", "pandas")
    from pandas import DataFrame

    numbers = [
        name for name in INTERACTION_COLUMNS if name in ("time", "score") or name[-1] in "12"
    ]
    # Fixed types let the tables of empty and other photos be joined.
    types = dict.fromkeys(INTERACTION_COLUMNS, "str") | dict.fromkeys(numbers, "float64")
    return DataFrame(interaction_rows(record), columns=INTERACTION_COLUMNS).astype(types)


def to_supervision(record: HOIRecord) -> "Detections":
    require_extra("interop", "supervision")
    from supervision import Detections

    actions: list[list[str]] = [[] for _ in record.boxes]
    for row in np.flatnonzero(is_interaction(record)).tolist():
        actions[record.subjects[row]].append(doing(record, row))
    return Detections(
        xyxy=record.boxes.copy(),
        confidence=record.box_scores,
        class_id=record.classes,
        tracker_id=record.tracks,
        data={
            "class_name": np.array(record.vocabulary.objects)[record.classes],
            "actions": np.array([", ".join(each) for each in actions], dtype=str),
        },
    )


def preview(pixels: np.ndarray) -> bytes:
    """A small JPEG for `HOIRecord.photo`, since a list of records cannot keep whole photos."""
    content = BytesIO()
    _shrunk(pixels).save(content, "JPEG", quality=85)
    return content.getvalue()


def notebook_picture(record: HOIRecord) -> bytes | None:
    """The overlay as a JPEG, or None if the record has no photo that can still be read."""
    from hoi_d2.vis.overlay import overlay_jpeg

    try:
        photo = record.photo and _shrunk(read_photo(record.photo))
    except HOIError:
        return None
    return overlay_jpeg(photo, record.resized(*photo.size)) if photo else None


def _shrunk(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels)
    size = fitted_size(*image.size, min(_PREVIEW_SIDE, max(image.size)))
    return image.resize(size, reducing_gap=1.5)
