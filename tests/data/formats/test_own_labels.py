"""JSON Lines, and the formats that users' own labels travel through."""

import gzip
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from labels import ANNA, CUP, VOCABULARY, line, records, save, triplets, upt_hico

from hoi_d2 import HOIError
from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats import (
    data_file,
    read_annotations,
    write_jsonl,
    write_label_studio,
    write_ppdm,
)
from hoi_d2.structures import name_key

GOOD = line("é/1.jpg", (ANNA, "hold up", "café cup", CUP), width=200, height=150)
TEXT = json.dumps(GOOD, ensure_ascii=False) + '\n{"file_name": "2.jpg"}\n'
WRITERS = {
    "a.jsonl": lambda path, annotations: write_jsonl(path, annotations.records),
    "ppdm.json": write_ppdm,
    "tasks.json": lambda path, annotations: write_label_studio(path, f"{path}.xml", annotations),
}


@pytest.mark.parametrize("name", WRITERS)
@given(photos=st.tuples(records("a b/#1?.jpg").filter(len), records("é.png")))
def test_labels_survive_a_round_trip(tmp_path_factory, name, photos):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, Annotations(list(photos), VOCABULARY))
    for ours, theirs in zip(read_annotations(path).records, photos, strict=True):
        assert (ours.file_name, ours.width, ours.height) == (theirs.file_name, 70, 90)
        assert ours.boxes.tolist() == theirs.boxes.tolist()
        assert triplets(ours) == triplets(theirs)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        ("\n" + TEXT.replace("\n", "\n \t\n")).encode(),
        TEXT.rstrip().encode(),
        TEXT.replace("person", " PERSON").replace("hold up", "Hold_Up").encode(),
        TEXT.replace("café", unicodedata.normalize("NFD", "café")).encode(),
        TEXT.replace("200", "200.0").replace('"object": 1', '"object": "1"').encode(),
    ],
    ids=["bom", "crlf", "blank lines", "no last newline", "case", "accents", "numbers"],
)
@pytest.mark.parametrize("name", ["a.jsonl", "A.JSON"])
def test_files_as_people_save_them_give_the_same_records(tmp_path, content, name):
    (tmp_path / name).write_bytes(content)
    first, second = read_annotations(tmp_path / name).records
    assert [name_key(name) for name in first.vocabulary.objects] == ["person", "café_cup"]
    assert first.vocabulary.find_action("hold up") == 0
    assert (first.file_name, first.width, first.objects.tolist()) == ("é/1.jpg", 200, [1])
    assert (first.boxes.tolist(), len(second)) == ([ANNA, CUP], 0)


def test_the_vocabulary_is_what_the_file_holds(tmp_path):
    lines = [
        line("1.jpg", (ANNA, "wave", None, None), (ANNA, "Hold", "Tea Cup", CUP)),
        line("2.jpg", (ANNA, "hold", "tea_cup", CUP)),
    ]
    annotations = read_annotations(save(tmp_path / "a.jsonl", lines))
    vocabulary = annotations.vocabulary
    assert (annotations.protocol, annotations.exif) == ("pairs", True)
    assert vocabulary.objects == ("person", "Tea Cup")
    assert vocabulary.actions == (("Hold", None), ("wave", None))
    assert vocabulary.combinations == ((0, 1), (1, -1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"object": 1', '"object": 2', r"line 1: é/1.jpg: objects\[0\] is 2"),
        ('"object": 1', '"object": -1', r"line 1: é/1.jpg: .*>= 0.*object"),
        ('"subject": 0', '"subject": 1', "line 1: é/1.jpg: the subject .* 'café cup'"),
        ("[30, 40, 50, 60]", "[30, 40, 20, 20]", "line 1: é/1.jpg: box 1 .* not x, y, width"),
        ("[30, 40, 50, 60]", "[30, 40, 50]", r"line 1: é/1.jpg: .*length 4.*instances\[1\]"),
        ("[30, 40, 50, 60]", "[30, 40, 50, NaN]", "line 1: é/1.jpg: .*NaN"),
        ('"interactions"', '"interaction"', r"line 1: é/1.jpg: .*found \['interaction'\]"),
        ('"hold up"', '" "', "line 1: é/1.jpg: .*verb"),
        ('"2.jpg"}', '"2.j', "line 2: .*whole record"),
        ('"2.jpg"', '"é/1.jpg"', "é/1.jpg: the photo has 2 records"),
        (TEXT, "\n", "the file lists no photo"),
    ],
)
def test_a_bad_record_is_named(tmp_path, old, new, message):
    (tmp_path / "a.jsonl").write_text(TEXT.replace(old, new), "utf-8")
    with pytest.raises(HOIError, match=f"a.jsonl: {message}"):
        read_annotations(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", TEXT.encode("utf-16"), "not UTF-8"),
        ("a.jsonl", TEXT.encode("cp1252"), "not UTF-8"),
        ("a.jsonl.gz", gzip.compress(TEXT.encode())[:-20], "cut short"),
        ("a.json", json.dumps([GOOD]).encode(), "a line of its own"),
        ("a.json", json.dumps(GOOD, indent=2).encode(), "one record a line"),
        ("a.json", b'{"images": [], "categories": []}', "lists no photo"),
        ("a.json", b"[" * 100_000, "a.json"),
        ("a.json", b"[\n{},\n]", r"trailing comma in array \(line 3"),
        ("a.mat", b"MATLAB", "not a whole MATLAB file"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HOIError, match=message):
        read_annotations(tmp_path / name)


def test_a_ppdm_file_that_lost_a_name_is_not_taken_for_hoia(tmp_path):
    path = tmp_path / "a.json"
    write_ppdm(path, read_annotations(save(tmp_path / "a.jsonl", [GOOD])))
    path.write_bytes(path.read_bytes().replace(b',"name":"person"', b""))
    with pytest.raises(HOIError, match=r"record 1 .*`name` or `verb` is missing"):
        read_annotations(path)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(data_file, "MAX_BYTES", 100)
    with pytest.raises(HOIError, match="in one piece"):
        read_annotations(save(tmp_path / "a.jsonl", [GOOD]))


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("name", [*WRITERS, "upt.json"])
@given(data=st.data())
def test_any_damaged_value_is_read_or_named(tmp_path_factory, name, data):
    folder = tmp_path_factory.getbasetemp()
    path = folder / name
    if name in WRITERS:
        WRITERS[name](path, read_annotations(save(folder / "good.jsonl", [GOOD])))
    else:
        save(path, upt_hico({"a.jpg": [(0, ANNA, CUP)]}))
    content = json.loads(path.read_bytes())
    *parents, key = data.draw(st.sampled_from(list(places(content))[1:]))
    holder = content
    for parent in parents:
        holder = holder[parent]
    holder[key] = data.draw(st.sampled_from([None, -1, 7, 10**30, 1e308, "", "x", [], {}, [[]]]))
    path.write_text(json.dumps(content))
    try:
        (record,) = read_annotations(path).records
    except HOIError as error:
        assert name in str(error)
    else:
        assert len(record.to_dict()["interactions"]) <= 1


def test_hico_photos_with_a_foreign_class_say_that_they_lose_the_protocol(tmp_path, caplog):
    lines = [line("HICO_test2015_00000001.jpg", (ANNA, "juggle", "cup", CUP))]
    annotations = read_annotations(save(tmp_path / "a.jsonl", lines))
    assert (annotations.protocol, annotations.exif) == ("pairs", False)
    assert "The metric is pair mAP" in caplog.text
