"""`hoi-d2 train`."""

import json
import shlex

import numpy as np
import pytest
import tiny
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from hoi_d2 import HOIError, HOIPredictor, HOITrainer
from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.splitting import split_annotations
from hoi_d2.engine.calibration import fit_calibration
from hoi_d2.engine.finetune import FineTuning
from hoi_d2.evaluation import score_predictions
from hoi_d2.structures import pairwise_iou


def scenes(count, seed=0):
    random = np.random.default_rng(seed)
    return [toy.draw_scene(random)[1].replace(file_name=f"{n}.png") for n in range(count)]


@pytest.fixture
def train(edge_run, tmp_path):
    """Runs the command on toy photos whose ball is a ladder and whose verbs mean nothing."""
    labels = tiny.write_toy_data(tmp_path, 30, 7)
    text = labels.read_text().replace("ball", "ladder")
    labels.write_text(text.replace("lift", "blorp").replace("kick", "Zéd $x_$"), "utf-8")

    def run(*options):
        arguments = ["train", "--annotations", labels, "--images", tmp_path, "--model", edge_run]
        arguments += ["--output", tmp_path / "my model", "--exact", *options]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run


def test_an_unknown_object_stops_training_and_names_the_options(train, tmp_path):
    done = train()
    assert done.exit_code == 1
    assert "cannot find: ladder" in done.output
    assert "--detector train" in done.output
    assert not (tmp_path / "my model").exists()


def test_an_unknown_object_is_noticed_among_the_held_out_photos_too(edge_run, tmp_path):
    labels = tiny.write_toy_data(tmp_path, 30, 7)
    held = split_annotations(read_annotations(labels), 0.2, 0)[1].records[0].file_name
    renamed = [
        line.replace("ball", "ladder").replace("crate", "ladder") if f'"{held}"' in line else line
        for line in labels.read_text().splitlines()
    ]
    labels.write_text("\n".join(renamed))
    with pytest.raises(HOIError, match="cannot find: ladder"):
        FineTuning(read_annotations(labels), tmp_path, tmp_path / "run", str(edge_run)).run()


def test_given_boxes_train_any_names_and_the_printed_command_runs(train, tmp_path):
    done = train("--detector", "given")
    assert done.exit_code == 0
    assert "Zéd $x_$" in done.output
    command = shlex.split(done.output.splitlines()[-1])
    output = ["--exact", "--threshold", "0", "--output", str(tmp_path / "out")]
    assert CliRunner().invoke(main, [*command[1:], *output]).exit_code == 0
    files = ["--annotations", command[-1], "--predictions", str(tmp_path / "out/predictions.jsonl")]
    scores = json.loads(CliRunner().invoke(main, ["evaluate", *files, "--json"]).stdout)
    assert scores["pairs"]["map"] > 60
    predictor = HOIPredictor.from_pretrained(tmp_path / "my model", exact=True)
    assert predictor.model.roi_heads.calibration.tolist() != [1, 0]
    with pytest.raises(HOIError, match="no detector"):
        predictor(tmp_path / "7-0.png")
    assert "--overwrite" in train("--detector", "given").output


def test_a_detector_can_be_trained_jointly_for_new_objects(train, tmp_path):
    assert train("--detector", "train", "--epochs", 30).exit_code == 0
    predictor = HOIPredictor.from_pretrained(tmp_path / "my model", exact=True, threshold=0.3)
    ladder, is_found = predictor.vocabulary.find_object("ladder"), []
    for seed in range(100, 120):
        image, labels = toy.draw_scene(np.random.default_rng(seed))
        found = predictor(image)
        balls = labels.boxes[labels.classes == toy.VOCABULARY.find_object("ball")]
        overlaps = pairwise_iou(balls, found.boxes[found.classes == ladder])
        is_found += (overlaps >= 0.5).any(axis=1).tolist()
    assert len(is_found) >= 10
    assert np.mean(is_found) >= 0.7


def test_the_papers_model_can_be_fine_tuned_too(train, toy_data, tmp_path):
    options = "OUTPUT_DIR", str(tmp_path / "paper"), "SOLVER.MAX_ITER", 1, "DATASETS.TEST", []
    HOITrainer(tiny.paper_config(*options, *tiny.GIVEN)).train()
    done = train("--model", tmp_path / "paper", "--epochs", 1)
    assert done.exit_code == 0, done.output
    tuned = HOIPredictor.from_pretrained(tmp_path / "my model", exact=True)
    assert tuned.vocabulary.find_action("blorp") is not None


@given(st.integers(8, 40), st.integers(0, 99))
def test_the_split_loses_no_photo_and_no_verb(count, seed):
    records = scenes(count, seed)
    records += [records[0].select_boxes(np.arange(1)).replace(file_name="nothing.png")]
    fit, held = split_annotations(Annotations(records, toy.VOCABULARY), 0.3, seed)
    assert sorted(r.file_name for r in fit.records + held.records) == sorted(
        r.file_name for r in records
    )
    assert sum(map(len, held.records)) > 0
    assert {r.actions[0] for r in fit.records if len(r)} == {
        r.actions[0] for r in records if len(r)
    }


def test_too_few_labels_are_refused():
    with pytest.raises(HOIError, match="too few"):
        split_annotations(Annotations(scenes(1), toy.VOCABULARY), 0.2, 0)


def test_calibration_recovers_a_known_distortion():
    random, records = np.random.default_rng(0), scenes(1500)
    guesses = []
    for record in records:
        chance = random.uniform(0.02, 0.98)
        actions = (record.actions + (random.random() > chance)) % 4
        guesses.append(record.replace(actions=actions, scores=[expit(2 * logit(chance) + 1)]))
    evaluation = score_predictions(Annotations(records, toy.VOCABULARY), guesses)
    assert fit_calibration(evaluation) == pytest.approx((0.5, -0.5), abs=0.1)
