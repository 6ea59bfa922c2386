"""Agreement with the official evaluators and their ports, through the command and the hook."""

import json
import pickle
import uuid

import numpy as np
import pytest
from labels import hico_predictions, load, run, save, upt_hico

from hoi_d2 import HOIEvaluator, register_hoi_dataset
from hoi_d2.data.builtin import ZERO_SHOT_SPLITS
from hoi_d2.data.formats import read_annotations, write_jsonl
from hoi_d2.evaluation import read_predictions, score_predictions

HICO = "hico/instances_test2015.json.gz"


def by_command(annotations, predictions, *options):
    files = "--annotations", annotations, "--predictions", predictions
    result = run("evaluate", *files, "--json", "--per-class", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def by_hook(annotations, predictions, **options):
    register_hoi_dataset(name := uuid.uuid4().hex, annotations, "photos")
    evaluator = HOIEvaluator(name, per_class=True, **options)
    ids = dict(zip((r.file_name for r in annotations.records), annotations.image_ids, strict=True))
    for record in reversed(predictions):
        evaluator.process([{"image_id": ids[record.file_name]}], [{"hoi": record}])
    return evaluator.evaluate()


def fractions(section, prefix):
    return [value / 100 for key, value in section.items() if key.startswith(prefix)]


@pytest.fixture(scope="module")
def expected(real_data):
    return load(real_data / "golden/expected.json")


@pytest.fixture(scope="module")
def hico(real_data):
    photos = load(real_data / "golden/hico_predictions.json.gz")["images"]
    predictions = [hico_predictions(photo["file_name"], photo["detections"]) for photo in photos]
    return read_annotations(real_data / HICO), predictions


def assert_hico(section, reference):
    assert fractions(section, "AP-") == pytest.approx(reference["ap"], abs=1e-9)
    assert fractions(section, "recall-") == pytest.approx(reference["recall"], abs=1e-9)
    for group in ("full", "rare", "non_rare"):
        assert section[group] / 100 == pytest.approx(reference[f"map_{group}"], abs=1e-9)


def test_hico_official(hico, expected, real_data, tmp_path):
    write_jsonl(tmp_path / "p.jsonl", hico[1])
    metrics = by_command(real_data / HICO, tmp_path / "p.jsonl")
    assert metrics == by_hook(*hico)
    assert_hico(metrics["hico"], expected["hico"]["official_default"])
    assert_hico(metrics["hico_known_object"], expected["hico"]["official_known_object"])
    for group, value in metrics["hico_recall"].items():
        assert value / 100 == pytest.approx(expected["hico"]["official_default"][f"mrec_{group}"])


@pytest.mark.parametrize(
    ("variant", "key"), [("qpic", "qpic"), ("ppdm", "ppdm"), ("upt", "pocket")]
)
def test_hico_ports(hico, expected, variant, key):
    metrics = score_predictions(*hico, variant=variant).metrics(per_class=True)
    assert_hico(metrics["hico"], expected["hico"][key])


@pytest.mark.parametrize("split", ZERO_SHOT_SPLITS)
def test_hico_zero_shot(hico, expected, split):
    metrics = score_predictions(hico[0].zero_shot(split), hico[1]).metrics()["hico"]
    for group, value in expected["hico_zero_shot"][split.upper().replace("_", "-")].items():
        assert metrics[group] / 100 == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize("number", range(25))
def test_hico_edge_case(real_data, tmp_path, number):
    case = load(real_data / "golden/edge_cases.json")["hico"][number]
    photos, predictions = {}, []
    for photo in range(10):
        name = f"{photo}.jpg"
        photos[name] = [(0, row[1:5], row[5:]) for row in case["ground_truth"] if row[0] == photo]
        rows = np.reshape([row for row in case["detections"] if row[0] == photo], (-1, 10))
        predictions.append(hico_predictions(name, rows - [photo, 1, 1, 0, 0, 1, 1, 0, 0, 0]))
    file = save(tmp_path / "a.json", upt_hico(photos))
    write_jsonl(tmp_path / "p.jsonl", predictions[::-1])
    metrics = by_command(file, tmp_path / "p.jsonl")
    assert metrics == by_hook(read_annotations(file), predictions)
    assert metrics["hico"]["AP-board airplane"] / 100 == pytest.approx(case["ap"], abs=1e-9)
    recall = metrics["hico"].get("recall-board airplane", 0) / 100
    assert recall == pytest.approx(case["recall"] or 0, abs=1e-9)


def both_ways(actions, instances, predictions):
    annotations = read_annotations(actions, instances)
    metrics = by_command(actions, predictions, "--coco-instances", instances)
    assert metrics == by_hook(annotations, read_predictions(predictions, annotations))
    return {key: value / 100 for key, value in metrics["vcoco"].items()}


def test_vcoco_official(real_data, expected):
    names = "actions", "instances", "predictions"
    metrics = both_ways(*(real_data / f"golden/vcoco_{name}.json.gz" for name in names))
    reference = expected["vcoco"]
    wanted = {"agent": reference["agent"]["mean_26"]}
    wanted |= {f"agent-AP-{verb}": ap for verb, ap in reference["agent"]["ap"].items()}
    for scenario in (1, 2):
        task, part = f"role_s{scenario}", reference[f"scenario_{scenario}"]
        wanted |= {task: part["mean_25"], f"{task}_no_point": part["mean_24_without_point"]}
        wanted |= {f"{task}-AP-{' '.join(k.rsplit('_', 1))}": ap for k, ap in part["ap"].items()}
    assert len(wanted) == 5 + 26 + 2 * 25
    assert {key: metrics[key] for key in wanted} == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("number", range(15))
def test_vcoco_edge_case(real_data, tmp_path, number):
    case = load(real_data / "golden/edge_cases.json")["vcoco"][number]
    with_nan = json.loads(json.dumps(case["predictions"]).replace("null", "NaN"))
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(with_nan, protocol=2))
    files = [save(tmp_path / f"{name}.json", case[name]) for name in ("actions", "instances")]
    metrics = both_ways(*files, tmp_path / "p.pkl")
    wanted = [case["expected"][key] for key in ("agent", "scenario_1", "scenario_2")]
    assert [metrics[key] for key in ("agent", "role_s1", "role_s2")] == pytest.approx(
        wanted, abs=1e-6
    )
