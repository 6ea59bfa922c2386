"""UPT's two JSON formats, as in `instances_test2015.json` and `instances_vcoco_test.json`."""

import msgspec

from hoi_d2.data.annotations import Annotations, hico_annotations
from hoi_d2.data.builtin import hico_vocabulary, parse_action, vcoco_pair_vocabulary
from hoi_d2.data.formats.building import Box, Name, Side, lookup, record_from_pairs, zip_fields
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.structures import PERSON, Action, Vocabulary, name_key
from hoi_d2.structures.boxes import FROM_ONE_BASED


class _HicoPhoto(msgspec.Struct):
    boxes_h: list[Box]
    boxes_o: list[Box]
    hoi: list[int]


class _HicoFile(msgspec.Struct):
    filenames: list[Name]
    size: list[tuple[Side, Side]]
    annotation: list[msgspec.Raw]
    objects: list[Name]
    verbs: list[Name]
    correspondence: list[tuple[int, int, int]]
    rare: list[int] | None = None


class _PairPhoto(msgspec.Struct):
    file_name: Name
    boxes_h: list[Box]
    boxes_o: list[Box]
    actions: list[int]
    objects: list[int]


class _PairFile(msgspec.Struct):
    annotations: list[msgspec.Raw]
    classes: list[Name]
    objects: list[Name]
    images: list[int] = []


def read_upt_hico(file: DataFile) -> Annotations:
    content: _HicoFile = file.decode(_HicoFile)
    try:
        vocabulary = _hico_file_vocabulary(content)
        photos = zip_fields(content, "filenames", "size", "annotation")
        for index in content.rare or ():
            lookup(vocabulary.combinations, index, "the rare class")
    except HOIError as problem:
        raise file.error(problem) from None

    records = []
    for number, (name, (width, height), raw) in enumerate(photos, 1):
        with file.record(f"record {number} ({name})"):
            photo = msgspec.json.decode(raw, type=_HicoPhoto, strict=False)
            rows = zip_fields(photo, "boxes_h", "boxes_o", "hoi")
            pairs = [(h, o, *lookup(vocabulary.combinations, hoi, "hoi")) for h, o, hoi in rows]
            header = {"file_name": name, "width": width, "height": height}
            records.append(record_from_pairs(vocabulary, pairs, FROM_ONE_BASED, **header))
    if vocabulary is hico_vocabulary():
        return hico_annotations(records)
    return Annotations(records, vocabulary, "hico", rare=content.rare or ())


def _hico_file_vocabulary(content: _HicoFile) -> Vocabulary:
    """HICO-DET's vocabulary if the file has its classes, in any object order, or else a new one."""
    rows = sorted(content.correspondence)
    if [row[0] for row in rows] != list(range(len(rows))):
        raise HOIError("`correspondence` must number its classes from 0, without gaps")
    combinations = tuple((verb, thing) for _, thing, verb in rows)
    hico = hico_vocabulary()
    as_hico = tuple(
        (
            hico.find_action(lookup(content.verbs, verb, "verb")),
            hico.find_object(lookup(content.objects, thing, "object")),
        )
        for verb, thing in combinations
    )
    if as_hico == hico.combinations:
        return hico
    actions = tuple(map(Action, content.verbs))
    return Vocabulary(_with_person(content.objects), actions, combinations)


def _with_person(objects: list[str]) -> tuple[str, ...]:
    return tuple(objects) if PERSON in map(name_key, objects) else (*objects, PERSON)


def read_upt_pairs(file: DataFile) -> Annotations:
    content: _PairFile = file.decode(_PairFile)
    # Where the list of objects starts with "background", real classes count from 1.
    first = int([name_key(name) for name in content.objects[:1]] == ["background"])
    objects = _with_person(content.objects[first:])
    actions = tuple(map(parse_action, content.classes))
    action_ids, class_ids = range(len(actions)), range(len(content.objects) - first)

    photos = []
    for where, photo in file.entries(_PairPhoto, content.annotations):
        with file.record(f"{where} ({photo.file_name})"):
            rows = zip_fields(photo, "boxes_h", "boxes_o", "actions", "objects")
            pairs = [
                (h, o, lookup(action_ids, act, "action"), lookup(class_ids, thing, "object", first))
                for h, o, act, thing in rows
            ]
            photos.append((where, photo.file_name, pairs))

    seen = sorted({pair[2:] for _, _, pairs in photos for pair in pairs})
    try:
        vocabulary = Vocabulary(objects, actions, tuple(seen))
    except HOIError as problem:
        raise file.error(problem) from None
    if vocabulary.has_names_of(vcoco_pair_vocabulary()):
        vocabulary = vcoco_pair_vocabulary()

    records = []
    for where, name, pairs in photos:
        with file.record(where):
            records.append(record_from_pairs(vocabulary, pairs, file_name=name))
    ids = {}
    if len(content.images) == len(records):
        ids = {record.file_name: id for record, id in zip(records, content.images, strict=True)}
    return Annotations(records, vocabulary, "pairs", coco_ids=ids)
