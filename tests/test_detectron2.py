"""The head under Detectron2's own model, trainer, predictor and config systems."""

import copy
import pickle
import re
import shutil

import numpy as np
import pytest
import tiny
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.evaluation import inference_on_dataset
from detectron2.modeling import GeneralizedRCNN, StandardROIHeads, build_model
from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.utils.events import EventStorage
from hypothesis import given
from hypothesis import strategies as st
from labels import records, triplets
from manual import blocks
from matplotlib.cbook import get_sample_data
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hoi_d2 import HOIError, HOIPredictor, HOITrainer, model_zoo, register_hoi_dataset, to_record
from hoi_d2.data import toy
from hoi_d2.data.translate import translate
from hoi_d2.inference.config_files import load_config
from hoi_d2.structures.interactions import predicted_instances

pytestmark = pytest.mark.usefixtures("toy_data")
BUILDING, PREDICTING, TRAINING = blocks("detectron2.md", "python")
SCENE, LABELS = toy.draw_scene(np.random.default_rng(0))
RESNET = [
    *("MODEL.RESNETS.DEPTH", 50, "MODEL.RESNETS.RES2_OUT_CHANNELS", 8),
    *("MODEL.RESNETS.WIDTH_PER_GROUP", 4, "MODEL.RESNETS.STEM_OUT_CHANNELS", 4),
    *("MODEL.RESNETS.NORM", "BN", "MODEL.WEIGHTS", ""),
]
DETECTORS = {
    "timm": lambda: tiny.paper_config(),
    "fpn": lambda: tiny.paper_config(
        *(*RESNET, "MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone", "MODEL.FPN.OUT_CHANNELS", 8),
        file="hico_gat_R_50_FPN.yaml",
    ),
    "cascade": lambda: tiny.paper_config(
        *("MODEL.ROI_HEADS.NAME", "HOICascadeROIHeads"),
        *("MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", True),
    ),
    "c4": lambda: tiny.paper_config(
        *(*RESNET, "MODEL.BACKBONE.NAME", "build_resnet_backbone"),
        *("MODEL.RPN.IN_FEATURES", ["res4"], "MODEL.ROI_HEADS.IN_FEATURES", ["res4"]),
        *("MODEL.ROI_HEADS.NAME", "HOIRes5ROIHeads"),
    ),
}


def test_the_manuals_model_is_a_stock_one(monkeypatch, tmp_path):
    monkeypatch.chdir(tiny.ROOT)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    exec(BUILDING, names := {})
    assert type(names["model"]) is GeneralizedRCNN
    assert isinstance(names["model"].roi_heads, StandardROIHeads)
    assert len(MetadataCatalog.get("hico_test").thing_classes) == 80


