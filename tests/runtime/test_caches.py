"""A cache file that was cut short is made again."""

import os
import shutil
import subprocess
import sys

import pytest
import tiny

from hoi_d2 import HOITrainer
from hoi_d2.modeling.pretrained import hub

pytestmark = pytest.mark.usefixtures("toy_data")


def cut(folder, share):
    files = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]
    assert files
    for path in files:
        os.truncate(path, int(share * path.stat().st_size))


def test_converted_networks_and_phrases(edge_run, tmp_path, monkeypatch):
    def predict(output):
        # In a process of its own, because OpenVINO aborts on a damaged network.
        command = [sys.executable, "-m", "hoi_d2", "predict", tmp_path / "9-0.png", "--model"]
        command += [edge_run, "--verbs", "juggle ball", "--threshold", "0", "--boxes", labels]
        subprocess.run([*command, "--output", tmp_path / output], check=True)
        return (tmp_path / output / "predictions.jsonl").read_text()

    monkeypatch.setenv("HOI_D2_CACHE", str(tmp_path / "cache"))
    labels = tiny.write_toy_data(tmp_path, 1, 9)
    before = predict("before")
    cut(tmp_path / "cache/networks", 0.9)
    cut(tmp_path / "cache/phrases", 0.5)
    assert "juggle" in before
    assert predict("after") == before


@pytest.mark.parametrize("share", [0, 0.01, 0.99])
def test_stored_features(share, networks, tmp_path, monkeypatch):
    def train(output):
        options = "OUTPUT_DIR", str(tmp_path / output), "SOLVER.MAX_ITER", 3
        trainer = HOITrainer(tiny.edge_config(networks, *options))
        return trainer.train(), (tmp_path / output / "model.safetensors").read_bytes()

    monkeypatch.setenv("HOI_D2_CACHE", str(tmp_path / "cache"))
    before = train("before")
    cut(tmp_path / "cache/features", share)
    assert train("after") == before


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_download(name, networks, tmp_path, monkeypatch):
    def download(repo, file_name, *, revision, force_download):
        assert force_download
        return shutil.copy(networks / "timm" / file_name, snapshot)

    snapshot = tmp_path / "models--someone--net/snapshots" / ("a" * 40)
    shutil.copytree(networks / "timm", snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "get_hf_file_metadata", lambda url, timeout: None)
    monkeypatch.setattr(hub, "hf_hub_download", download)
    cut(snapshot, 0.5)
    whole = (networks / "timm" / name).read_bytes()
    assert hub.fetch(f"someone/net@{snapshot.name}", name).read_bytes() == whole
