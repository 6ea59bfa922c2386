"""Release 0.1.0 wrote the two model folders here, and their predictions on two toy scenes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from hoi_d2 import HOIError, HOIPredictor, HOITrainer, to_record
from hoi_d2.data import toy
from hoi_d2.data.formats import read_annotations
from hoi_d2.inference.model_folder import model_config
from hoi_d2.inference.weights import read_checkpoint

HERE = Path(__file__).parent
# The options on hico_gat.yaml with which the paper's model was trained, in that release's terms.
OPTIONS = [
    *("MODEL.TIMM.ARCHITECTURE", "test_efficientnet", "MODEL.ANCHOR_GENERATOR.SIZES", [[20, 36]]),
    *("MODEL.HOI.GRAPH_NETWORK.WIDTH", 8, "MODEL.HOI.BOXES.SCORE_THRESH", 0.3),
    *("MODEL.HOI.APPEARANCE.WIDTH", 4, "MODEL.HOI.APPEARANCE.GATE_WIDTH", 4),
    *("MODEL.HOI.APPEARANCE.PATTERN_SIZE", 0, "DATASETS.TEST", []),
    *("SOLVER.LR_FACTORS", [["backbone", 0.5], ["box_source", 0.5]]),
]


def scenes(name):
    """Each scene as an RGB array, with its annotations and the stored prediction."""
    stored = read_annotations(HERE / f"{name}.jsonl", keep_scores=True).records
    for seed, expected in zip((100, 101), stored, strict=True):
        image, labels = toy.draw_scene(np.random.default_rng(seed))
        yield np.array(image.resize((120, 120))), labels.resized(120, 120), expected


def assert_same(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=100 * tolerance)
    np.testing.assert_allclose(found.box_scores, expected.box_scores, atol=tolerance)
    ours, theirs = (record.to_dict()["interactions"] for record in (found, expected))
    assert ours == [pytest.approx(item, abs=tolerance) for item in theirs]


@pytest.mark.parametrize("name", ["paper", "edge"])
def test_a_model_folder_predicts_as_it_did(name):
    predictor = HOIPredictor.from_pretrained(HERE / name, device="cpu", threshold=0)
    for pixels, labels, expected in scenes(name):
        assert_same(predictor(pixels, boxes=labels if name == "edge" else None), expected)


@pytest.mark.parametrize("stock", [False, True])
def test_a_checkpoint_predicts_as_it_did_under_todays_config(stock):
    cfg = tiny.paper_config(*OPTIONS, "MODEL.WEIGHTS", str(HERE / "paper/model_final.pth"))
    cfg.MODEL.HOI.SCORE_THRESH, cfg.INPUT.MIN_SIZE_TEST = 0.0, 96
    for pixels, _, expected in scenes("paper"):
        if stock:
            # Detectron2 resizes with Pillow, which rounds a little differently.
            assert_same(to_record(DefaultPredictor(cfg)(pixels[..., ::-1])), expected, 0.01)
        else:
            assert_same(HOIPredictor(cfg)(pixels), expected)


@pytest.mark.usefixtures("toy_data")
def test_a_run_resumes_with_its_optimiser(tmp_path):
    folder = shutil.copytree(HERE / "paper", tmp_path / "run")
    cfg = tiny.paper_config(*OPTIONS, "OUTPUT_DIR", str(folder), "SOLVER.MAX_ITER", 252)
    HOITrainer(cfg, resume=True).train()
    state = read_checkpoint(str(folder / "model_final.pth"))["optimizer"]["state"]
    assert {int(weight["step"]) for weight in state.values()} == {252}
    assert len(HOIPredictor.from_pretrained(folder, threshold=0)(next(scenes("paper"))[0]))


def test_an_interrupted_run_is_not_taken_for_a_finished_one(tmp_path):
    folder = shutil.copytree(HERE / "paper", tmp_path / "run")
    (folder / "last_checkpoint").write_text("model_0000099.pth")
    with pytest.raises(HOIError, match="has not finished"):
        model_config(folder)


@pytest.mark.usefixtures("toy_data")
def test_a_checkpoint_without_its_folder_predicts_as_it_did(tmp_path):
    options = *OPTIONS, "MODEL.HOI.VOCABULARY", str(HERE / "paper/vocabulary.json")
    path = shutil.copy(HERE / "paper/model_final.pth", str(tmp_path))
    predictor = HOIPredictor(tiny.paper_config(*options, "MODEL.WEIGHTS", path))
    pixels, _, expected = next(scenes("paper"))
    assert_same(predictor(pixels, threshold=0), expected)
    # A model that was built without knowing its weights must not take them with a mere warning.
    with pytest.raises(HOIError, match="literal"):
        DetectionCheckpointer(build_model(tiny.paper_config(*options))).load(path)


def test_old_weights_bring_their_settings_but_options_come_first():
    weights = "MODEL.WEIGHTS", str(HERE / "paper")
    for options, overlap in ((weights, 0.5), ((*weights, "MODEL.HOI.BOXES.NMS_THRESH", 0.4), 0.4)):
        hoi = tiny.paper_config(*options, file="vcoco_gat_frozen.yaml").MODEL.HOI
        assert overlap == hoi.BOXES.NMS_THRESH
        assert not (hoi.BOXES.VOTING or hoi.GRAPH.OBJECT_COPIES or hoi.GRAPH_NETWORK.SKIP)


@pytest.mark.usefixtures("toy_data")
def test_a_new_run_inside_an_old_runs_folder_has_todays_reading(tmp_path):
    folder = shutil.copytree(HERE / "paper", tmp_path / "run") / "second"
    trainer = HOITrainer(tiny.paper_config("OUTPUT_DIR", str(folder)), resume=True)
    assert trainer.cfg.MODEL.HOI.GRAPH_NETWORK.SKIP
