"""The trainer, in this process."""

import itertools
import json
import os
import resource
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import tiny
import torch
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import convert_to_coco_json, register_coco_instances
from PIL import Image
from safetensors.torch import load_file, save_file

from hoi_d2 import HOIError, HOIPredictor, HOITrainer, register_hoi_dataset
from hoi_d2.data.catalog import get_annotations
from hoi_d2.engine.solver import in_iterations
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.model_folder import MODEL_FILES
from hoi_d2.inference.weights import read_checkpoint
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork

pytestmark = pytest.mark.usefixtures("toy_data")


def in_folder(folder, steps=3):
    return "OUTPUT_DIR", str(folder), "SOLVER.MAX_ITER", steps


def test_the_papers_schedule_is_in_epochs_and_max_iter_overrides_it():
    cfg = load_config(tiny.ROOT / "configs/hico_gat.yaml")

    def rates(samples):
        solved = in_iterations(cfg, samples)
        optimizer = HOITrainer.build_optimizer(solved, torch.nn.Linear(1, 1))
        scheduler, found = HOITrainer.build_lr_scheduler(solved, optimizer), []
        for scheduler.last_epoch in range(solved.SOLVER.MAX_ITER):
            found.append(scheduler.get_lr()[0])
        return found

    cfg.SOLVER.LR_FACTORS = ()
    whole = rates(38_000)
    assert len(whole) == 24 * 3800
    picked = [whole[i] for i in (0, 22_799, 22_800, 45_600, -1)]
    assert picked == pytest.approx([1e-3, 1e-3, 7e-4, 4.9e-4, 3.43e-4])
    cfg.SOLVER.MAX_ITER = 100
    assert rates(2)[24:26] == pytest.approx([1e-3, 7e-4])


def test_the_papers_head_learns_the_toy_verbs_through_its_backbone(tmp_path):
    cfg = tiny.paper_config(
        *in_folder(tmp_path, 400),
        *("DATASETS.TRAIN", ["toy_train"], "DATASETS.TEST", ["toy_val"]),
        *("MODEL.HOI.GRAPH_NETWORK.WIDTH", 128, "MODEL.HOI.APPEARANCE.WIDTH", 32),
        *("MODEL.HOI.APPEARANCE.GATE_WIDTH", 64, "SOLVER.IMS_PER_BATCH", 8),
        *("SOLVER.BASE_LR", 0.003, "SOLVER.LR_FACTORS", [["backbone", 0.3]]),
        file="ablations/hico_gt_boxes.yaml",
    )
    results = HOITrainer(cfg).train()["pairs"]
    assert results["map"] >= 80
    assert results["top_verb_accuracy"] >= 90


def test_boxes_alone_teach_layout_without_any_photo(networks, tmp_path):
    for split in ("train", "val"):
        register_hoi_dataset(f"boxes_{split}", get_annotations(f"toy_{split}"), tmp_path / "none")
    names = ["boxes_train", "boxes_val"]
    cfg = tiny.edge_config(
        networks,
        *in_folder(tmp_path, 100),
        *("DATASETS.TRAIN", names[:1], "DATASETS.TEST", names[1:], "DATASETS.BOXES_ONLY", names),
        *("SOLVER.IMS_PER_BATCH", 16, "SOLVER.BASE_LR", 0.005),
    )
    # Layout settles the pair and half of the verb. The colour it can only guess.
    assert 40 < HOITrainer(cfg).train()["pairs"]["map"] < 70


def test_the_cache_gives_what_the_networks_give_without_running_them(
    networks, tmp_path, monkeypatch
):
    def run(name, *options):
        monkeypatch.setattr(FrozenNetwork, "load", lambda self: loaded.append(self) or load(self))
        loaded = []
        trainer = HOITrainer(tiny.edge_config(networks, *in_folder(tmp_path / name), *options))
        trainer.train()
        return trainer.storage.history("total_loss").values(), loaded

    load = FrozenNetwork.load
    uncached, loaded = run("plain", "DATALOADER.CACHE_FROZEN", False)
    assert len(loaded) == 2
    run("filling")
    cached, loaded = run("cached")
    assert not loaded
    assert [loss for loss, _ in cached] == pytest.approx([loss for loss, _ in uncached], rel=1e-2)


