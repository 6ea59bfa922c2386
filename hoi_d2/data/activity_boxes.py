"""Boxes that are named for what a person does, as actions without an object."""

import shlex
from collections.abc import Sequence

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats.building import NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft
from hoi_d2.errors import HOIError
from hoi_d2.structures import PERSON
from hoi_d2.structures.boxes import nesting, pairwise_iou


def boxes_as_activities(annotations: Annotations, names: Sequence[str]) -> Annotations:
    """Only the people stay. An activity goes to the person whom its box is on, or is one."""
    known = annotations.vocabulary
    if any(map(len, annotations.records)):
        raise HOIError(f"{annotations.source} has interactions, so it needs no --activity-boxes.")
    if list(names) == ["all"] and known.find_object("all") is None:
        names = [name for name in known.objects if name != PERSON]
    if unknown := [name for name in names if known.find_object(name) in (None, known.person)]:
        raise HOIError(f"{unknown[0]!r} is no activity among: {', '.join(known.objects)}.")
    named, classes = NamedRecords(DataFile(annotations.source)), list(map(known.find_object, names))
    for record in annotations.records:
        draft = Draft(record.file_name, record.width or 0, record.height or 0)
        for row in np.flatnonzero(record.classes == known.person):
            is_marked = record.unlabelled is not None and record.unlabelled[row]
            draft.add_box(PERSON, record.boxes[row], bool(is_marked))
        boxed = len(draft.boxes)
        for box, index in zip(record.boxes, record.classes.tolist(), strict=True):
            if index in classes:
                people = np.reshape(draft.boxes, (-1, 4))
                overlaps = pairwise_iou(box[None], people)[0]
                # The box of another activity may be somebody else's, unless it is much the same.
                fits = nesting(box[None], people)[0] & (
                    (np.arange(len(people)) < boxed) | (overlaps > 0.7)
                )
                person = (
                    int((fits * overlaps).argmax()) if fits.any() else draft.add_box(PERSON, box)
                )
                draft.relate(person, known.objects[index])
        draft.add_to(named, record.file_name)
    records, vocabulary = named.finish()
    return annotations.replace(records=records, vocabulary=vocabulary, protocol="pairs")


def no_interactions(annotations: Annotations, images: object) -> str:
    """What to say about a file that has none."""
    boxes = sum(len(record.boxes) for record in annotations.records)
    source, photos = (
        shlex.quote(str(path))
        for path in (annotations.source, images or annotations.photos or "PHOTOS")
    )
    return (
        f"{annotations.source} has {boxes:,} boxes, but no interactions: nothing says who does "
        "what with which. It has two uses.\n"
        "Boxes that are named for activities, such as 'smoking', can be trained on:\n"
        f"    hoi-d2 train --annotations {source} --activity-boxes NAME,NAME --output my-model\n"
        "For boxes of objects, the model can suggest verbs, which you correct in Label Studio:\n"
        f"    hoi-d2 predict {photos} --boxes {source} --output guesses\n"
        "    hoi-d2 data convert guesses/predictions.jsonl tasks.json --to label-studio "
        f"--images {photos}\n"
        "For V-COCO, give vcoco_test.json or the like, and COCO's file with --coco-instances."
    )
