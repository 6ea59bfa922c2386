import json

import numpy as np
import pytest
import tiny
from click.testing import CliRunner

from hoi_d2 import HOIPredictor
from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.video import find_events, predict_video

IMAGE, LABELS = toy.draw_scene(np.random.default_rng(3))
THING = LABELS.vocabulary.objects[LABELS.classes[1]]
PHRASES = [f"Kicks the {THING}", f"tickling a {THING}", "running", "playing the guitar"]


@pytest.fixture(scope="module")
def predictor(close_run):
    return HOIPredictor.from_pretrained(close_run, exact=True, threshold=0, device="cpu")


def scores_of(record, phrase):
    rows = record.actions == record.vocabulary.phrases.index(phrase)
    return {key[:2]: s for key, s in tiny.score_table(record.select_interactions(rows)).items()}


def test_each_kind_of_phrase_is_answered_as_typed(predictor):
    line = predictor.with_verbs(PHRASES)(IMAGE, boxes=LABELS).to_dict()
    labels = dict(enumerate(instance["label"] for instance in line["instances"]))
    found = {(i["phrase"], i["verb"], labels.get(i["object"])) for i in line["interactions"]}
    assert {phrase for phrase, *_ in found} == set(PHRASES)
    assert found >= {(PHRASES[0], "kick", THING), (PHRASES[3], "play", "guitar")}
    assert {row for row in found if row[0] == "running"} == {("running", "run", None)}
    assert {labels[item["subject"]] for item in line["interactions"]} == {"person"}


@pytest.mark.parametrize("phrase", PHRASES)
def test_a_score_does_not_depend_on_the_other_phrases(phrase, predictor):
    others = ["tickle crate", "hold violin", *PHRASES, "kick ball"]
    alone, together = (predictor.with_verbs(p)(IMAGE, boxes=LABELS) for p in (phrase, others))
    assert scores_of(alone, phrase)
    assert scores_of(together, phrase) == pytest.approx(scores_of(alone, phrase), rel=1e-3)


def test_a_verb_of_the_users_own_keeps_its_trained_score(predictor):
    names = predictor.vocabulary
    action = next(a for a in names.actions if hico_vocabulary().find_action(*a) is None)
    plain = predictor(IMAGE, boxes=LABELS)
    rows = np.flatnonzero(plain.actions == names.find_action(*action))
    phrase = f"{action} {names.objects[plain.object_classes[rows[0]]]}"
    asked = predictor.with_verbs(phrase)(IMAGE, boxes=LABELS)
    assert asked.scores[0] == pytest.approx(plain.scores[rows[0]], rel=1e-4)


def test_a_photo_without_people_has_no_phrases(predictor):
    things = LABELS.select_boxes(LABELS.classes != LABELS.vocabulary.person)
    record = predictor.with_verbs(PHRASES)(IMAGE, boxes=things, attention=True)
    assert (len(record), len(record.boxes)) == (0, len(things.boxes))


def test_attention_covers_the_new_boxes(predictor):
    record = predictor.with_verbs(PHRASES)(IMAGE, boxes=LABELS, attention=True)
    assert len(record.attention.graph) == len(record.attention.maps) == len(record.boxes)
    assert len(record.boxes) > len(LABELS.boxes)


@pytest.mark.parametrize(("fast", "expected"), [(None, True), (True, True), (False, False)])
def test_video_takes_one_pass_unless_told_otherwise(fast, expected, close_run):
    def load(fast):
        return HOIPredictor.from_pretrained(close_run, exact=True, fast=fast, verbs="running")

    photos = {fast: load(fast)(IMAGE, threshold=0) for fast in (True, False)}
    assert tiny.score_table(photos[True]) != tiny.score_table(photos[False])
    records = [record for _, record in predict_video(load(fast), [IMAGE] * 3, threshold=0)]
    assert records[1].scores.max() == pytest.approx(photos[expected].scores.max(), rel=1e-4)
    assert {event.phrase for event in find_events(records, min_duration=0)} == {"running"}


def test_the_command_passes_fast_and_phrases_on(close_run, tmp_path):
    IMAGE.save(photo := tmp_path / "a.png")
    options = "--model", close_run, "--exact", "--fast", "--threshold", 0, "--verbs", "Runs; waves"
    arguments = ["predict", photo, *options, "--output", tmp_path / "out"]
    assert "Runs" in CliRunner().invoke(main, list(map(str, arguments))).output
    line = json.loads((tmp_path / "out/predictions.jsonl").read_bytes())
    same = HOIPredictor.from_pretrained(close_run, exact=True, fast=True, verbs="Runs; waves")
    assert line["interactions"] == same(photo, threshold=0).to_dict()["interactions"]