@pytest.mark.parametrize("kind", ["paper", "edge", "edge from the cache"])
def test_bfloat16_training_gives_nearly_the_losses_of_float32(kind, networks, tmp_path):
    def losses(mixed):
        options = [*in_folder(tmp_path / str(mixed)), "SOLVER.AMP.ENABLED", mixed]
        options += ["DATALOADER.CACHE_FROZEN", "cache" in kind]
        build = tiny.paper_config if kind == "paper" else partial(tiny.edge_config, networks)
        trainer = HOITrainer(build(*options))
        trainer.train()
        return [loss for loss, _ in trainer.storage.history("total_loss").values()]

    plain, mixed = losses(False), losses(True)
    assert mixed != plain
    assert mixed == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("change", ["photo", "weights", "normalisation", "size", "colour order"])
def test_the_cache_is_never_stale(change, networks, tmp_path, caplog):
    networks = shutil.copytree(networks, tmp_path / "networks")
    register_hoi_dataset(change, tiny.write_toy_data(tmp_path, 1, len(change) + 50), tmp_path)
    options = ["DATASETS.TRAIN", [change], "DATASETS.TEST", [], "INPUT.RANDOM_FLIP", "none"]

    def fills():
        caplog.clear()
        with caplog.at_level("INFO", "hoi_d2.engine.caching"):
            cfg = tiny.edge_config(networks, *in_folder(tmp_path / "run", 1), *options)
            HOITrainer(cfg, overwrite=True).train()
        return "Storing frozen outputs for 1 images" in caplog.text

    fills()
    assert not fills()
    if change == "photo":
        path = DatasetCatalog.get(change)[0]["file_name"]
        Image.open(path).rotate(180).save(path)
    elif change == "weights":
        weights = load_file(path := networks / "detr/model.safetensors")
        save_file({name: value * 1.5 for name, value in weights.items()}, path)
    elif change == "normalisation":
        (networks / "siglip/preprocessor_config.json").write_text('{"image_mean": [0, 0, 0]}')
    else:
        options += ["INPUT.MIN_SIZE_TRAIN", [64]] if change == "size" else ["INPUT.FORMAT", "BGR"]
    assert fills()


def test_an_earlier_run_is_replaced_only_on_request(edge_run, networks, tmp_path):
    folder = shutil.copytree(edge_run, tmp_path / "run")
    before = (folder / "model.safetensors").read_bytes()
    cfg = tiny.edge_config(networks, *in_folder(folder))
    with pytest.raises(HOIError, match=r"--resume.*--overwrite"):
        HOITrainer(cfg).train()
    with pytest.raises(HOIError, match="No HOI data set"):
        HOITrainer(
            tiny.edge_config(networks, *in_folder(folder), "DATASETS.TEST", ["x"]), overwrite=True
        ).train()
    assert (folder / "model.safetensors").read_bytes() == before
    HOITrainer(cfg, overwrite=True).train()
    assert (folder / "model.safetensors").read_bytes() != before


def test_a_run_never_deletes_the_weights_that_it_starts_from(edge_run, networks, tmp_path):
    folder = shutil.copytree(edge_run, tmp_path / "run")
    cfg = tiny.edge_config(networks, *in_folder(folder), "MODEL.WEIGHTS", str(folder))
    with pytest.raises(HOIError, match="which it starts from"):
        HOITrainer(cfg, overwrite=True).train()


def test_two_runs_that_start_together_cannot_share_a_folder(networks, tmp_path):
    cfg = tiny.edge_config(networks, *in_folder(tmp_path))
    first, during, after = (HOITrainer(cfg) for _ in range(3))
    with first.checkpointer.folder.locked(), pytest.raises(HOIError, match="Another run"):
        during.train()
    first.train()
    model = (tmp_path / "model_final.pth").stat()
    with pytest.raises(HOIError, match="already holds a training run"):
        after.train()
    assert (tmp_path / "model_final.pth").stat().st_mtime_ns == model.st_mtime_ns


