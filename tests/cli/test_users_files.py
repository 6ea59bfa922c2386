"""Every command removes or replaces only what it wrote, and only once it has a new result."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tiny
from hypothesis import example, given, settings
from hypothesis import strategies as st
from labels import ANNA, CUP, line, run, save, upt_hico

from hoi_d2.engine import script

# Names that some command writes, and names beside them.
NAMES = [
    *("predictions.jsonl", "events.csv", "overlays/5-0.png.jpg", "overlays/mine.jpg", "overlays"),
    *("metrics.json", "vocabulary.json", "config.yaml", "format.json", "model.safetensors"),
    *("model_final.pth", "model_0000001.pth", "last_checkpoint", "log.txt", "notes/a.txt"),
    *("inference/tiny_val/predictions.jsonl", "inference/own_validation/per_class.json"),
    *("report.html", "detections_01.mat", "5-0.png.jpg", "model.onnx", "tasks.xml", ".hidden"),
]
COMMANDS = "predict", "train", "train_net", "export", "show", "convert", "report", "submission"


@pytest.fixture(scope="module")
def commands(edge_run, networks, toy_data, tmp_path_factory):
    """For each command, a function that runs it into a folder and says whether it succeeded."""
    photos = tmp_path_factory.mktemp("photos")
    labels = tiny.write_toy_data(photos, 8, 5)
    truth = save(photos / "hico.json", upt_hico({"1.jpg": [(0, ANNA, CUP)]}))
    found = save(photos / "found.jsonl", [line("1.jpg", (ANNA, "board", "airplane", CUP, 0.5))])
    model, evaluate = ("--model", edge_run), ("evaluate", "--annotations", truth)
    data = "--annotations", labels, "--images", photos, "--detector", "given", "--epochs", 1
    arguments = {
        "predict": ("predict", photos / "5-0.png", *model, "--exact", "--output"),
        "train": ("train", *data, *model, "--exact", "--output"),
        "export": ("export", *model, "--output"),
        "show": ("data", "show", labels, "--images", photos, "--output"),
        "convert": ("data", "convert", labels, "--to", "label-studio"),
        "report": (*evaluate, "--predictions", found, "--report"),
        "submission": (*evaluate, "--predictions", found, "--submission"),
    }

    def succeeds(name, folder, *flags):
        if name != "train_net":
            target = folder / "tasks.json" if name == "convert" else folder
            return run(*arguments[name], target, *flags).exit_code == 0
        config = "--config-file", tiny.ROOT / "configs/hico_edge_gat.yaml"
        options = *tiny.edge_options(networks), "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", folder
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", list(map(str, ["train_net", *config, *flags, *options])))
            try:
                script.main()
            except SystemExit:
                return False
        return True

    return succeeds


def fill(folder, names):
    """Write strangers' files, over any of ours. Gives those that could be written."""
    written = {}
    for name in names:
        path = folder / name
        if not path.is_dir() and not any(parent.is_file() for parent in path.parents):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(written.setdefault(path, f"my own {name}".encode()))
    return written


@pytest.mark.parametrize("name", COMMANDS)
@settings(max_examples=4)
@example(names=NAMES, has_run=False)
@example(names=NAMES, has_run=True)
@given(names=st.lists(st.sampled_from(NAMES), unique=True, min_size=1), has_run=st.booleans())
def test_strangers_files_stay_as_they_are(commands, name, names, has_run):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        assert not has_run or commands(name, folder)
        theirs = fill(folder, names)
        for flags in ([], ["--overwrite"]):
            commands(name, folder, *flags)
            assert {path: path.read_bytes() for path in theirs} == theirs


@pytest.mark.parametrize("name", COMMANDS)
def test_our_own_files_are_replaced_beside_strangers_on_request_only(commands, name, tmp_path):
    theirs = fill(tmp_path, ["overlays/mine.jpg", "notes/a.txt", "inference/mine.txt"])
    assert commands(name, tmp_path)
    assert not commands(name, tmp_path)
    assert commands(name, tmp_path, "--overwrite")
    assert {path: path.read_bytes() for path in theirs} == theirs


@pytest.mark.parametrize("name", ["predict", "train", "export"])
def test_a_mistyped_model_loses_no_earlier_result(commands, name, tmp_path):
    assert commands(name, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
    assert not commands(name, tmp_path, "--overwrite", "--model", "typo")
    assert {path: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")} == before


@pytest.mark.skipif(not shutil.which("prlimit"), reason="prlimit is not installed")
def test_a_full_disk_is_reported_with_the_path(tmp_path):
    labels = tiny.write_toy_data(tmp_path, 8, 5)
    command = ["prlimit", "--fsize=100", sys.executable, "-B", "-m", "hoi_d2", "data", "convert"]
    done = subprocess.run([*command, labels, tmp_path / "b.jsonl"], capture_output=True, text=True)
    assert done.stderr == f"Error: {tmp_path / 'b.jsonl'}: File too large.\n"
    assert not any(tmp_path.glob("b.jsonl")) and not any(tmp_path.glob(".partial*"))
