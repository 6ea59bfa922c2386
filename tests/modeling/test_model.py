"""Whole models, through Detectron2's interfaces."""

import numpy as np
import pytest
import tiny
import torch
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from hoi_d2 import HOIError, HOIRecord
from hoi_d2.data.builtin import hico_vocabulary, vcoco_vocabulary
from hoi_d2.inference.config_files import load_config
from hoi_d2.structures import NO_OBJECT

HICO = hico_vocabulary()
PERSON, BICYCLE, RIDE = HICO.person, HICO.find_object("bicycle"), HICO.find_action("ride")
AS_HICO = "MODEL.HOI.VOCABULARY", "hico", *tiny.WRAPPED
LITERAL = tiny.ROOT / "configs/hico_gat_literal.yaml"
VARIANTS = {
    "paper": lambda _: tiny.paper_config(*AS_HICO),
    "edge": lambda networks: tiny.edge_config(
        networks, *AS_HICO, "MODEL.HOI.APPEARANCE.ZERO_INIT", False
    ),
} | {
    path.stem: lambda _, path=path: tiny.paper_config(*AS_HICO, file=path)
    for path in [*sorted(tiny.ROOT.glob("configs/ablations/*.yaml")), LITERAL]
}


def scene(classes, pairs=(), size=(96, 64), seed=0, vocabulary=HICO, action=RIDE):
    corners = np.random.default_rng(seed).uniform(0, 0.5, (len(classes), 4)) + np.array(
        [0, 0, 0.5, 0.5]
    )
    return HOIRecord(
        vocabulary=vocabulary,
        width=size[0],
        height=size[1],
        boxes=corners * (size * 2),
        classes=classes,
        subjects=[pair[0] for pair in pairs],
        objects=[pair[1] for pair in pairs],
        actions=[action] * len(pairs),
    )


CROWD = scene([PERSON, BICYCLE, PERSON, BICYCLE, PERSON], [(0, 1), (2, 3)])
SPARSE = {
    "nothing": scene([]),
    "no person": scene([BICYCLE, BICYCLE]),
    "a single node": scene([PERSON]),
    "no object": scene([PERSON, PERSON]),
    "no positive pair": scene([PERSON, BICYCLE]),
}


@pytest.fixture(scope="module", params=VARIANTS)
def model(request, networks):
    torch.manual_seed(0)
    return build_model(VARIANTS[request.param](networks))


@torch.no_grad()
def predict(model, samples):
    return [output["hoi"] for output in model.eval()(samples)]


def losses_of(model, samples):
    model.zero_grad()
    with EventStorage():
        return model.train()(samples)


def test_sparse_photos_train_and_predict(model):
    batches = [[record] for record in SPARSE.values()] + [[*SPARSE.values(), CROWD]]
    for records in batches:
        for given in {True, not model.has_detector}:
            samples = [tiny.sample(record, given=given) for record in records]
            total = sum(losses_of(model, samples).values())
            total.backward()
            assert total.isfinite()
            assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
            assert len(predict(model, samples)) == len(records)
    counts = [len(r) for r in predict(model, [tiny.sample(r) for r in SPARSE.values()])]
    assert counts[:3] == [0, 0, 0]
    assert min(counts[3:]) > 0


def test_results_do_not_depend_on_the_order_of_boxes(model):
    shuffled = CROWD.select_boxes(np.array([3, 4, 0, 2, 1]))
    first, second = (predict(model, [tiny.sample(r)])[0] for r in (CROWD, shuffled))
    assert len(first) > 10
    assert tiny.score_table(second) == pytest.approx(tiny.score_table(first), abs=1e-5)


def test_results_do_not_depend_on_the_rest_of_the_batch(model):
    records = [scene([PERSON, BICYCLE], size=(150, 130), seed=1), CROWD, scene([]), CROWD.flipped()]
    for given in {True, not model.has_detector}:
        samples = [tiny.sample(record, given=given) for record in records]
        for together, sample in zip(predict(model, samples), samples, strict=True):
            (alone,) = predict(model, [sample])
            np.testing.assert_allclose(together.boxes, alone.boxes, atol=1e-2)
            np.testing.assert_allclose(together.scores, alone.scores, atol=1e-4)


def test_only_possible_combinations_are_scored_and_nobody_pairs_with_themselves(model):
    (found,) = predict(model, [tiny.sample(CROWD)])
    assert HICO.valid[found.actions, found.object_classes].all()
    assert (found.classes[found.subjects] == PERSON).all()
    assert (found.subjects != found.objects).all()
    assert set(found.object_classes) == {PERSON, BICYCLE}


def test_the_hoi_loss_alone_reaches_the_first_layer_of_vgg16():
    cfg = tiny.paper_config(*AS_HICO, "MODEL.BACKBONE.NAME", "build_vgg16_backbone")
    model = build_model(cfg)
    losses = losses_of(model, [tiny.sample(CROWD, given=False)])
    assert set(losses) == {"loss_rpn_cls", "loss_rpn_loc", "loss_cls", "loss_box_reg", "loss_hoi"}
    losses["loss_hoi"].backward()
    convolutions = [weight for weight in model.backbone.parameters() if weight.ndim == 4]
    assert len(convolutions) == 13
    assert all(weight.grad.abs().sum() > 0 for weight in convolutions)
    assert model.backbone.output_shape()["stride16"].channels == 512


