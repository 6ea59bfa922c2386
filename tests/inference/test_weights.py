"""No weights file gives a model with random layers, and none can run code."""

import json
import os
import pickle
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch
from detectron2.engine import CallbackHook
from detectron2.modeling import build_model

from hoi_d2 import HOIError, HOIPredictor, HOITrainer
from hoi_d2.data import toy
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.loading import load_trained_model
from hoi_d2.inference.weights import load_weights

pytestmark = pytest.mark.usefixtures("toy_data")

FPN = [
    *("MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone", "MODEL.RESNETS.DEPTH", 18),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.FPN.OUT_CHANNELS", 8),
    *("MODEL.RESNETS.OUT_FEATURES", ["res4", "res5"], "MODEL.FPN.IN_FEATURES", ["res4", "res5"]),
    *("MODEL.RPN.IN_FEATURES", ["p4", "p5"], "MODEL.ROI_HEADS.IN_FEATURES", ["p4", "p5"]),
]
PLAIN_DETECTOR = [
    *("MODEL.META_ARCHITECTURE", "GeneralizedRCNN", "MODEL.ROI_HEADS.NAME", "StandardROIHeads"),
    *("MODEL.ROI_HEADS.NUM_CLASSES", 3),
]


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def folder(edge_run, tmp_path):
    return shutil.copytree(edge_run, tmp_path / "model")


@pytest.mark.parametrize("name", ["zoo.pkl", "detector.pth"])
def test_detectron2_fpn_weights_start_training_but_cannot_predict(name, tmp_path):
    detector = build_model(tiny.paper_config(*FPN, *PLAIN_DETECTOR)).state_dict()
    path = tmp_path / name
    if name == "zoo.pkl":
        arrays = {key: value.numpy() for key, value in detector.items()}
        path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Model Zoo"}, protocol=2))
    else:
        torch.save({"model": detector}, path)
    options = "MODEL.WEIGHTS", str(path), "OUTPUT_DIR", str(tmp_path / "run"), "SOLVER.MAX_ITER", 1
    cfg = tiny.paper_config(*FPN, *options, "MODEL.HOI.FREEZE_DETECTOR", True)
    trainer = HOITrainer(cfg)
    trainer.train()
    trained = trainer.model.state_dict()
    for key, value in detector.items():
        assert torch.equal(trained[key], value)
    assert not trainer.data_loader.mapper.needs_image
    with pytest.raises(HOIError, match=r"roi_heads\..* is missing"):
        load_trained_model(cfg)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: dict(list(weights.items())[1:]), "is missing"),
        (lambda weights: weights | {"roi_heads.calibration": torch.ones(3)}, r"is \(3,\), not"),
        (lambda weights: weights | {"extra": torch.ones(1)}, "no place"),
        (lambda weights: {"other": torch.ones(1)}, "another model"),
    ],
)
def test_weights_that_do_not_fit_are_refused(damage, message, tmp_path):
    model = build_model(tiny.paper_config())
    torch.save(damage(model.state_dict()), path := tmp_path / "weights.pth")
    with pytest.raises(HOIError, match=message):
        load_weights(model, str(path))


def test_only_the_declared_parts_may_start_fresh(tmp_path):
    model = build_model(tiny.paper_config())
    weights = {k: v for k, v in model.state_dict().items() if k.startswith("backbone")}
    torch.save(weights, path := tmp_path / "backbone.pth")
    with pytest.raises(HOIError, match=r"proposal_generator\..* is missing"):
        load_weights(model, str(path), ["roi_heads"])
    load_weights(model, str(path), ["roi_heads", "proposal_generator"])


@pytest.mark.parametrize("weights", ["", "absent.pth"])
def test_inference_without_weights_is_refused(weights):
    with pytest.raises(HOIError, match="weights"):
        load_trained_model(tiny.paper_config("MODEL.WEIGHTS", weights))


@pytest.mark.parametrize("name", ["a.pkl", "a.pth", "a.safetensors"])
def test_weights_cannot_run_code(name, tmp_path):
    content = {"model": {"weight": MakesAFolder(tmp_path / "ran")}, "__author__": "someone"}
    with open(tmp_path / name, "wb") as file:
        (torch.save if name == "a.pth" else pickle.dump)(content, file)
    with pytest.raises(HOIError, match="not loaded"):
        load_weights(torch.nn.Linear(1, 1), str(tmp_path / name))
    assert not (tmp_path / "ran").exists()


def test_configs_cannot_run_code_even_through_a_base(tmp_path):
    call = f"!!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']"
    (tmp_path / "base.yaml").write_text(f"SEED: {call}")
    (tmp_path / "child.yaml").write_text("_BASE_: base.yaml")
    with pytest.raises(HOIError, match=r"child\.yaml"):
        load_config(tmp_path / "child.yaml")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["", "_BASE_: bad.yaml", "NO_SUCH: 1", "SEED: [", "SEED: x"])