def test_a_run_that_stops_after_any_of_its_writes_resumes(networks, tmp_path, monkeypatch):
    def run(folder):
        options = (
            "DATASETS.TEST",
            [],
            "SOLVER.CHECKPOINT_PERIOD",
            1,
            "DATASETS.BOXES_ONLY",
            ["tiny_train"],
        )
        cfg = tiny.edge_config(networks, *in_folder(folder, 2), *options)
        HOITrainer(cfg, resume=True).train()
        return (folder / "model.safetensors").read_bytes()

    def replace_and_maybe_stop(source, target):
        os.replace(source, target)
        if next(writes) == last:
            raise KeyboardInterrupt

    expected = run(tmp_path / "calm")
    monkeypatch.setattr(Path, "replace", replace_and_maybe_stop)
    for last in range(12):
        writes = itertools.count()
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / str(last))
        assert run(tmp_path / str(last)) == expected


def test_a_run_without_a_seed_resumes_with_the_one_that_it_drew(networks, tmp_path):
    cfg = tiny.edge_config(networks, *in_folder(tmp_path, 1), "SEED", -1, "DATASETS.TEST", [])
    first = HOITrainer(cfg)
    first.train()
    assert HOITrainer(cfg, resume=True).seed == first.seed
    assert HOITrainer(cfg, overwrite=True).seed != first.seed


def test_a_resumed_run_keeps_its_best_weights_over_worse_ones(networks, tmp_path, monkeypatch):
    scores = iter([50.0, 10.0])
    monkeypatch.setattr("hoi_d2.HOIEvaluator.evaluate", lambda _: {"pairs": {"map": next(scores)}})
    options = "TEST.KEEP_BEST", True, "MODEL.HOI.BOXES.APPEND_GROUND_TRUTH", True
    HOITrainer(tiny.edge_config(networks, *in_folder(tmp_path, 2), *options)).train()
    best = (tmp_path / "model.safetensors").read_bytes()
    HOITrainer(tiny.edge_config(networks, *in_folder(tmp_path, 4), *options), resume=True).train()
    assert next(scores, None) is None
    assert (tmp_path / "model.safetensors").read_bytes() == best


def test_resuming_refuses_other_labels_other_settings_and_a_tidied_folder(networks, tmp_path):
    labels = tiny.write_toy_data(tmp_path, 6, 0)
    register_hoi_dataset("edited", labels, tmp_path)
    options = *in_folder(tmp_path / "run"), "DATASETS.TRAIN", ["edited"], "DATASETS.TEST", []
    cfg = tiny.edge_config(networks, *options)
    HOITrainer(cfg).train()
    model = {name: (tmp_path / "run" / name).read_bytes() for name in MODEL_FILES}
    with pytest.raises(HOIError, match=r"other MODEL\.HOI"):
        HOITrainer(tiny.edge_config(networks, *options, *tiny.GIVEN), resume=True)
    labels.write_text(labels.read_text().replace('"verb":"', '"verb":"un'))
    with pytest.raises(HOIError, match="other training photos or labels"):
        HOITrainer(cfg, resume=True)
    (tmp_path / "run/last_checkpoint").unlink()
    with pytest.raises(HOIError, match="cannot resume"):
        HOITrainer(cfg, resume=True).train()
    assert {name: (tmp_path / "run" / name).read_bytes() for name in MODEL_FILES} == model


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("MODEL.HOI.FREEZE_DETECTOR", True, "needs a trained detector"),
        ("MODEL.BACKBONE.NAME", "vgg", "build_vgg16_backbone"),
        ("MODEL.TIMM.ARCHITECTURE", "resnet5o", "no architecture"),
        ("SOLVER.LR_FACTORS", [["backbon", 0.1]], "no 'backbon'.*: backbone, proposal_generator"),
        ("SOLVER.LR_FACTORS", [["roi_heads.calibration.x", 0.1]], "no 'x'"),
        ("SOLVER.CLIP_GRADIENTS.ENABLED", True, "MAX_GRAD_NORM"),
    ],
)
def test_a_config_that_cannot_work_is_refused(key, value, message, tmp_path):
    with pytest.raises(HOIError, match=message):
        HOITrainer(tiny.paper_config(*in_folder(tmp_path), key, value)).train()


