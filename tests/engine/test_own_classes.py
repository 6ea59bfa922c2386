"""Training from sorted folders, with new objects and with partial labels."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import tiny
import torch
from click.testing import CliRunner
from PIL import Image
from rectangles import BLUE, RED, paint

from hoi_d2 import HOIError, HOIMapper, HOIPredictor, register_hoi_dataset
from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.data.annotations import Annotations
from hoi_d2.data.catalog import dataset_dicts
from hoi_d2.data.partial import Labelled
from hoi_d2.engine.report import ClassResult, Report
from hoi_d2.evaluation import score_predictions
from hoi_d2.export import export_onnx
from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.graph import GraphBuilder
from hoi_d2.modeling.head.targets import label_graph, read_targets
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.networks import DetectorNetwork, OwlNetwork
from hoi_d2.search import search
from hoi_d2.structures import pairwise_iou
from hoi_d2.video import find_events, predict_video

SCENES = {"Blorp": (0, 160, 0), "washing_the_dishes": (200, 200, 200), "other": (20, 20, 90)}


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def scene(seed, colour, things=()):
    """A red person somewhere on a noisy colour, and things to their right."""
    random = np.random.default_rng(seed)
    noise = (random.normal(colour, 12, (96, 128, 3)) + random.normal(0, 6, 3)).clip(0, 255)
    x, y = random.integers(4, 40), random.integers(4, 24)
    boxes = {RED: (x, y, x + 24, y + 60)}
    for row, thing in enumerate(things):
        boxes[thing] = (x + 28, y + 36 * row, x + 52, y + 36 * row + 24)
    return paint(boxes, background=noise.astype(np.uint8)), list(map(list, boxes.values()))


@pytest.fixture
def painted_networks(monkeypatch):
    """DETR finds only red people. OWL-ViT's cells are the blue and cyan things, and clutter."""
    call = FrozenNetwork.__call__

    def box_of(image, colour):
        ys, xs = (
            ((image.float() - torch.tensor(colour)[:, None, None]).abs() < 40).all(0).nonzero().T
        )
        corners = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if len(xs) else [0, 0, 0, 0]
        return torch.tensor(corners) / torch.tensor(image.shape[:0:-1]).repeat(2)

    def detect(image):
        box = box_of(image, RED)
        return torch.tensor([[0, 0, 0.99 * box.any(), 0]]), box[None]

    def open_detect(image):
        random = torch.Generator().manual_seed(int(image.sum()))
        cells, corners = torch.randn(36, 33, generator=random), torch.rand(36, 2, generator=random)
        boxes = torch.cat([corners, corners + 0.1], dim=1)
        for row, colour in enumerate([BLUE, (0, 255, 255)]):
            if (box := box_of(image, colour)).any():
                boxes[row], cells[row, row] = box, 12
        return cells, boxes

    def fake(self, images):
        stand_in = {DetectorNetwork: detect, OwlNetwork: open_detect}.get(self.build)
        return list(map(stand_in, images)) if stand_in else call(self, images)

    monkeypatch.setattr(FrozenNetwork, "__call__", fake)
    return monkeypatch


@pytest.fixture
def train(close_run, tmp_path, painted_networks):
    painted_networks.setenv("HOI_D2_CACHE", str(tmp_path / "cache"))
    # The tiny model keeps nearly every box, and the shipped ones do not.
    settings = shutil.copytree(close_run, tmp_path / "start") / "config.yaml"
    settings.write_text(settings.read_text().replace("SCORE_THRESH: 0.01", "SCORE_THRESH: 0.25"))
    options = "--model", settings.parent, "--exact", "--output", tmp_path / "model"
    return lambda labels, *more: run("train", "--annotations", labels, *options, *more)


def sort(folder, scenes, count=8):
    for number, (name, colour) in enumerate(scenes.items()):
        (folder / name).mkdir(parents=True)
        for seed in range(count):
            Image.fromarray(scene(100 * number + seed, colour)[0]).save(
                folder / name / f"{seed}.png"
            )
    return folder