def test_a_broken_config_is_named(text, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(HOIError, match=r"bad\.yaml"):
        load_config(tmp_path / "bad.yaml")


@pytest.mark.parametrize("path", sorted(tiny.ROOT.glob("configs/**/*.yaml")), ids=lambda p: p.stem)
def test_every_config_loads_with_a_backbone_and_a_schedule_that_exist(path):
    cfg = load_config(path)
    assert cfg.SOLVER.LR_SCHEDULER_NAME in ("WarmupMultiStepLR", "WarmupCosineLR")
    frozen = cfg.MODEL.HOI.FEATURES.NAME in ("PretrainedFeatures", "CloseFeatures")
    backbone = "build_resnet_fpn_backbone" if "FPN" in path.stem else "build_vgg16_backbone"
    assert frozen or backbone == cfg.MODEL.BACKBONE.NAME


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("format.json", json.dumps({"version": 3}), "format version 3.*Upgrade"),
        ("format.json", "{}", "format version"),
        ("config.yaml", "_BASE_: other.yaml", "flat config"),
        ("vocabulary.json", "[]", "not a vocabulary"),
        ("model.safetensors", "cut short", "damaged"),
    ],
)
def test_a_bad_model_folder_is_refused(folder, file_name, text, message):
    (folder / file_name).write_text(text)
    with pytest.raises(HOIError, match=message):
        HOIPredictor.from_pretrained(folder)


def test_a_model_loads_from_a_downloaded_hub_repository(folder, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--someone--toy"
    shutil.copytree(folder, repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert HOIPredictor.from_pretrained("someone/toy").vocabulary.find_action("lift") is not None
    with pytest.raises(HOIError, match="first use needs a network"):
        HOIPredictor.from_pretrained("someone/other")


def test_a_folder_that_holds_no_finished_model_is_explained(folder):
    (folder / "model.safetensors").unlink()
    with pytest.raises(HOIError, match="--resume"):
        HOIPredictor.from_pretrained(folder)
    (folder / "format.json").unlink()
    with pytest.raises(HOIError, match="output folder of a training run"):
        HOIPredictor.from_pretrained(folder)


@pytest.mark.parametrize("timeout", ["10", "2000000000"])
def test_a_first_use_without_a_network_gets_one_message(timeout, tmp_path):
    (tmp_path / "a.jpg").touch()
    script = "from hoi_d2.cli import main; main()"
    # A port that is ours, and on which nothing listens.
    with socket.create_server(("127.0.0.1", 0)) as closed:
        hub = f"http://127.0.0.1:{closed.getsockname()[1]}"
    settings = {"HF_ENDPOINT": hub, "HF_HUB_ETAG_TIMEOUT": timeout}
    done = subprocess.run(
        [sys.executable, "-c", script, "predict", "a.jpg"],
        env={"HF_HOME": str(tmp_path), "PATH": os.environ["PATH"]} | settings,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "Connection refused" in message and "first use needs a network" in message


@pytest.mark.parametrize("proxy", ["http", "socks5"])
def test_a_proxy_that_does_not_answer_gets_one_message(proxy, tmp_path):
    (tmp_path / "a.jpg").touch()
    with socket.create_server(("127.0.0.1", 0)) as closed:
        address = f"127.0.0.1:{closed.getsockname()[1]}"
    settings = {"HF_ENDPOINT": f"http://{address}", "ALL_PROXY": f"{proxy}://{address}"}
    done = subprocess.run(
        [sys.executable, "-m", "hoi_d2", "predict", "a.jpg"],
        env={"HF_HOME": str(tmp_path), "PATH": os.environ["PATH"], **settings},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and "proxy settings" in message


def test_a_new_upload_to_the_hub_changes_no_stored_model(networks, tmp_path, monkeypatch):
    def upload(revision, source):
        shutil.copytree(networks / source, repository / "snapshots" / revision)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(revision)

    def scores():
        predictor = HOIPredictor.from_pretrained(tmp_path / "run", exact=True, threshold=0)
        return predictor(image, boxes=labels).scores.tolist()

    repository = tmp_path / "hub/models--someone--tower"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    image, labels = toy.draw_scene(np.random.default_rng(0))
    upload("a" * 40, "dino")
    options = "MODEL.HOI.FEATURES.SOURCE", "someone/tower", "OUTPUT_DIR", str(tmp_path / "run")
    HOITrainer(tiny.edge_config(networks, *options, *tiny.GIVEN, "SOLVER.MAX_ITER", 4)).train()
    before = scores()
    upload("b" * 40, "timm")
    assert f"someone/tower@{'a' * 40}" in (tmp_path / "run/config.yaml").read_text()
    assert scores() == before


def test_the_folder_of_an_interrupted_run_is_refused(networks, tmp_path):
    def interrupt(trainer):
        if trainer.iter == 3:
            raise KeyboardInterrupt

    options = "OUTPUT_DIR", str(tmp_path), "SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", 1
    cfg = tiny.edge_config(networks, *options, "TEST.KEEP_BEST", True, "TEST.EVAL_PERIOD", 1)
    trainer = HOITrainer(cfg)
    trainer.register_hooks([CallbackHook(after_step=interrupt)])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert (tmp_path / "model.safetensors").exists()
    with pytest.raises(HOIError, match=r"has not finished.*--resume"):
        HOIPredictor.from_pretrained(tmp_path)
    HOITrainer(cfg, resume=True).train()
    assert HOIPredictor.from_pretrained(tmp_path, exact=True).vocabulary.find_action("lift")
