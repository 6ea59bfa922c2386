"""The CUDA path, on a GPU if there is one, and otherwise on a pretended one."""

from contextlib import nullcontext

import numpy as np
import pytest
import tiny
import torch
from click.testing import CliRunner
from pretend_gpu import pretend_gpu

from hoi_d2 import HOIPredictor, HOITrainer
from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.data.images import photos_in
from hoi_d2.modeling.boxes.sources import TransformersDetector
from hoi_d2.search import search

IMAGE, LABELS = toy.draw_scene(np.random.default_rng(0))
PHRASES = "running, kick ball, playing the guitar"
gpu = nullcontext if torch.cuda.is_available() else pretend_gpu


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """Stored features would hide the code that makes them."""
    monkeypatch.setenv("HOI_D2_CACHE", str(tmp_path / "cache"))


def test_device_mistakes_are_caught():
    with gpu():
        here, there = torch.zeros(2).long(), torch.nn.Linear(2, 2).to("cuda").bias.long()
        assert there[here].is_cuda and (there + here[0]).cpu().numpy().shape == (2,)
        for mistake in lambda: here + there, lambda: here[there], there.numpy:
            with pytest.raises((RuntimeError, TypeError), match="device"):
                mistake()


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 5e-3), (False, 5e-2)])
def test_a_gpu_gives_what_the_cpu_gives(edge_run, exact, tolerance):
    cpu = HOIPredictor.from_pretrained(edge_run, device="cpu", exact=True, threshold=0)
    expected = tiny.score_table(cpu(IMAGE, boxes=LABELS))
    with gpu():
        predictor = HOIPredictor.from_pretrained(edge_run, exact=exact, threshold=0)
        assert predictor.model.device.type == "cuda"
        for record in predictor([IMAGE] * 3, boxes=[LABELS] * 3, attention=True):
            assert tiny.score_table(record) == pytest.approx(expected, abs=tolerance)
        assert len(predictor(IMAGE).boxes)


@pytest.mark.parametrize("fast", [False, True])
def test_close_looks_tiles_phrases_and_search(close_run, fast, tmp_path, monkeypatch):
    def with_a_person(detector, photos, detect=TransformersDetector.forward):
        person = [label.lower() for label in detector.labels].index("person")
        for found in (outputs := detect(detector, photos)):
            found["boxes"][0] = found["boxes"].new_tensor([0.3, 0.2, 0.6, 0.8])
            found["labels"][0], found["scores"][0] = person, 0.999
        return outputs

    monkeypatch.setattr(TransformersDetector, "forward", with_a_person)
    IMAGE.save(tmp_path / "a.png")
    with gpu():
        predictor = HOIPredictor.from_pretrained(close_run, fast=fast, threshold=0)
        for each in predictor, predictor.with_verbs(PHRASES), predictor.for_video():
            first, panorama, last = each([IMAGE, np.hstack([IMAGE] * 3), IMAGE])
            assert len(first) and len(last) and (fast or len(panorama))
            assert len(each(IMAGE, boxes=LABELS))
        hits = search(tmp_path, PHRASES, predictor=predictor).by_phrase()
        assert hits["running"] and hits["playing the guitar"]


@pytest.mark.parametrize("model", ["paper", "edge"])
def test_training_with_mixed_precision_resumes(model, networks, toy_data, tmp_path):
    def trainer(steps):
        options = "MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", True, "MODEL.HOI.EXACT", False
        options += "SOLVER.MAX_ITER", steps, "OUTPUT_DIR", str(tmp_path / "run")
        options += "SOLVER.CHECKPOINT_PERIOD", 1
        if model == "paper":
            return HOITrainer(tiny.paper_config(*options), resume=True)
        options += "MODEL.HOI.BOXES.APPEND_GROUND_TRUTH", True, *tiny.close_options(networks)
        return HOITrainer(tiny.edge_config(networks, *options), resume=True)

    with gpu():
        trainer(2).train()
        resumed = trainer(3)
        assert resumed.start_iter == 2 and resumed.model.device.type == "cuda"
        assert resumed.train()
    assert len(
        HOIPredictor.from_pretrained(tmp_path / "run", exact=True)(IMAGE, boxes=LABELS).boxes
    )


@pytest.mark.parametrize("labels", ["boxes", "folders"])
def test_fine_tuning_and_export(labels, close_run, tmp_path):
    annotations = tiny.write_toy_data(photos := tmp_path / "photos", 12, 5)
    if labels == "folders":
        for number, photo in enumerate(photos_in(photos)):
            (folder := tmp_path / "sorted" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            photo.rename(folder / photo.name)
        annotations = tmp_path / "sorted"
    else:
        annotations.write_text(annotations.read_text().replace("crate", "pallet"))
    model = tmp_path / "model"
    with gpu():
        for command in (
            ["train", "--annotations", annotations, "--model", close_run, "--output", model],
            [
                "predict",
                annotations.parent if labels == "boxes" else annotations,
                "--model",
                model,
                "--output",
                tmp_path / "out",
            ],
            ["export", "--model", model, "--output", tmp_path / "model.onnx"],
        ):
            result = CliRunner().invoke(main, list(map(str, command)), catch_exceptions=False)
            assert result.exit_code == 0, result.output
    assert len((tmp_path / "out/predictions.jsonl").read_text().splitlines()) == 12
