"""UPT's two JSON formats, as in `instances_test2015.json` and `instances_vcoco_test.json`."""

import msgspec

from hoi_d2.data.annotations import Annotations, hico_annotations
from hoi_d2.data.builtin import hico_vocabulary, parse_action, vcoco_pair_vocabulary
from hoi_d2.data.formats.building import Box, Name, Side, lookup, pair_table, parallel
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.errors import HOIError
from hoi_d2.structures import PERSON, Action, HOIRecord, Vocabulary, name_key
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
        photos = parallel(
            filenames=content.filenames, size=content.size, annotation=content.annotation
        )
        for index in content.rare or ():
            lookup(vocabulary.combinations, index, "the rare class")
    except HOIError as problem:
        raise file.error(problem) from None

    records = []
    for number, (name, (width, height), raw) in enumerate(photos, 1):
        with file.record(f"record {number} ({name})"):
            photo = msgspec.json.decode(raw, type=_HicoPhoto, strict=False)
            rows = parallel(boxes_h=photo.boxes_h, boxes_o=photo.boxes_o, hoi=photo.hoi)
            pairs = [(h, o, *lookup(vocabulary.combinations, hoi, "hoi")) for h, o, hoi in rows]
            table = pair_table(pairs, vocabulary.person, FROM_ONE_BASED)
            records.append(
                HOIRecord(
                    vocabulary=vocabulary, file_name=name, width=width, height=height, **table
                )
            )
    if vocabulary is hico_vocabulary():
        return hico_annotations(records)
    return Annotations(records, vocabulary, "hico", rare=content.rare or ())


def _hico_file_vocabulary(content: _HicoFile) -> Vocabulary:
    """HICO-DET's if the classes are its own, in either object order, and else the file's."""
    rows = sorted(content.correspondence)
    if [row[0] for row in rows] != list(range(len(rows))):
        raise HOIError("`correspondence` must number its classes from 0, without gaps")
    names = [
        (lookup(content.verbs, verb, "verb"), lookup(content.objects, thing, "object"))
        for _, thing, verb in rows
    ]
    hico = hico_vocabulary()
    as_hico = tuple((hico.find_action(verb), hico.find_object(thing)) for verb, thing in names)
    if as_hico == hico.combinations:
        return hico
    combinations = tuple((verb, thing) for _, thing, verb in rows)
    return Vocabulary(
        _with_person(content.objects), tuple(map(Action, content.verbs)), combinations
    )


def _with_person(objects: list[str]) -> tuple[str, ...]:
    return tuple(objects) if PERSON in map(name_key, objects) else (*objects, PERSON)


def read_upt_pairs(file: DataFile) -> Annotations:
    content: _PairFile = file.decode(_PairFile)
    first = int([name_key(name) for name in content.objects[:1]] == ["background"])
    objects = _with_person(content.objects[first:])
    actions = tuple(map(parse_action, content.classes))
    action_ids, class_ids = range(len(actions)), range(len(content.objects) - first)

    tables = []
    for where, photo in file.entries(_PairPhoto, content.annotations):
        with file.record(f"{where} ({photo.file_name})"):
            rows = parallel(
                boxes_h=photo.boxes_h,
                boxes_o=photo.boxes_o,
                actions=photo.actions,
                objects=photo.objects,
            )
            pairs = [
                (h, o, lookup(action_ids, act, "action"), lookup(class_ids, thing, "object", first))
                for h, o, act, thing in rows
            ]
            tables.append((where, photo.file_name, pairs))

    seen = sorted({pair[2:] for _, _, pairs in tables for pair in pairs})
    try:
        vocabulary = Vocabulary(objects, actions, tuple(seen))
    except HOIError as problem:
        raise file.error(problem) from None
    vcoco = vcoco_pair_vocabulary()
    if vocabulary.has_names_of(vcoco):
        vocabulary = vcoco

    records = []
    for where, name, pairs in tables:
        with file.record(where):
            table = pair_table(pairs, vocabulary.person)
            records.append(HOIRecord(vocabulary=vocabulary, file_name=name, **table))
    ids = {}
    if len(content.images) == len(records):
        ids = {record.file_name: id for record, id in zip(records, content.images, strict=True)}
    return Annotations(records, vocabulary, "pairs", coco_ids=ids)
