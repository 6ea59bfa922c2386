"""The manual's examples, run as they are written."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tiny
from click.testing import CliRunner
from manual import blocks

from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.inference.weights import read_checkpoint


def hoi_d2(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output


def test_the_tutorial_goes_from_photos_to_onnx(close_run, tmp_path, monkeypatch):
    # The tiny model stands in for the shipped one, and the toy labels for a person's corrections.
    (tmp_path / "hico").symlink_to(close_run)
    monkeypatch.setattr("hoi_d2.inference.model_folder.MODEL_ZOO", tmp_path)
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    labels = tiny.write_toy_data(work / "photos", 16, 11).rename(tmp_path / "labels.jsonl")
    hoi_d2("data", "convert", labels, "export.json", "--to", "label-studio", "--images", "photos")

    for number, photo in enumerate(sorted((work / "photos").iterdir())):
        (folder := work / "sorted" / ["welding", "sanding", "other"][number % 3]).mkdir(
            parents=True, exist_ok=True
        )
        (folder / photo.name).symlink_to(photo)

    commands = [line for block in blocks("tutorial.md", "bash") for line in block.splitlines()]
    assert len(commands) == 10
    for program, *arguments in map(shlex.split, commands):
        assert program == "hoi-d2"
        hoi_d2(*arguments)
    assert len((work / "results/predictions.jsonl").read_text().splitlines()) == 16

    without_torch = "import sys; sys.modules.update(torch=None, detectron2=None, hoi_d2=None)\n"
    script = without_torch + blocks("tutorial.md", "python")[0]
    # With its telemetry on, ONNX Runtime would leave a device id in the home folder.
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.match(r"[1-9]\d* boxes", printed)
    assert not any(home.iterdir())


def test_a_graph_network_is_added_from_outside_the_package(networks, toy_data, tmp_path):
    def run(*command):
        return subprocess.run([*map(str, command)], cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "my_parts.py").write_text(blocks("architecture.md", "python")[0])
    for name in ("tools", "configs"):
        (tmp_path / name).symlink_to(tiny.ROOT / name)
    toy.draw_scene(np.random.default_rng(0))[0].save(tmp_path / "photo.jpg")
    train, predict = blocks("architecture.md", "bash")[0].replace("\\\n", "").splitlines()
    options = [*toy_data, *tiny.edge_options(networks), "SOLVER.MAX_ITER", 2]
    run(sys.executable, *shlex.split(train)[1:], *options).check_returncode()
    weights = read_checkpoint(str(tmp_path / "output/hico_edge_gat/model.safetensors"))["model"]
    assert "roi_heads.graph_network.mix.0.weight" in weights

    command = [sys.executable, "-m", "hoi_d2", *shlex.split(predict)[1:], "--exact"]
    run(*command).check_returncode()
    assert (tmp_path / "output/predict/predictions.jsonl").read_text()
    without = [word for word in command if word not in ("--plugin", "my_parts.py")]
    assert "'MeanOfEdges'. Load the module that registers it with --plugin" in run(*without).stderr


PAGES = [*tiny.ROOT.glob("*.md"), *tiny.ROOT.glob("d*/*.md"), *tiny.ROOT.glob("hoi_d2/**/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(tiny.ROOT)))
def test_links_between_pages_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert text.startswith("# ")
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