def test_sorted_folders_give_a_model_that_works_everywhere(train, tmp_path, painted_networks):
    folder = sort(tmp_path / "sorted", SCENES)
    Image.new("RGB", (64, 64)).save(folder / "Blorp/empty.png")
    done = train(folder)
    assert done.exit_code == 0, done.output
    assert "Blorp 9 9 1.00 0.89" in " ".join(done.output.split())
    assert "0 of 8 examples of none" in done.output and "Blorp/empty.png" in done.output
    assert "empty.png" in (tmp_path / "model/report.html").read_text()
    assert "--overwrite" in train(folder).output

    predictor = HOIPredictor.from_pretrained(tmp_path / "model", exact=True)
    photos = [scene(900, colour)[0] for colour in SCENES.values()]
    for each in (predictor, predictor.for_video()):
        found = [
            [(i["verb"], i["object"]) for i in r.to_dict()["interactions"]] for r in each(photos)
        ]
        assert found == [[("Blorp", None)], [("washing_the_dishes", None)], []]
    for photo, phrase in zip(photos, ["blorp", "Washes dishes"], strict=False):
        asked = predictor.with_verbs([phrase, "playing guitar"])(photo, threshold=0)
        assert asked.scores[asked.actions == 0] == pytest.approx(predictor(photo).scores[:1])
    (event,) = find_events(record for _, record in predict_video(predictor, [photos[0]] * 30))
    assert (event.verb, event.object) == ("Blorp", None)
    hits = search(folder, "blorp", top=8, predictor=predictor).hits
    assert [hit.file_name[:5] for hit in hits] == ["Blorp"] * 8

    painted_networks.undo()
    assert_exported(tmp_path / "model", tmp_path)


def assert_exported(model, folder):
    """With the tiny random networks, which ONNX can trace, and whose boxes are all doubtful."""
    settings = model / "config.yaml"
    settings.write_text(settings.read_text().replace("SCORE_THRESH: 0.25", "SCORE_THRESH: 0.01"))
    export_onnx(model, folder / "model.onnx")
    photo = np.array(toy.draw_scene(np.random.default_rng(3))[0])
    *_, scores = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"photo": photo})
    wanted = HOIPredictor.from_pretrained(model, exact=True, fast=True, threshold=0)(photo)
    assert len(wanted) and scores[:3] == pytest.approx(wanted.scores[:3], rel=0.05)


def test_one_folder_reports_nothing_that_could_not_be_wrong(train, tmp_path):
    output = train(sort(tmp_path / "sorted", {"Blorp": SCENES["Blorp"]})).output
    assert "Blorp 8 8 -" in " ".join(output.split())
    assert "False alarms could not be measured" in output
    assert "would help most for: Blorp" in output


def test_new_objects_are_learnt_from_their_boxes(train, tmp_path, painted_networks):
    names, lines = {BLUE: "脚手架", (0, 255, 255): "part7"}, []
    for seed in range(24):
        things = list(names)[:: 1 - 2 * (seed % 2)]
        pixels, boxes = scene(seed, (110, 110, 110), things)
        Image.fromarray(pixels).save(tmp_path / f"{seed}.png")
        labels = ["person", *map(names.get, things)]
        instances = [
            {"box": list(map(int, b)), "label": x} for b, x in zip(boxes, labels, strict=True)
        ]
        uses = [{"subject": 0, "object": n, "verb": f"use {labels[n]}"} for n in (1, 2)]
        lines.append({"file_name": f"{seed}.png", "instances": instances, "interactions": uses})
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    done = train(tmp_path / "labels.jsonl", "--epochs", 20)
    assert done.exit_code == 0, done.output
    assert train(tmp_path / "labels.jsonl", "--epochs", 20, "--resume").exit_code == 0

    pixels, boxes = scene(99, (110, 110, 110), names)
    for fast in (False, True):
        record = HOIPredictor.from_pretrained(tmp_path / "model", exact=True, fast=fast)(pixels)
        rows = record.objects[np.argsort(record.actions)]
        assert [record.vocabulary.objects[c] for c in record.classes[rows]] == ["part7", "脚手架"]
        assert (
            pairwise_iou(record.boxes[rows], np.array(boxes[:0:-1], float)).diagonal() > 0.8
        ).all()
    painted_networks.undo()
    assert_exported(tmp_path / "model", tmp_path)


