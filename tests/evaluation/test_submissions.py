import collections
import os
import pickle
import sys

import numpy as np
import pytest
from labels import hico_predictions, save, triplets, upt_hico
from scipy.io import loadmat, savemat

from hoi_d2 import HOIError
from hoi_d2.data.formats import read_annotations
from hoi_d2.evaluation import read_predictions, score_predictions, write_submission

ROWS = [[1, 0, 0, 40, 100, 30, 40, 50, 60, 0.5], [1, 9, 9, 40, 99.5, 0, 0, 5, 5, 0.75]]


@pytest.fixture
def hico(tmp_path):
    photos = {"7.jpg": [(1, [1, 1, 40, 100], [31, 41, 50, 60])], "3.jpg": []}
    return read_annotations(save(tmp_path / "a.json", upt_hico(photos)))


@pytest.fixture(scope="module")
def vcoco(real_data):
    files = (real_data / f"golden/vcoco_{name}.json.gz" for name in ("actions", "instances"))
    return read_annotations(*files)


def test_hico_caches_have_the_official_layout_and_read_back(hico, tmp_path):
    record = hico_predictions("7.jpg", ROWS)
    write_submission(tmp_path / "caches", score_predictions(hico, [record]))
    airplanes = loadmat(tmp_path / "caches/detections_05.mat")["all_boxes"]
    assert (airplanes.shape, airplanes[1, 0].shape) == ((10, 2), (0, 0))
    assert airplanes[1, 1].tolist() == [
        [0, 0, 39, 99, 30, 40, 49, 59, 0.5],
        [9, 9, 39, 98.5, 0, 0, 4, 4, 0.75],
    ]
    empty, again = read_predictions(tmp_path / "caches", hico)
    assert (len(empty), again.to_dict()) == (0, record.to_dict())

    (tmp_path / "caches/detections_80.mat").unlink()
    with pytest.raises(HOIError, match=r"detections_80\.mat is missing"):
        read_predictions(tmp_path / "caches/detections_01.mat", hico)


def test_a_single_cache_is_read_and_checked(hico, tmp_path):
    def read(cells):
        savemat(tmp_path / "detections.mat", {"all_boxes": cells})
        return read_predictions(tmp_path, hico)

    cells = np.empty((600, 2), dtype=object)
    cells.fill(np.zeros((0, 0)))
    cells[1, 1] = np.array([[0, 0, 39, 99, 30, 40, 49, 59, 0.5]])
    assert triplets(read(cells)[1]) == triplets(hico.records[0])
    with pytest.raises(HOIError, match="another split"):
        read(cells[:, :1])
    with pytest.raises(HOIError, match="plain matrix"):
        read(np.ones((5, 11)))
    cells[1, 1][0, 8] = np.nan
    with pytest.raises(HOIError, match=r"all_boxes\{2, 2\} \(7.jpg\).*NaN"):
        read(cells)


@pytest.mark.parametrize("with_agents", [True, False])
def test_a_written_pickle_has_every_key_and_the_same_score(vcoco, real_data, tmp_path, with_agents):
    predictions = read_predictions(real_data / "golden/vcoco_predictions.json.gz", vcoco)
    if not with_agents:
        scores = np.random.default_rng(0).random
        predictions = [r.replace(scores=scores(len(r))) for r in vcoco.records[::2]]
    evaluation = score_predictions(vcoco, predictions)
    write_submission(tmp_path / "p.pkl", evaluation)
    assert {len(entry) for entry in pickle.loads((tmp_path / "p.pkl").read_bytes())} == {2 + 51}
    again = score_predictions(vcoco, read_predictions(tmp_path / "p.pkl", vcoco))
    assert again.metrics(per_class=True) == evaluation.metrics(per_class=True)


def from_pickle(content, annotations, folder, protocol=2):
    (folder / "p.pkl").write_bytes(pickle.dumps(content, protocol))
    return read_predictions(folder / "p.pkl", annotations)


ENTRY = {"image_id": 165, "person_box": [1, 2, 3, 4], "hold_obj": [5, 6, 7, 8, 0.5]}


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_values_in_a_pickle_are_read(vcoco, tmp_path, protocol):
    entry = {
        "image_id": np.int64(165),
        "person_box": np.array(ENTRY["person_box"], ">f4"),
        "hold_obj": np.array(ENTRY["hold_obj"]),
        "run_agent": np.float32(0.25),
    }
    (ours,) = from_pickle([entry], vcoco, tmp_path, protocol)
    (plain,) = from_pickle([ENTRY | {"run_agent": 0.25}], vcoco, tmp_path)
    assert ours.to_dict() == plain.to_dict()
    assert (ours.boxes.tolist(), ours.scores.tolist()) == (
        [[1, 2, 4, 5], [5, 6, 8, 9]],
        [0.25, 0.5],
    )


def test_upts_missing_keys_are_detections_as_in_the_official_code(vcoco, tmp_path, monkeypatch):
    template = type("CacheTemplate", (collections.defaultdict,), {"__module__": "collections"})
    monkeypatch.setattr(sys.modules["collections"], "CacheTemplate", template, raising=False)
    (record,) = from_pickle([template(None, ENTRY)], vcoco, tmp_path)
    assert sorted(record.scores) == [0] * 50 + [0.5]


def test_a_pickle_runs_no_code(hico, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(HOIError, match=r"p\.pkl: it asks for .*mkdir"):
        from_pickle([MakesFolder()], hico, tmp_path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(HOIError, match="not of numbers"):
        from_pickle([np.array([None])], hico, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hold_obj": [1, 2, 3, 4]}, "hold_obj must be 5 numbers"),
        ({"run_agent": np.inf}, "run_agent must be a number"),
        ({"person_box": [1, 2, 3, np.nan]}, "person_box is missing or has a NaN"),
        ({"hold_object": 0.5}, "the key 'hold_object'"),
        ({"image_id": None}, "expected a dict with a whole number"),
    ],
)
def test_a_bad_entry_is_named(vcoco, tmp_path, change, message):
    with pytest.raises(HOIError, match=f"p.pkl: record 2: {message}"):
        from_pickle([ENTRY, ENTRY | change], vcoco, tmp_path)