def test_the_paper_config_has_the_papers_sizes():
    options = "MODEL.TIMM.WEIGHTS", "", "MODEL.DEVICE", "cpu"
    model = build_model(load_config(tiny.ROOT / "configs/hico_gat.yaml", options))
    encoder, network = model.roi_heads.encoders["AppearanceEncoder"], model.roi_heads.graph_network
    assert encoder.widths == (256, 256, 0)
    assert encoder.union.gate[0].in_features == 774
    assert [layer.linear.weight.shape for layer in network.layers] == [(1024, 256), (117, 1024)]
    trains = [weight.requires_grad for weight in model.backbone.parameters() if weight.ndim == 4]
    assert trains == [False] * 4 + [True] * 9


def test_attention_prunes_edges_but_never_no_interaction():
    tables = []
    for ratio in (0.0, 1.0):
        torch.manual_seed(0)
        model = build_model(tiny.paper_config(*AS_HICO, "MODEL.HOI.SCORER.KEEP_RATIO", ratio))
        score = model.roi_heads.graph_network.layers[-1].score.weight
        tables.append([])
        for _ in range(2):  # One sign of the scoring vector may leave every logit at zero.
            score.data.neg_()
            tables[-1].append(tiny.score_table(predict(model, [tiny.sample(CROWD)])[0]))
    dropped = {key for full, cut in zip(*tables, strict=True) for key in full.keys() - cut.keys()}
    assert dropped
    assert HICO.find_action("no_interaction") not in {action for *_, action in dropped}


@pytest.mark.parametrize("kind", ["paper", "edge"])
def test_official_vcoco_gets_missing_objects_and_ignores_unannotated_people(kind, networks):
    vcoco = vcoco_vocabulary()
    cfg = VARIANTS[kind](networks)
    cfg.MODEL.HOI.VOCABULARY = "vcoco"
    model, smile = build_model(cfg), vcoco.find_action("smile")
    record = scene([PERSON], [(0, NO_OBJECT)], vocabulary=vcoco, action=smile)
    (found,) = predict(model, [tiny.sample(record)])
    assert sorted(found.actions) == list(range(29))
    assert (found.objects == NO_OBJECT).all()
    assert losses_of(model, [tiny.sample(record)])["loss_hoi"] > 0
    unannotated = scene([PERSON], vocabulary=vcoco).replace(unlabelled=[True])
    assert losses_of(model, [tiny.sample(unannotated)])["loss_hoi"] == 0


def test_default_predictor_runs_a_trained_config(edge_run, networks):
    cfg = tiny.edge_config(networks, "MODEL.WEIGHTS", str(edge_run / "model_final.pth"))
    predictor = DefaultPredictor(cfg)
    small, output = (predictor(np.zeros((n, 2 * n, 3), dtype=np.uint8)) for n in (96, 192))
    assert output["instances"].image_size == (192, 384)
    assert len(output["instances"]) == len(output["hoi"].boxes) > 0
    np.testing.assert_allclose(output["hoi"].boxes, 2 * small["hoi"].boxes, atol=1e-3)


@pytest.mark.parametrize(("name", "size"), [("dino", 32), ("timm", 64), ("timm", 0)])
def test_other_frozen_backbones_by_name(networks, name, size):
    features = "MODEL.HOI.FEATURES.SOURCE", str(networks / name), "MODEL.HOI.FEATURES.SIZE", size
    model = build_model(tiny.edge_config(networks, *AS_HICO, *features))
    with torch.no_grad():
        (output,) = model.eval()([tiny.sample(CROWD)], attention=True)
    maps = output["hoi"].attention.maps
    assert maps.shape == ((5, 4, 4) if size else (5, 4, 6))
    assert maps.sum(axis=(1, 2)) == pytest.approx([1, 0, 1, 0, 1], abs=1e-5)


def test_detector_classes_are_matched_by_name(networks):
    source = build_model(tiny.edge_config(networks, *AS_HICO)).box_source
    assert source.label_classes.tolist() == [-1, -1, PERSON, -1]
    assert "bicycle" in source.unknown_objects


def test_an_unknown_part_lists_the_known_ones():
    with pytest.raises(HOIError, match="EdgeGAT, GAT"):
        build_model(tiny.paper_config(*AS_HICO, "MODEL.HOI.GRAPH_NETWORK.NAME", "GTA"))


def test_bfloat16_training_keeps_losses_in_float32(model):
    with torch.autocast("cpu", torch.bfloat16):
        losses = losses_of(model, [tiny.sample(CROWD), tiny.sample(SPARSE["no object"])])
    assert losses["loss_hoi"].dtype == torch.float32
    assert losses["loss_hoi"].isfinite()
