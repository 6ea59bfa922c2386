"""`tools/train_net.py` as users run it: killed, resumed, and in several processes."""

import json
import os
import random
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import tiny
import torch
from filelock import FileLock
from safetensors.torch import load_file

from hoi_d2.data.formats import read_annotations, write_jsonl
from hoi_d2.inference.weights import read_checkpoint

KILLS = int(os.environ.get("HOI_D2_TEST_KILLS", "3"))
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
TORCHRUN += ["--local-addr=127.0.0.1"]
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}


def command(flags, folder, *options, launcher=(), file="hico_gat.yaml", base=tiny.PAPER):
    script = [sys.executable, *launcher, tiny.ROOT / "tools/train_net.py"]
    config = ["--config-file", tiny.ROOT / "configs" / file]
    return [*map(str, [*script, *config, *flags, *base, "OUTPUT_DIR", folder, *options])]


def run(arguments, timeout=300):
    done = subprocess.run(arguments, capture_output=True, text=True, env=LOOPBACK, timeout=timeout)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Traceback" not in done.stderr + done.stdout


def test_a_run_killed_at_random_moments_ends_with_the_same_weights(toy_data, tmp_path):
    # A save after every step puts many of the kills in the middle of one.
    options = ["SOLVER.MAX_ITER", 10 * KILLS + 10, "SOLVER.CHECKPOINT_PERIOD", 1]
    options += ["TEST.EVAL_PERIOD", 7, "TEST.KEEP_BEST", True, "MODEL.HOI.APPEARANCE.DROPOUT", 0.2]
    run(command(toy_data, tmp_path / "calm", *options))

    folder, moments = tmp_path / "killed", random.Random(0)
    resume = command([*toy_data, "--resume"], folder, *options, "DATALOADER.NUM_WORKERS", 1)
    for kill in range(KILLS):
        with subprocess.Popen(
            resume, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as process:
            assert any("Starting training from iteration" in line for line in process.stdout)
            # The first kill may come before any checkpoint. The later ones must find one.
            while kill and process.poll() is None and not (folder / "last_checkpoint").exists():
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.6))
            if moments.random() < 0.5:
                while process.poll() is None and not any(folder.glob(".partial-*")):
                    pass
            assert process.poll() is None, "the run ended before it could be killed"
            os.killpg(process.pid, 9)
    assert (folder / "last_checkpoint").exists()
    run(resume)

    calm, killed = (
        read_checkpoint(str(f / "model_final.pth")) for f in (tmp_path / "calm", folder)
    )
    torch.testing.assert_close(killed["model"], calm["model"], rtol=0, atol=0)
    torch.testing.assert_close(
        killed["optimizer"]["state"], calm["optimizer"]["state"], rtol=0, atol=0
    )
    assert killed["best_score"] == calm["best_score"]
    best = (load_file(f / "model.safetensors") for f in (tmp_path / "calm", folder))
    torch.testing.assert_close(*best, rtol=0, atol=0)


@pytest.mark.parametrize("launcher", ["--num-gpus", "torchrun"])
def test_two_processes_train_and_evaluate_like_one(launcher, toy_data, tmp_path):
    # With two photos and a batch of two, one process has no pair at every step.
    _, _, labels, photos, *validation = toy_data
    full, other = read_annotations(labels).records[:2]
    write_jsonl(tmp_path / "two.jsonl", [full, other.select_boxes(np.zeros(0, dtype=int))])
    vocabulary = read_annotations(labels).vocabulary
    fields = {name: getattr(vocabulary, name) for name in ("objects", "actions", "combinations")}
    (tmp_path / "names.json").write_text(json.dumps(fields))
    data = ["--dataset", "tiny_train", tmp_path / "two.jsonl", photos, *validation]
    options = [*tiny.GIVEN, "SOLVER.IMS_PER_BATCH", 2, "SOLVER.MAX_ITER", 4]
    options += ["MODEL.HOI.VOCABULARY", tmp_path / "names.json"]

    def predictions():
        return read_annotations(tmp_path / "run/inference/tiny_val/predictions.jsonl").records

    def scores():
        lines = (tmp_path / "run/inference/tiny_val/predictions.jsonl").read_text().splitlines()
        return [item["score"] for line in lines for item in json.loads(line)["interactions"]]

    if launcher == "torchrun":
        run(command(data, tmp_path / "run", *options, launcher=TORCHRUN))
    else:
        run(command([*data, "--num-gpus", 2], tmp_path / "run", *options))
    shared = scores()
    assert len(predictions()) == 9
    run(command([*data, "--eval-only"], tmp_path / "run", *options))
    assert shared
    assert scores() == pytest.approx(shared, abs=1e-5)


def test_two_machines_that_share_no_disk_train_like_two_processes(networks, toy_data, tmp_path):
    def edge(name, *flags):
        model = {"file": "hico_edge_gat.yaml", "base": tiny.edge_options(networks)}
        arguments = command([*toy_data, *flags], tmp_path / name, "SOLVER.MAX_ITER", 4, **model)
        own = {"HOI_D2_CACHE": str(tmp_path / f"{name}-cache"), "OMP_NUM_THREADS": "1"}
        return subprocess.Popen(arguments, env=LOOPBACK | own)

    with socket.create_server(("127.0.0.1", 0)) as free:
        group = "--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free.getsockname()[1]}"
    runs = [edge(f"machine{rank}", *group, "--machine-rank", rank) for rank in range(2)]
    runs.append(edge("together", "--num-gpus", 2))
    try:
        assert [process.wait(300) for process in runs] == [0, 0, 0]
    finally:
        for process in runs:
            process.kill()
    for file in ("model.safetensors", "inference/tiny_val/predictions.jsonl"):
        apart, together = (tmp_path / name / file for name in ("machine0", "together"))
        assert apart.read_bytes() == together.read_bytes()


def test_every_process_learns_that_the_folder_is_taken(toy_data, tmp_path):
    arguments = command([*toy_data, "--num-gpus", 2], tmp_path)
    with FileLock(tmp_path / ".train.lock"):
        done = subprocess.run(arguments, capture_output=True, text=True, env=LOOPBACK, timeout=300)
    assert done.returncode == 1
    assert "Another run" in done.stderr and "Traceback" not in done.stderr


def test_a_mistake_gets_one_message_and_no_traceback(tmp_path):
    arguments = command([], tmp_path, "SOLVER.WEIGHT_DECAY", "none")
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert "SOLVER.WEIGHT_DECAY" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_toy_config_trains_vgg16_and_its_detector_to_the_expected_score(tmp_path):
    run(command([], tmp_path, file="quick_schedules/toy_gat.yaml", base=[]), timeout=1200)
    last = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert last["pairs/map"] >= 80
