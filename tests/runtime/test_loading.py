import shutil
import threading

import numpy as np
from click.testing import CliRunner

from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.runtime import loading


def test_a_second_run_loads_early_and_a_stale_note_does_no_harm(edge_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOI_D2_CACHE", str(tmp_path / "cache"))
    toy.draw_scene(np.random.default_rng(2))[0].save(photo := tmp_path / "a.png")
    threads, load = [], loading._load
    monkeypatch.setattr(
        loading, "_load", lambda name: threads.append(threading.current_thread().name) or load(name)
    )

    def predict():
        threads.clear()
        options = "--model", edge_run, "--device", "cpu", "--threshold", 0, "--overwrite"
        arguments = ["predict", photo, *options, "--output", tmp_path / "out"]
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
        return (tmp_path / "out/predictions.jsonl").read_text()

    first = predict()
    assert len(threads) == 2 and not any("early" in name for name in threads)
    assert predict() == first
    assert len(threads) == 2 and all("early" in name for name in threads)
    (note,) = tmp_path.glob("cache/networks/used-*")
    note.write_text(note.read_text() + "\nhalf a line")
    for folder in tmp_path.glob("cache/networks/*/"):
        shutil.rmtree(folder)
    assert predict() == first
