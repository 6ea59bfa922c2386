import json
import multiprocessing

import pytest
import torch.distributed
from labels import ANNA, CUP, NOWHERE, line, save

from hoi_d2 import HOIError, HOIEvaluator, register_hoi_dataset
from hoi_d2.data.formats import read_annotations
from hoi_d2.evaluation import read_predictions

HOLD = ANNA, "hold", "cup", CUP


@pytest.fixture
def dataset(tmp_path):
    """A name, and predictions with equal scores: their order would decide the AP."""
    file = save(tmp_path / "a.jsonl", [line(f"{number}.jpg", HOLD) for number in range(4)])
    register_hoi_dataset(str(tmp_path), file, tmp_path)
    wrong = ANNA, "Hold", "cup", NOWHERE, 0.5
    lines = [line("x", (*HOLD, 0.5), (ANNA, "drop", "mug", CUP, 0.9)), line("x", wrong)] * 2
    return str(tmp_path), read_predictions(
        save(tmp_path / "p.jsonl", lines), read_annotations(file)
    )


def evaluate(dataset, batches, output=None):
    evaluator = HOIEvaluator(dataset[0], output)
    for batch in batches:
        evaluator.process([{"image_id": i} for i in batch], [{"hoi": dataset[1][i]} for i in batch])
    return evaluator.evaluate()


@pytest.mark.parametrize("batches", [[[0, 1, 2, 3]], [[3], [1], [2], [0], [3]]])
def test_batches_and_their_order_do_not_matter(dataset, batches, tmp_path):
    ap = pytest.approx(100 * (1 + 2 / 3) / 4)
    assert evaluate(dataset, batches, tmp_path / "out") == {"pairs": {"map": ap}}
    lines = (tmp_path / "out/predictions.jsonl").read_text().splitlines()
    assert [json.loads(text)["file_name"] for text in lines] == [f"{n}.jpg" for n in range(4)]
    assert json.loads((tmp_path / "out/per_class.json").read_text())["default"] == [
        {"class": "hold", "ap": ap, "recall": 50, "positives": 4, "detections": 4}
    ]


def in_process(rank, dataset, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    save(folder / f"{rank}.json", evaluate(dataset, [[[3, 1]], [[2], [0]]][rank]))
    torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_two_processes_give_the_result_of_one(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    workers = [
        context.Process(target=in_process, args=(rank, dataset, tmp_path), daemon=True)
        for rank in range(2)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert results == [evaluate(dataset, [range(4)]), {}]


def test_a_photo_of_another_data_set_is_refused(dataset):
    with pytest.raises(HOIError, match="has no image 9"):
        HOIEvaluator(dataset[0]).process([{"image_id": 9}], [{"hoi": dataset[1][0]}])
