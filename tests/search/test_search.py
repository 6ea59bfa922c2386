import csv
import os
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hoi_d2 import HOIError, HOIPredictor
from hoi_d2.cli import main
from hoi_d2.data import toy
from hoi_d2.modeling import HOIRCNN
from hoi_d2.search import indexing, ranking, search
from hoi_d2.video import VideoWriter, read_video

KNOWN, OPEN = ["running", "kicks the ball", "tickle crate"], "playing the guitar"


def scene(seed):
    return toy.draw_scene(np.random.default_rng(seed))[0]


@pytest.fixture(scope="module")
def predictor(close_run):
    return HOIPredictor.from_pretrained(close_run, exact=True, device="cpu")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOI_D2_CACHE", str(tmp_path / "cache"))
    (tmp_path / "photos/trip").mkdir(parents=True)
    for seed in range(8):
        scene(seed).save(tmp_path / "photos" / ("trip" * (seed % 2)) / f"{seed}.png")
    return tmp_path / "photos"


@pytest.fixture
def reads(monkeypatch):
    """The names of the photos that are decoded."""
    names, read = [], indexing.read_photo
    for module in (indexing, ranking):
        monkeypatch.setattr(module, "read_photo", lambda p: names.append(Path(p).name) or read(p))
    return names


def table(results):
    return [(hit.phrase, hit.rank, hit.file_name, hit.time, hit.score) for hit in results.hits]


def test_hits_have_the_scores_and_boxes_of_predict(folder, predictor):
    phrases = [*KNOWN, OPEN]
    found = search(folder, phrases, top=8, predictor=predictor).by_phrase()
    paths = sorted(folder.rglob("*.png"))
    records = predictor.with_verbs(phrases)(paths, threshold=0)
    for column, phrase in enumerate(phrases):
        best = {
            str(path): record.select_interactions(np.flatnonzero(record.actions == column)[:1])
            for path, record in zip(paths, records, strict=True)
            if column in record.actions
        }
        assert len(best) > 3
        assert [hit.path for hit in found[phrase]] == sorted(best, key=lambda p: -best[p].scores[0])
        assert [hit.rank for hit in found[phrase]] == list(range(1, len(best) + 1))
        for hit in found[phrase]:
            own, wanted = hit.record, best[hit.path]
            assert hit.score == pytest.approx(wanted.scores[0], rel=1e-3)
            for end in ("subjects", "objects"):
                boxes = [record.boxes[getattr(record, end)] for record in (own, wanted)]
                assert wanted.objects[0] == own.objects[0] == -1 or np.allclose(*boxes, atol=0.01)
    # The short list is chosen from the index alone, and must be the head of the long one.
    for phrase, hits in search(folder, KNOWN, top=2, predictor=predictor).by_phrase().items():
        assert [hit.path for hit in hits] == [hit.path for hit in found[phrase][:2]]


def test_a_new_question_reads_only_candidates_whose_object_needs_a_box(folder, predictor, reads):
    search(folder, "running", predictor=predictor)
    assert len(reads) == 8
    reads.clear()
    search(folder, KNOWN, predictor=predictor).save(folder.parent / "found")
    assert search(folder / "trip", KNOWN, predictor=predictor).files == 4
    assert reads == []
    search(folder, OPEN, top=1, predictor=predictor)
    assert len(reads) == 4


