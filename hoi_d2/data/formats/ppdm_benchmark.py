"""Telling whose class ids a file in PPDM's layout uses."""

import re

from hoi_d2.data.builtin import COCO_PHOTO, HICO_PHOTO, HOIA_PHOTO
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.ppdm_layout import Photo, benchmark_dialect, category
from hoi_d2.structures import NO_OBJECT

# The names of each benchmark's photos, and the word that stands for it in a file's name.
_NAMES = {
    "hico": (HICO_PHOTO, "hico(det)?"),
    "vcoco": (COCO_PHOTO, "v[-_]?coco"),
    "hoia": (HOIA_PHOTO, "hoi[-_]?[aw]"),
}
# HOI-A allows any pairing. These are the natural ones, by id: 1 "smoke" goes with 3 "cigarette".
_HOIA_PAIRINGS = {(1, 3), (2, 2), (3, 2), (4, 5), (5, 4), (6, 6), (6, 7), (6, 8), (8, 9), (9, 11)}
_HOIA_PAIRINGS |= {(10, 10), *((7, thing) for thing in range(2, 12))}
_USUAL_SHARE = 0.75


def find_benchmark(file: DataFile, photos: list[Photo], numbered: bool) -> str:
    """
    Users put their own ids on public photos, and under the file names that other code asks for.
    So a file that does not state its benchmark must show it in two of three ways.

    Args:
        numbered: whether the file has HICO-DET's `hoi_category_id`, which counts as its name.
    """
    stated = {photo.benchmark for photo in photos}
    for name, (photo_name, word) in _NAMES.items():
        by_photos = all(photo_name.search(photo.file_name) for photo in photos)
        by_file = bool(re.search(f"(?<![a-z]){word}(?![a-z])", file.path.name.lower()))
        signs = by_photos + (by_file or (numbered and name == "hico"))
        shown = stated.isdisjoint(_NAMES) and signs and signs + _ids_fit(name, photos) >= 2
        if shown or stated == {name}:
            return name
    raise file.error(
        'the file has class ids, and does not show whose they are. Give each box a "name" and each '
        'interaction a "verb". If the ids are those of a benchmark, give each photo '
        '"benchmark": "hico", "vcoco" or "hoia"'
    )


def _ids_fit(name: str, photos: list[Photo]) -> bool:
    """Whether most interactions pair a verb with an object as the benchmark does."""
    dialect = benchmark_dialect(name)
    usual = _HOIA_PAIRINGS if name == "hoia" else dialect.pairings()
    fits = []
    for photo in photos:
        things = [*map(category, photo.annotations), NO_OBJECT]
        pairs = [(category(item), things[item.object_id]) for item in photo.hoi_annotation]
        fits += [pair in usual for pair in pairs if pair[0] in dialect.verb_ids]
    return sum(fits) > _USUAL_SHARE * len(fits)