def test_a_frozen_backbone_under_a_training_detector_is_not_stored(tmp_path):
    cfg = tiny.paper_config(*in_folder(tmp_path), "MODEL.BACKBONE.FREEZE_AT", 5, *tiny.WRAPPED)
    (trainer := HOITrainer(cfg)).train()
    assert not trainer.data_loader.mapper.caches


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path):
    (trainer := HOITrainer(tiny.paper_config(*in_folder(tmp_path, 1)))).train()
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*.*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model_final\.pth"):
            trainer.checkpointer.save("model_final", padding=torch.ones(10**6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*.*")} == before
    assert not any(tmp_path.glob(".partial*"))


def test_a_detector_that_cannot_find_the_objects_is_refused(networks, tmp_path):
    labels = tiny.write_toy_data(tmp_path, 4, 0)
    labels.write_text(labels.read_text().replace("ball", "ladder"))
    register_hoi_dataset("ladders", labels, tmp_path)
    with pytest.raises(HOIError, match="does not know ladder"):
        cfg = tiny.edge_config(networks, *in_folder(tmp_path), "DATASETS.TRAIN", ["ladders"])
        HOITrainer(cfg).train()


def test_a_plain_detector_pretrains_for_the_papers_model(tmp_path):
    detector = "MODEL.ROI_HEADS.NUM_CLASSES", 3, "DATASETS.TEST", [], "SOLVER.BASE_LR", 0.001
    cfg = tiny.paper_config(
        *in_folder(tmp_path / "a"), *detector, file="coco_faster_rcnn_vgg16.yaml"
    )
    HOITrainer(cfg).train()
    weights = tmp_path / "a/model_final.pth"
    trainer = HOITrainer(
        tiny.paper_config(*in_folder(tmp_path / "b"), "MODEL.WEIGHTS", str(weights))
    )
    key = "roi_heads.box_predictor.cls_score.weight"
    pretrained = read_checkpoint(str(weights))["model"][key]
    assert torch.equal(trainer.model.state_dict()[key], pretrained)


def test_a_plain_detector_is_scored_on_coco_data_and_missing_data_is_explained(tmp_path):
    def trainer(train, test):
        options = (
            "MODEL.ROI_HEADS.NUM_CLASSES",
            3,
            "DATASETS.TRAIN",
            [train],
            "DATASETS.TEST",
            [test],
        )
        options += "SOLVER.BASE_LR", 0.001
        file = "coco_faster_rcnn_vgg16.yaml"
        return HOITrainer(tiny.paper_config(*in_folder(tmp_path / "run", 1), *options, file=file))

    register_coco_instances("absent_coco", {}, tmp_path / "absent.json", tmp_path)
    with pytest.raises(HOIError, match=r"absent\.json\. Set DETECTRON2_DATASETS"):
        trainer("absent_coco", "tiny_val")
    with pytest.raises(HOIError, match="No data set is named 'typo'"):
        trainer("tiny_train", "typo").train()
    convert_to_coco_json("tiny_val", str(tmp_path / "val.json"))
    register_coco_instances("tiny_coco", {}, tmp_path / "val.json", "/")
    assert 0 <= trainer("tiny_train", "tiny_coco").train()["bbox"]["AP"] <= 100


def test_training_and_evaluation_on_a_folder_in_hico_dets_layout(real_data, tmp_path, monkeypatch):
    import gzip

    content = json.loads(
        gzip.decompress((real_data / "hico/instances_test2015.json.gz").read_bytes())
    )
    photos = real_data / "hico/images/test2015"
    rows = [content["filenames"].index(path.name) for path in sorted(photos.iterdir())]
    content |= {key: [content[key][i] for i in rows] for key in ("filenames", "size", "annotation")}
    for split in ("train", "test"):
        shutil.copytree(photos, tmp_path / f"hicodet/hico_20160224_det/images/{split}2015")
        path = tmp_path / f"hicodet/instances_{split}2015.json"
        path.write_text(json.dumps(content | {"empty": []}))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    datasets = "DATASETS.TRAIN", ["hico_train"], "DATASETS.TEST", ["hico_test"]
    results = HOITrainer(tiny.paper_config(*in_folder(tmp_path / "run"), *datasets)).train()
    assert {"full", "rare", "non_rare"} <= set(results["hico"])

    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "gone"))
    assert len(HOIPredictor.from_pretrained(tmp_path / "run").vocabulary.combinations) == 600
    with pytest.raises(HOIError, match=r"Looked for instances_train2015\.json.*gone"):
        HOITrainer(tiny.paper_config(*in_folder(tmp_path / "other"), *datasets))
