import json

import pytest
from labels import ANNA, BEN, CUP, line, load, run, save

PERSON, PHONE, CIGARETTE, FOOD = 1, 2, 3, 5
SMOKE, CALL, HOLD = 1, 2, 7


def photo(name, classes, *items):
    """Box 0 is Anna and box 1 her object. An item is (subject, object, verb[, score])."""
    boxes = [
        {"bbox": box, "category_id": f"{number}\n"}
        for box, number in zip((ANNA, CUP), classes, strict=True)
    ]
    keys = "subject_id", "object_id", "category_id", "score"
    rows = [dict(zip(keys, item, strict=False)) for item in items]
    if "score" in rows[0]:
        return {"file_name": name, "predictions": boxes, "hoi_prediction": rows}
    return {"file_name": name, "annotations": boxes, "hoi_annotation": rows}


@pytest.fixture
def truth(tmp_path):
    """As in the published files, one verb has the id 0 and one subject is no person."""
    photos = [
        photo("a.png", (PERSON, CIGARETTE), (0, 1, SMOKE), (0, 1, 0)),
        photo("b.png", (PERSON, PHONE), (0, 1, CALL)),
        photo("c.png", (FOOD, PHONE), (0, 1, HOLD)),
    ]
    return save(tmp_path / "test_hoia.json", photos)


@pytest.fixture
def found(tmp_path):
    """Smoke has AP 1. Call has 1/2, after a guess without an object. Hold has the wrong subject."""
    photos = [
        photo("a.png", (PERSON, CIGARETTE), (0, 1, SMOKE, 0.9), (0, 1, 11, 0.9)),
        photo("b.png", (PERSON, PHONE), (0, -1, CALL, 0.9), (0, 1, CALL, 0.8)),
        photo("c.png", (PERSON, PHONE), (0, 1, HOLD, 0.9)),
    ]
    return save(tmp_path / "found.json", photos)


def scores(truth, found, *options):
    result = run("evaluate", "--annotations", truth, "--predictions", found, "--json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


WANTED = {"hoia": pytest.approx({"map": 15, "annotated_classes": 50})}


def test_the_mean_is_over_all_ten_verbs_and_other_ids_are_skipped(truth, found, caplog):
    assert scores(truth, found) == WANTED
    assert "test_hoia.json: HOI-A has no verb with the category_id 0" in caplog.text
    assert "found.json: HOI-A has no verb with the category_id 11" in caplog.text


@pytest.mark.parametrize(("name", "to"), [("a.json", "ppdm"), ("a.jsonl", "jsonl")])
def test_a_conversion_reads_back_with_the_same_score(tmp_path, truth, found, name, to):
    run("data", "convert", truth, tmp_path / name, "--to", to)
    assert scores(tmp_path / name, found) == WANTED


def test_own_labels_with_its_names_are_hoia_only_on_request(tmp_path):
    call = ANNA, "call", "cell phone", CUP
    truth = save(tmp_path / "a.jsonl", [line("test_000001.png", call)])
    found = save(tmp_path / "p.jsonl", [line("test_000001.png", (*call, 0.5))])
    assert scores(truth, found) == {"pairs": {"map": 100}}
    assert scores(truth, found, "--protocol", "hoia")["hoia"]["map"] == 10


def test_a_submission_has_the_official_layout_and_the_same_score(tmp_path, truth):
    guesses = (ANNA, "smoke", "cigarette", CUP, 0.5), (BEN, "smoke", "pipe", CUP, 0.75)
    found = save(tmp_path / "p.jsonl", [line("test/a.png", *guesses)])
    before = scores(truth, found, "--ignore-unknown", "--submission", tmp_path / "s.json")
    first, second, _ = load(tmp_path / "s.json")
    assert second == {"file_name": "b.png", "predictions": [], "hoi_prediction": []}
    assert [box["category_id"] for box in first["predictions"]] == [PERSON, CIGARETTE, PERSON, 0]
    assert first["hoi_prediction"] == [
        {"subject_id": 0, "object_id": 1, "category_id": SMOKE, "score": 0.5},
        {"subject_id": 2, "object_id": 3, "category_id": SMOKE, "score": 0.75},
    ]
    assert before["hoia"]["map"] == 5
    assert scores(truth, tmp_path / "s.json", "--ignore-unknown") == before


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (photo("a.png", (PERSON, 12), (0, 1, SMOKE, 1)), "no object 'category_id 12'"),
        (photo("a.png", (PERSON, PHONE), (0, 2, CALL, 1)), "record 1: a.png: objects[0] is 2"),
        (photo("a.png", (PERSON, PHONE), (0, 1, CALL, 1), (0, 1, HOLD)), "field `score`"),
    ],
)
def test_a_faulty_submission_is_named(tmp_path, truth, wrong, message):
    found = save(tmp_path / "p.json", [wrong])
    result = run("evaluate", "--annotations", truth, "--predictions", found)
    assert (result.exit_code, message in result.output) == (1, True)


def test_its_ids_are_not_applied_to_other_annotations(tmp_path, found):
    truth = save(tmp_path / "a.jsonl", [line("a.png", (ANNA, "smoke", "cigarette", CUP))])
    assert "are for HOI-A" in run("evaluate", "--annotations", truth, "--predictions", found).output
