"""Choosing photos of an annotation file, and drawing their records into a folder."""

from fnmatch import fnmatch
from pathlib import Path

from hoi_d2.data.images import read_photo
from hoi_d2.files import atomic_path
from hoi_d2.structures import HOIRecord, name_key
from hoi_d2.vis.overlay import draw_overlay, save_jpeg


def matches(record: HOIRecord, verb: str | None, thing: str | None, pattern: str) -> bool:
    vocabulary = record.vocabulary
    verbs = (name_key(vocabulary.actions[action].verb) for action in record.actions)
    return (
        (record.file_name == pattern or fnmatch(record.file_name, pattern))
        and (verb is None or name_key(verb) in verbs)
        and (thing is None or vocabulary.find_object(thing) in record.classes.tolist())
    )


def save_picture(path: Path, photo: Path, record: HOIRecord, exif: bool) -> None:
    pixels = read_photo(photo, exif=exif)
    overlay = draw_overlay(pixels, record, show_no_interaction=record.scores is None)
    with atomic_path(path) as temporary:
        save_jpeg(temporary, overlay)
