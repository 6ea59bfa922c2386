from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch

from hoi_d2 import HOIPredictor
from hoi_d2.data import toy
from hoi_d2.runtime.workers import side_by_side, workers_running


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def share(_):
    return workers_running(), torch.get_num_threads()


def test_results_keep_their_order_and_errors_are_passed_on():
    assert list(side_by_side(lambda n: n * n, range(50), 3)) == [n * n for n in range(50)]
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda n: 1 / n, [2, 1, 0, 3], 2))


def test_workers_divide_the_threads():
    assert set(side_by_side(share, range(9), 2)) == {(2, 2)}


def test_a_lone_photo_gets_all_threads_and_the_same_result(edge_run):
    predictor = HOIPredictor.from_pretrained(edge_run, device="cpu", threshold=0)
    shares = []
    predictor.model.register_forward_hook(lambda *_: shares.append(share(None)))
    image, labels = toy.draw_scene(np.random.default_rng(0))
    (alone,) = predictor([image], boxes=[labels])
    among, _ = predictor([image] * 2, boxes=[labels] * 2)
    assert shares == [(1, 4), (2, 2), (2, 2)]
    assert len(alone)
    assert tiny.score_table(among) == pytest.approx(tiny.score_table(alone), abs=1e-4)
    assert predictor([]) == []


def test_the_callers_threads_are_left_as_they_were():
    for number, _ in enumerate(side_by_side(share, range(9), 2)):
        assert share(None) == (1, 4)
        if number == 5:
            with ThreadPoolExecutor(1) as meanwhile:
                assert meanwhile.submit(share, None).result() == (1, 4)