def test_boxes_of_objects_alone_get_the_detectors_people(close_run, tmp_path, painted_networks):
    pixels, (person, ball) = scene(0, (110, 110, 110), [BLUE])
    Image.fromarray(pixels).save(tmp_path / "a.png")
    line = {"file_name": "a.png", "instances": [{"box": list(map(int, ball)), "label": "ball"}]}
    (tmp_path / "boxes.jsonl").write_text(json.dumps(line))
    options = "--model", close_run, "--exact", "--threshold", 0, "--output", tmp_path / "out"
    run("predict", tmp_path / "a.png", "--boxes", tmp_path / "boxes.jsonl", *options)
    found = json.loads((tmp_path / "out/predictions.jsonl").read_bytes())
    assert np.allclose([item["box"] for item in found["instances"]], [person, ball], atol=2)
    assert found["interactions"]


@pytest.mark.parametrize("kind", ["verbs", "objects"])
def test_what_is_not_labelled_is_no_negative(kind, networks):
    truth = toy.draw_scene(np.random.default_rng(0))[1].replace(file_name="a.png")
    truth = truth.select_boxes([truth.subjects[0], truth.objects[0]])
    names, own = truth.vocabulary, truth.classes[1]
    other = next(c for c in range(len(names.objects)) if c not in (own, names.person))
    listed = next(a for a in range(len(names.actions)) if a != truth.actions[0])
    labelled = Labelled(**{kind: [names.actions[listed].verb] if kind == "verbs" else []})
    annotations = Annotations([truth], names, labelled=labelled)
    register_hoi_dataset(f"partial_{kind}", annotations, "")
    mapper = HOIMapper(tiny.edge_config(networks, "DATASETS.TRAIN", [f"partial_{kind}"]), True)
    sample = mapper(dataset_dicts(annotations, None)[0] | {"boxes_only": True})

    # The detector has also found a thing of a class that the photo's labels lack.
    every = np.arange(len(names.actions))
    found = truth.replace(
        boxes=[*truth.boxes, [0, 0, 5, 5]],
        classes=[*truth.classes, other],
        subjects=[0] * 2 * len(every),
        objects=np.repeat([1, 2], len(every)),
        actions=np.tile(every, 2),
        scores=np.ones(2 * len(every)),
    )
    graph = GraphBuilder(names)(Detections.from_records([found], torch.device("cpu")))
    labels = label_graph(graph, *read_targets([sample["instances"]]), torch.ones(2, len(every)) > 0)
    expected = [np.isin(every, [listed, truth.actions[0]])] * 2
    expected = np.array(expected if kind == "verbs" else [every >= 0, every < 0])
    assert (labels.annotated.numpy() == expected).all()
    assert len(score_predictions(annotations, [found]).alignment.found[0]) == expected.sum()
    with pytest.raises(HOIError, match="no 'fly'"):
        Labelled(verbs=["fly"]).check(names)


def test_the_report_counts_at_the_threshold():
    scores, is_right = np.array([0.9, 0.8, 0.4, 0.2, 0.1]), np.array([1, 0, 1, 1, 0], dtype=bool)
    classes = [
        ClassResult("hold", 40, 4, scores, is_right),
        ClassResult("007", 40, 2, scores[:2], np.ones(2, dtype=bool)),
        ClassResult("wave", 3, 0, scores[3:], np.zeros(2, dtype=bool)),
    ]
    text = " ".join(Report("", 0.3, classes, {"photos": [True, False], "x": []}).text().split())
    assert "hold 40 4 0.67 0.50 007 40 2 - 1.00 wave 3 0 - -" in text
    assert "1 of 2 photos (50%). More examples would help most for: hold, wave." in text
