"""Photos that are sorted into a folder for each activity, with no boxes."""

import os
from collections import defaultdict

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft
from hoi_d2.data.images import photo_size, photos_in
from hoi_d2.errors import HOIError, some
from hoi_d2.files import file_digest
from hoi_d2.structures import PERSON, name_key

_NOTHING = "other", "others", "none", "nothing", "background", "negative", "negatives"
_NO_ACTIVITIES = {"train", "val", "valid", "validation", "test", "images", "labels", "photos"}


def read_folders(source: DataFile) -> Annotations:
    """Each photo has one person whose box is the whole photo, and who stands for any of them."""
    folder, copies, loose = source.path, defaultdict(list), []
    for path in photos_in(folder):
        name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")
        if "/" not in name:
            loose.append(name)
            continue
        try:
            copies[file_digest(path), photo_size(path)].append(name)
        except (HOIError, OSError) as problem:
            source.warn(f"left out: {problem}")
    activities = {name.partition("/")[0] for names in copies.values() for name in names}
    if set(map(name_key, activities)) <= {*_NO_ACTIVITIES, *_NOTHING}:
        raise source.error(
            "expected a subfolder of photos for each activity, or annotations in Pascal VOC's or "
            f"YOLO's format{f', but found only {some(sorted(activities))}' * bool(activities)}"
        )
    if loose:
        source.warn(f"left out, as they are in no subfolder: {some(loose)}")

    named = NamedRecords(source)
    # A photo in two folders shows both activities.
    for (_, size), names in copies.items():
        draft = Draft(names[0], *size)
        person = draft.add_box(PERSON, (0, 0, *size))
        for activity in (name.partition("/")[0] for name in names):
            if name_key(activity) not in _NOTHING:
                draft.relate(person, activity)
        draft.add_to(named, names[0])
    records, vocabulary = named.finish()
    return Annotations(records, vocabulary, lists_classes=False, photos=folder, has_boxes=False)