def test_added_changed_moved_and_deleted_files_are_noticed(folder, predictor, reads, monkeypatch):
    search(folder, "running", predictor=predictor)
    reads.clear()
    scene(20).save(folder / "new.png")
    times = (folder / "0.png").stat()
    scene(21).save(folder / "0.png")
    os.utime(folder / "0.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    (folder / "trip").rename(folder / "voyage")
    shutil.copy(folder / "4.png", folder / "copy.png")
    (folder / "2.png").unlink()
    updated = search(folder, "running", predictor=predictor)
    assert sorted(reads) == ["0.png", "new.png"]

    (index,) = folder.parent.glob("cache/search/*")
    assert index.parent.stat().st_mode & 0o077 == 0
    connection = sqlite3.connect(index)
    assert connection.execute("SELECT count(*) FROM thumbnails").fetchone() == (
        len(updated.hits) - 1,
    )
    connection.close()
    monkeypatch.setenv("HOI_D2_CACHE", str(folder.parent / "fresh"))
    assert table(updated) == table(search(folder, "running", predictor=predictor))


def test_an_interrupted_run_keeps_its_work(folder, predictor, reads):
    def stop(task, done, total):
        if task == "Reading photos" and done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(folder, "running", predictor=predictor, progress=stop)
    reads.clear()
    assert search(folder, "running", predictor=predictor).hits
    assert len(reads) == 3


@pytest.mark.parametrize("damage", ["cut", "junk", "value"])
def test_a_damaged_index_is_rebuilt(damage, folder, predictor, reads):
    before = table(search(folder, "running", predictor=predictor))
    (index,) = folder.parent.glob("cache/search/*")
    connection = sqlite3.connect(index)
    (people,) = connection.execute("SELECT people FROM pictures").fetchone()
    connection.close()
    content = index.read_bytes()
    changed = content.replace(people[40:60], bytes(20))
    index.write_bytes({"cut": content[:9000], "junk": b"?" * 5000, "value": changed}[damage])
    assert table(search(folder, "running", predictor=predictor)) == before
    assert len(reads) == 16


def test_another_model_does_not_use_the_index(folder, predictor, close_run, reads):
    before = {hit.path: hit.score for hit in search(folder, "running", predictor=predictor).hits}
    fast = HOIPredictor.from_pretrained(close_run, exact=True, fast=True, verbs="running")
    after = {hit.path: hit.score for hit in search(folder, "running", predictor=fast).hits}
    assert len(reads) == 16
    # Embeddings are float16, so another thread count can move a score by one of its steps.
    wanted = pytest.approx({path: fast(path, threshold=0).scores[0] for path in after}, rel=1e-3)
    assert after == wanted
    assert {path: before.get(path) for path in after} != wanted


@pytest.mark.parametrize("suffix", ["mp4", "cut.mp4"])
def test_a_video_hit_names_its_time(suffix, folder, predictor, monkeypatch):
    (videos := folder / "videos").mkdir()
    with VideoWriter(clip := videos / f"clip.{suffix}") as video:
        for number in range(12):
            video.write(np.array(scene(number // 2).resize((160, 128))), number / 2)
    frames, asked = list(read_video(clip, fps=1)), predictor.with_verbs([OPEN, "running"])
    if "cut" in suffix:
        clip.write_bytes(clip.read_bytes() + b"\0\0\1\0mdat")
    records = asked.for_video()([frame.pixels for frame in frames], threshold=0)
    scores = np.array([[r.scores[r.actions == a].max(initial=0) for a in (0, 1)] for r in records])
    search(videos, "waving", predictor=predictor)
    monkeypatch.setattr(HOIRCNN, "observe", lambda _, samples: [1 / 0 for _ in samples])
    found = search(videos, [OPEN, "running"], predictor=predictor)
    assert ["cut off" in problem for problem in found.problems] == [True] * ("cut" in suffix)
    guitar, running = found.hits
    assert running.time == frames[scores[:, 1].argmax()].time
    assert guitar.score == pytest.approx(scores[int(guitar.time), 0], rel=1e-3)


def test_each_stretch_of_a_video_is_one_hit():
    keys = [("clip", float(time)) for time in range(60)] + [("photo", None), ("other", 3.0)]
    scores = np.full((62, 1), 0.1)
    scores[[5, 6, 7, 12, 40, 41, 60, 61], 0] = 0.6, 0.9, 0.7, 0.8, 0.5, 0.6, 0.7, 0.05
    (rows,) = ranking._candidates(keys, scores)
    assert rows.tolist() == [6, 60, 41, 61]


def test_the_command_writes_a_table_and_a_gallery_of_text(folder, close_run, tmp_path):
    (folder / "2.png").rename(folder / "=1+1 <b>é.png")
    (folder / "broken.jpg").write_text("text")
    output, phrase = tmp_path / "found", "@waving <script>"

    def run():
        options = "--model", close_run, "--exact", "--top", 8, "--output", output
        arguments = ["search", folder, f"{phrase}; {OPEN}", *options]
        return CliRunner().invoke(main, list(map(str, arguments)))

    for _ in range(2):
        done = run()
        assert done.exit_code == 1 and "broken.jpg: it is damaged" in done.stderr
    assert (output / "results.csv").read_bytes().startswith(b"\xef\xbb\xbfphrase,rank,score,file_")
    rows = list(csv.DictReader((output / "results.csv").read_text("utf-8-sig").splitlines()))
    assert {row["phrase"] for row in rows} == {f"'{phrase}", OPEN}
    assert "'=1+1 <b>é.png" in {row["file_name"] for row in rows}
    assert "guitar" in {row["object"] for row in rows}
    page = (output / "index.html").read_text()
    assert page.count('src="data:image/jpeg') == len(rows)
    assert "<script" not in page and "<b>é" not in page and not re.search("https?:", page)

    (output / "results.csv").write_text("my notes")
    assert "in the way" in run().output
    assert (output / "results.csv").read_text() == "my notes"


def test_what_cannot_be_searched_is_explained(folder, predictor, edge_run):
    with pytest.raises(HOIError, match="is not a folder"):
        search(folder / "0.png", "running", predictor=predictor)
    with pytest.raises(HOIError, match="trained from"):
        search(folder, "kick ball", predictor=HOIPredictor.from_pretrained(edge_run, exact=True))
