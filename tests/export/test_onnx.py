import json

import numpy as np
import onnxruntime
import pytest
import tiny
from click.testing import CliRunner

from hoi_d2 import HOIPredictor, HOITrainer
from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.export import export_onnx

SIZES = [(96, 96), (160, 96), (96, 131)]
ONE_PASS = {"exact": True, "fast": True, "threshold": 0, "device": "cpu"}


@pytest.fixture(params=["edge", "close", "paper", "given boxes"])
def model(request, tmp_path, toy_data):
    if request.param in ("edge", "close"):
        return request.getfixturevalue(f"{request.param}_run")
    options = ["OUTPUT_DIR", str(tmp_path / "run"), "SOLVER.MAX_ITER", 3, "DATASETS.TEST", []]
    options += ["MODEL.HOI.SCORER.KEEP_RATIO", 0.0] + tiny.GIVEN * (request.param != "paper")
    HOITrainer(tiny.paper_config(*options)).train()
    return tmp_path / "run"


def test_onnx_runtime_gives_what_the_predictor_gives(model, tmp_path):
    arguments = ["export", "--model", str(model), "--output", str(tmp_path / "a.onnx")]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    assert "--overwrite" in CliRunner().invoke(main, arguments).output
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    predictor = HOIPredictor.from_pretrained(model, **ONE_PASS)
    objects = json.loads(session.get_modelmeta().custom_metadata_map["objects"])
    assert objects == list(predictor.vocabulary.objects)

    compared = 0
    for seed, size in enumerate(SIZES):
        image, labels = toy.draw_scene(np.random.default_rng(seed))
        photo, labels = np.array(image.resize(size)), labels.resized(*size)
        inputs, given = {"photo": photo}, None
        if not predictor.model.has_detector:
            given = labels.select_boxes(np.arange(len(labels.boxes))[seed // 2 :])  # or no person
            classes = [objects.index(given.vocabulary.objects[index]) for index in given.classes]
            inputs |= {"given_boxes": given.boxes.astype("f"), "given_classes": np.array(classes)}
        expected = predictor(photo, boxes=given)
        boxes, classes, _, subjects, rows, actions, scores = session.run(None, inputs)
        np.testing.assert_allclose(boxes, expected.boxes, atol=0.5)
        assert classes.tolist() == expected.classes.tolist()
        found = dict(zip(zip(subjects, rows, actions, strict=True), scores, strict=True))
        keys = zip(expected.subjects, expected.objects, expected.actions, strict=True)
        assert found == pytest.approx(dict(zip(keys, expected.scores, strict=True)), abs=5e-3)
        compared += len(found)
    assert compared


@pytest.mark.parametrize("phrases", ["kicks balls, running", "kick ball, playing a guitar"])
def test_free_phrases_are_exported_too(phrases, close_run, tmp_path):
    export_onnx(close_run, tmp_path / "a.onnx", phrases)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["phrases"]) == phrases.split(", ")
    predictor = HOIPredictor.from_pretrained(close_run, verbs=phrases, **ONE_PASS)
    scenes = [toy.draw_scene(np.random.default_rng(seed))[0] for seed in range(3)]
    photos = [np.array(scene.resize(size)) for scene, size in zip(scenes, SIZES, strict=True)]
    compared = 0
    for photo in [*photos, np.zeros((96, 96, 3), np.uint8)]:
        expected = predictor(photo)
        _, classes, _, _, rows, actions, scores = session.run(None, {"photo": photo})
        assert sorted(classes) == sorted(expected.classes)
        assert sorted(zip(actions, rows < 0, strict=True)) == sorted(
            zip(expected.actions, expected.objects < 0, strict=True)
        )
        np.testing.assert_allclose(scores, expected.scores, atol=5e-3)
        compared += len(scores)
    assert compared


def test_a_graph_that_is_right_at_one_size_only_is_not_written(edge_run, networks, tmp_path):
    tiny.write_deformable_model(edge_run, networks, tmp_path)
    arguments = ["export", "--model", str(tmp_path / "model"), "--output", str(tmp_path / "a.onnx")]
    assert "a photo of another size" in CliRunner().invoke(main, arguments).output
    assert not any(tmp_path.glob("*.onnx"))
