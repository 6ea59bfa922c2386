"""The shipped models on real photos. These tests download the three frozen networks."""

import json
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest
from matplotlib.cbook import get_sample_data

from hoi_d2 import HOIPredictor
from hoi_d2.data.formats import read_annotations
from hoi_d2.evaluation import score_predictions
from hoi_d2.inference.model_folder import MODEL_ZOO, SHIPPED_MODELS

PORTRAIT = str(get_sample_data("grace_hopper.jpg", asfileobj=False))


@pytest.fixture(scope="module")
def hico():
    return HOIPredictor.from_pretrained("hico", device="cpu")


def top(record):
    names = record.vocabulary
    return str(names.actions[record.actions[0]]), names.objects[record.object_classes[0]]


@pytest.mark.parametrize(("name", "classes"), list(zip(SHIPPED_MODELS, (600, 218), strict=True)))
def test_each_head_is_small_and_has_a_card(name, classes):
    assert sum(path.stat().st_size for path in (MODEL_ZOO / name).iterdir()) < 6e6
    assert (MODEL_ZOO / name / "README.md").exists()
    assert len(HOIPredictor.from_pretrained(name).vocabulary.combinations) == classes


def test_the_demo_photo_shows_someone_wearing_a_tie_fast_and_exact_alike(hico):
    fast = hico(PORTRAIT)
    exact = HOIPredictor.from_pretrained("hico", device="cpu", exact=True)(PORTRAIT)
    assert top(fast) == top(exact) == ("wear", "tie")
    assert fast.scores[0] == pytest.approx(exact.scores[0], abs=0.1)


def test_a_second_run_uses_no_network_and_loads_no_text_tower(hico, tmp_path):
    hico(PORTRAIT)
    script = (
        "import sys\n"
        "def refuse(event, _):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo'): raise SystemExit(event)\n"
        "sys.addaudithook(refuse)\n"
        "from hoi_d2.cli import main\n"
        "main(standalone_mode=False)\n"
        "assert not {'transformers', 'timm', 'sympy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "predict", PORTRAIT, "--output", tmp_path]
    subprocess.run([*command, "--device", "cpu"], check=True)
    assert json.loads((tmp_path / "predictions.jsonl").read_text())["interactions"]


def test_a_phrase_that_was_never_trained_finds_its_pair(hico):
    assert hico.vocabulary.find_action("sport") is None
    found = hico.with_verbs("sport tie, eat tie, feed giraffe")(PORTRAIT, threshold=0)
    assert top(found) == ("sport", "tie")
    assert found.scores[0] > 3 * found.scores[found.actions > 0].max()


def test_free_phrases_tell_what_the_portrait_shows_from_what_it_does_not(hico):
    true, false = ["wearing a hat", "Wears a tie"], ["playing the guitar", "running", "blorf tie"]
    line = hico.with_verbs(true + false)(PORTRAIT).to_dict()
    found = {item["phrase"]: item["object"] for item in line["interactions"]}
    assert set(found) == set(true)
    hat, tie = (line["instances"][found[phrase]] for phrase in true)
    assert (hat["label"], tie["label"]) == ("hat", "tie")
    assert hat["box"][3] < line["height"] / 2 < tie["box"][3]


@pytest.fixture(scope="module")
def scorer(real_data):
    path = real_data.parent / "tools/score_vcoco_mini.py"
    if not path.exists():
        pytest.skip("The data folder has no independent scorer beside it")
    return SimpleNamespace(**runpy.run_path(str(path)))


def test_our_pair_map_agrees_with_the_independent_scorer(real_data, scorer, tmp_path):
    content = json.loads((real_data / "vcoco-mini/dev.json").read_bytes())
    content |= {key: content[key][:20] for key in ("annotations", "images")}
    (tmp_path / "few.json").write_text(json.dumps(content))
    annotations = read_annotations(tmp_path / "few.json")
    photos = [real_data / "vcoco-mini/images" / record.file_name for record in annotations.records]
    records = HOIPredictor.from_pretrained("vcoco", threshold=0)(photos)
    theirs = scorer.score(content, [record.to_dict() for record in records])["pair_map"]
    assert score_predictions(annotations, records).metrics()["pairs"]["map"] == pytest.approx(
        theirs, abs=0.01
    )
    assert theirs > 40


@pytest.mark.parametrize(
    ("name", "fast", "expected", "precision"),
    [("vcoco", False, 59.1, 0.71), ("hico", True, 51.9, 0.68)],
)
def test_each_model_has_its_documented_accuracy(name, fast, expected, precision, real_data, scorer):
    content = json.loads((real_data / "vcoco-mini/dev.json").read_bytes())
    photos = [real_data / "vcoco-mini/images" / e["file_name"] for e in content["annotations"]]
    records = HOIPredictor.from_pretrained(name, threshold=0, fast=fast).stream(photos)
    scores = scorer.score(content, [record.to_dict() for record in records])
    # Int8 rounds differently on each kind of processor.
    assert scores["pair_map"] == pytest.approx(expected, abs=1.2)
    assert scores["precision_at_0.5"] == pytest.approx(precision, abs=0.04)
