"""What HICO-DET annotations need beyond their boxes, whichever format they came in."""

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import (
    hico_empty_test_photos,
    hico_invisible_objects,
    hico_rare,
    hico_vocabulary,
)
from hoi_d2.structures import HOIRecord

TEST_PHOTOS_WITH_PAIRS = 9546


def hico_annotations(records: list[HOIRecord]) -> Annotations:
    """Complete records in `hico_vocabulary()` with the facts that most formats lose."""
    vocabulary = hico_vocabulary()
    names = {record.file_name for record in records}
    empty = hico_empty_test_photos()
    is_test = all(name.startswith("HICO_test2015_") for name in names)
    if is_test and len(names) == TEST_PHOTOS_WITH_PAIRS and names.isdisjoint(empty):
        restored = [HOIRecord(vocabulary=vocabulary, file_name=name) for name in empty]
        records = sorted(records + restored, key=lambda record: record.file_name)
    return Annotations(
        records, vocabulary, "hico", rare=hico_rare(), invisible_objects=hico_invisible_objects()
    )