def test_the_manuals_default_predictor_runs_the_shipped_model(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copy(get_sample_data("grace_hopper.jpg", asfileobj=False), "photo.jpg")
    exec(PREDICTING, names := {})
    found = names["record"]
    ours = HOIPredictor.from_pretrained("hico", exact=True)("photo.jpg")
    assert found.to_dict()["interactions"][0]["verb"] == "wear"
    assert found.scores[0] == pytest.approx(ours.scores[0], abs=0.02)
    assert Image.open("overlay.jpg").size == (found.width, found.height) == (512, 600)


def test_the_manuals_default_trainer_trains_evaluates_and_draws(tmp_path):
    exec(TRAINING, names := {})
    options = "SOLVER.MAX_ITER", 4, "SOLVER.STEPS", [], "TEST.EVAL_PERIOD", 2, "VIS_PERIOD", 2
    trainer = names["Trainer"](tiny.paper_config(*options, "OUTPUT_DIR", str(tmp_path)))
    trainer.train()
    assert isinstance(trainer.optimizer, torch.optim.Adam)
    assert [step for _, step in trainer.storage.history("pairs/map").values()] == [1, 4]
    assert len(trainer.storage.history("loss_hoi").values()) == 4
    titles = EventAccumulator(str(tmp_path)).Reload().Tags()["images"]
    assert any("interactions" in title for title in titles)


def test_the_stock_mapper_is_refused(tmp_path):
    options = "SOLVER.MAX_ITER", 1, "SOLVER.STEPS", [], "OUTPUT_DIR", str(tmp_path)
    with pytest.raises(HOIError, match="HOIMapper"):
        DefaultTrainer(tiny.paper_config(*options)).train()


@pytest.mark.parametrize("detector", DETECTORS)
def test_the_stock_model_and_our_predictor_agree_on_any_detector(detector, tmp_path):
    cfg = DETECTORS[detector]()
    cfg.merge_from_list(["OUTPUT_DIR", str(tmp_path), "SOLVER.MAX_ITER", 2, "DATASETS.TEST", []])
    (trainer := HOITrainer(cfg)).train()
    assert type(trainer.model) is GeneralizedRCNN
    assert trainer.storage.history("loss_hoi").latest() > 0

    pixels = np.array(SCENE)
    stock = DefaultPredictor(model_zoo.get_config(tmp_path, trained=True))(pixels[..., ::-1])
    ours = HOIPredictor.from_pretrained(tmp_path, threshold=0)(pixels)
    assert len(ours)
    assert tiny.score_table(to_record(stock)) == pytest.approx(tiny.score_table(ours), abs=1e-5)


@pytest.mark.parametrize("kind", ["paper", "edge"])
@torch.no_grad()
def test_a_model_can_be_pickled_and_copied(kind, networks):
    torch.manual_seed(0)
    model = build_model(tiny.paper_config() if kind == "paper" else tiny.edge_config(networks))
    sample = tiny.sample(LABELS, SCENE, given=False)
    if kind == "edge":  # The tiny random detector finds nobody here.
        sample["boxes"] = translate(LABELS, model.vocabulary)
    expected = tiny.score_table(to_record(model.eval()([sample])[0]))
    assert expected
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert tiny.score_table(to_record(twin([sample])[0])) == expected


@given(records(scored=True), st.data())
def test_interactions_survive_selecting_and_rescaling(record, data):
    rows = data.draw(st.permutations(range(len(record.boxes))))[: data.draw(st.integers(0, 5))]
    chosen = predicted_instances(record)[torch.tensor(rows, dtype=torch.long)]
    found = to_record(detector_postprocess(chosen, 2 * record.height, 2 * record.width))
    kept = np.isin(record.subjects, rows) & np.isin(record.objects, [*rows, -1])
    expected = record.select_interactions(kept).resized(2 * record.width, 2 * record.height)
    assert triplets(found) == triplets(expected)


def test_a_detectors_weights_load_under_their_own_names(tmp_path):
    plain = "MODEL.ROI_HEADS.NAME", "StandardROIHeads", "MODEL.ROI_HEADS.NUM_CLASSES", 3
    detector, model = build_model(tiny.paper_config(*plain)), build_model(tiny.paper_config())
    DetectionCheckpointer(detector, str(tmp_path)).save("detector")
    DetectionCheckpointer(model).load(str(tmp_path / "detector.pth"))
    for name, weight in detector.state_dict().items():
        assert torch.equal(model.state_dict()[name], weight)


def test_the_lazy_config_trains_and_evaluates(tmp_path):
    labels = tiny.write_toy_data(tmp_path, 2, 3)
    labels.write_text(re.sub("ball|crate", "frisbee", labels.read_text()).replace("roll", "spin"))
    register_hoi_dataset("frisbees", labels, tmp_path)
    cfg = LazyConfig.load(model_zoo.get_config_file("lazy/hico_gat_R_50_FPN.py"))
    for loader in (cfg.dataloader.train, cfg.dataloader.test):
        loader.dataset.names, loader.num_workers = "frisbees", 0
        loader.mapper.preprocessing.short_sides = (96,)
    cfg.dataloader.train.total_batch_size = 2
    cfg.model.roi_heads.batch_size_per_image = 8
    cfg.model.proposal_generator.post_nms_topk = (8, 8)
    cfg.model.pixel_std = [57.0] * 3  # Random weights under frozen BatchNorm would overflow.

    torch.manual_seed(0)
    cfg.optimizer.params.model = model = instantiate(cfg.model)
    optimizer = instantiate(cfg.optimizer)
    with EventStorage():
        model(next(iter(instantiate(cfg.dataloader.train))))["loss_hoi"].backward()
    before = copy.deepcopy(model.roi_heads.graph_network.layers[0].linear.weight)
    optimizer.step()
    assert not torch.equal(model.roi_heads.graph_network.layers[0].linear.weight, before)
    assert instantiate(cfg.lr_multiplier)(0.3) == 0.7
    parts = cfg.dataloader.test, cfg.dataloader.evaluator
    assert "map" in inference_on_dataset(model, *map(instantiate, parts))["pairs"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["MODEL.HOI.GRAPH_NETWORK.NAME", "EdgeGAT"], "NodeProduct needs action logits"),
        (["MODEL.HOI.SCORER.NAME", "EdgeClassifier"], "NodeSoftMargin needs"),
        (["MODEL.HOI.LOSS.NAME", "EdgeSoftMargin"], "logits on the edges"),
        (["MODEL.HOI.APPEARANCE.HUMAN_CONTEXT", False], "nodes of one width"),
        (["MODEL.HOI.APPEARANCE.PATTERN_SIZE", 20], "multiple of 16"),
        (["MODEL.HOI.ENCODERS", []], "is empty"),
    ],
)
def test_parts_that_cannot_work_together_are_refused_as_the_config_is_read(options, message):
    with pytest.raises(HOIError, match=message):
        load_config(tiny.ROOT / "configs/hico_gat.yaml", options)
