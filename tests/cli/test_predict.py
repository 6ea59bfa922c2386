import csv
import json
import os
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import rectangles
from click.testing import CliRunner
from filelock import FileLock
from PIL import Image
from rectangles import RectanglePredictor, apart, holding, paint

import hoi_d2
from hoi_d2.cli import main
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.images import read_photo
from hoi_d2.video import VideoWriter, read_video


@pytest.fixture(autouse=True)
def in_an_empty_folder_with_a_fake_predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(hoi_d2), "HOIPredictor", RectanglePredictor)


def predict(*arguments, status=0):
    result = CliRunner().invoke(main, ["predict", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def save(*names, pixels=None):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(holding(10 + number) if pixels is None else pixels).save(name)


def save_clip(name, pictures):
    with VideoWriter(name) as clip:
        for number, pixels in enumerate(pictures):
            clip.write(pixels, number / 10)


def lines(folder="output/predict"):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").open("rb")]


def names(folder="output/predict"):
    return [line["file_name"] for line in lines(folder)]


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stop_after(monkeypatch, count):
    answer = RectanglePredictor.__call__

    def interrupted(self, *arguments, **options):
        if len(self.calls) == count:
            raise KeyboardInterrupt
        return answer(self, *arguments, **options)

    monkeypatch.setattr(RectanglePredictor, "__call__", interrupted)


def test_one_photo():
    save("in/a.png")
    result = predict("in/a.png")
    assert lines() == [
        {
            "file_name": "a.png",
            "width": 160,
            "height": 120,
            "instances": [
                {"box": [10, 20, 40, 100], "label": "person", "score": 0.95},
                {"box": [44, 50, 64, 70], "label": "ball", "score": 0.95},
            ],
            "interactions": [{"subject": 0, "object": 1, "verb": "hold", "score": 0.9}],
        }
    ]
    overlay = read_photo("output/predict/overlays/a.png.jpg")
    assert (abs(overlay.astype(int) - holding(10)) > 60).mean() > 0.03
    assert "0.90  hold ball" in result.stdout and "output/predict/overlays" in result.stdout


def test_interactions_are_also_a_table():
    save("in/=a.png")
    save("in/b.png", pixels=apart())
    predict("in")
    assert Path("output/predict/interactions.csv").read_text("utf-8-sig").splitlines()[1:] == [
        "'=a.png,,person,hold,,ball,,0.9,10.0,20.0,40.0,100.0,ball,44.0,50.0,64.0,70.0"
    ]


def test_a_resumed_run_makes_no_table_that_lacks_the_earlier_rows():
    save("in/a.png")
    predict("in")
    os.remove("output/predict/interactions.csv")
    save("in/b.png")
    assert "interactions.csv" not in predict("in", "--resume").stdout


def test_options_reach_the_model():
    save("a.png")
    predict("a.png", "--threshold", "0", "--verbs", "pet ball", "--no-overlay")
    assert [item["verb"] for item in lines()[0]["interactions"]] == ["pet", "look_at"]
    assert set(contents("output/predict")) == {"predictions.jsonl", "interactions.csv"}


def test_every_photo_of_a_folder_has_its_own_line_and_overlay():
    odd = ["A.JPEG", "a.jpg", "a.png", "a.png.jpg", "b/a.jpg", "c/a.jpg", "é $x_$ ?.webp"]
    odd.append("l" * 251 + ".png")
    save(*(f"in/{name}" for name in odd), os.fsdecode(b"in/\xff.png"), "in/.hidden/a.png")
    save("in/strip.png", pixels=paint({}, size=(70_000, 1)))
    Path("in/notes.txt").touch()
    Path("in/b/loop").symlink_to("..")
    predict("in")
    assert sorted(names()) == sorted([*odd, "strip.png", "\\xff.png"])
    assert len(contents("output/predict/overlays")) == len(odd) + 2
    assert len(read_annotations("output/predict/predictions.jsonl").records) == len(odd) + 2


def test_equal_names_in_several_inputs_are_told_apart():
    save("in/x/a.png", "in/y/a.png")
    predict("in/x", "in/y", "in/x/a.png")
    assert names() == ["x/a.png", "y/a.png"]


def test_broken_files_are_named_and_the_rest_are_done():
    save("in/b.png", "in/d.png")
    for name in "a.jpg", "c.png", "e.heic", "f.mp4":
        Path("in", name).write_text("not a picture")
    result = predict("in", status=1)
    assert names() == ["b.png", "d.png"]
    assert [line["instances"][0]["box"][0] for line in lines()] == [10, 11]
    assert all(name in result.stderr for name in ("a.jpg", "c.png", "e.heic", "f.mp4"))


def test_a_second_run_gets_a_new_folder_and_reads_no_overlays():
    save("a.png")
    predict(".")
    first = contents("output/predict")
    predict(".", "--threshold", "0")
    assert contents("output/predict") == first
    assert names("output/predict-2") == ["a.png"]


def test_results_are_replaced_only_on_request():
    save("a.png", "b.png")
    predict("a.png", "--output", "out")
    assert "--overwrite" in predict("b.png", "--output", "out", status=1).output
    predict("b.png", "--output", "out", "--overwrite", "--model", "typo", status=1)
    assert names("out") == ["a.png"]
    predict("b.png", "--output", "out", "--overwrite")
    assert set(contents("out")) == {"predictions.jsonl", "interactions.csv", "overlays/b.png.jpg"}


def test_inputs_and_foreign_files_are_never_replaced():
    save("a.jpg", "mine/overlays/a.jpg")
    predict("a.jpg", "--output", "out")
    before = contents(".")
    for arguments in (
        ["out/overlays/a.jpg", "--output", "out"],
        ["a.jpg", "--boxes", "out/predictions.jsonl", "--output", "out"],
    ):
        assert "somewhere else" in predict(*arguments, "--overwrite", status=1).output
    assert contents(".") == before
    predict("mine", "--output", "mine", "--overwrite")
    assert contents(".").items() > before.items()


def test_two_runs_cannot_share_a_folder():
    save("out/a.png")
    with FileLock("out/.predict.lock"):
        assert "Another run" in predict("out", "--output", "out", status=1).output


def test_a_stopped_run_resumes_to_the_same_files(monkeypatch):
    save(*(f"in/{number:02}.png" for number in range(30)))
    predict("in", "--output", "whole")
    with monkeypatch.context() as patch:
        stop_after(patch, 20)
        predict("in", status=1)
    assert 10 < len(names()) < 30
    written = Path("output/predict/predictions.jsonl")
    os.truncate(written, written.stat().st_size - 25)

    assert "--threshold" in predict("in", "--resume", "--threshold", "0.1", status=1).output
    with monkeypatch.context() as patch:
        stop_after(patch, 20)
        predict("in", "--resume")
    assert contents("output/predict") == contents("whole")


def test_lines_reach_the_disk_as_the_run_goes(monkeypatch):
    save(*(f"in/{number:02}.png" for number in range(20)), pixels=paint({}))
    answer, on_disk = RectanglePredictor.__call__, []

    def watched(self, image, **options):
        on_disk.append(len(lines()))
        return answer(self, image, **options)

    monkeypatch.setattr(RectanglePredictor, "__call__", watched)
    predict("in")
    assert on_disk[-1] >= 10


def test_photos_are_let_go_as_the_run_goes(monkeypatch):
    save(*(f"in/{number:02}.png" for number in range(60)))
    boxes = [{"box": [1, 2, 30, 40], "label": "person"}]
    records = ({"file_name": f"{number:02}.png", "instances": boxes} for number in range(60))
    Path("boxes.jsonl").write_text("\n".join(map(json.dumps, records)))
    answer, seen, most_alive = RectanglePredictor.__call__, [], []

    def watched(self, image, **options):
        seen.append(weakref.ref(image))
        most_alive.append(sum(pixels() is not None for pixels in seen))
        return answer(self, image, **options)

    monkeypatch.setattr(RectanglePredictor, "__call__", watched)
    predict("in", "--boxes", "boxes.jsonl")
    assert len(seen) == 60 and max(most_alive) < 15


@pytest.mark.parametrize(
    ("package", "command", "extra"),
    [("av", ["predict", "a.mp4"], '".[video]"'), ("gradio", ["app"], '".[app]"')],
)
def test_a_missing_extra_is_explained(package, command, extra):
    Path("a.mp4").touch()
    script = f"import sys; sys.modules[{package!r}] = None; from hoi_d2.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, *command], capture_output=True, text=True
    )
    assert result.returncode == 1 and extra in result.stderr and "Traceback" not in result.stderr


def test_given_boxes_replace_the_detector():
    save("in/sub/a.png", "in/b.png", "in/c.png", "in/unlisted.png")
    boxes = [{"box": [1, 2, 30, 40], "label": "person"}, {"box": [25, 2, 50, 40], "label": "ball"}]
    records = [
        {"file_name": "a.png", "instances": boxes},
        {"file_name": "b.png", "instances": boxes, "width": 320, "height": 240},
        {"file_name": "c.png", "instances": boxes[:1]},
    ]
    Path("boxes.jsonl").write_text("\n".join(map(json.dumps, records)))
    result = predict("in", "--boxes", "boxes.jsonl", status=1)
    assert {line["file_name"]: [item["box"] for item in line["instances"]] for line in lines()} == {
        "c.png": [[1, 2, 30, 40]],
        "sub/a.png": [[1, 2, 30, 40], [25, 2, 50, 40]],
    }
    assert "b.png is 160x120" in result.stderr and "does not list them: 1" in result.stdout

    Path("boxes.jsonl").write_text(json.dumps(records[0]).replace("ball", "ladder"))
    assert "object 'ladder'" in predict("in", "--boxes", "boxes.jsonl", status=1).output


def test_too_many_given_boxes_are_refused_before_any_photo_is_done():
    save("in/a.png", "in/b.png")
    box = {"box": [1, 2, 30, 40], "label": "person"}
    records = [
        {"file_name": "a.png", "instances": [box]},
        {"file_name": "b.png", "instances": [box] * 401},
    ]
    Path("boxes.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert "b.png has 401 boxes" in predict("in", "--boxes", "boxes.jsonl", status=1).output
    assert not Path("output").exists()


@pytest.mark.parametrize(
    ("name", "score", "boxes", "scores"),
    [
        ("HICO_test2015_00000001.jpg", {}, [[11, 20, 40, 100]], [0.95]),
        ("HICO_test2015_00000001.jpg", {"score": 0.6}, None, [0.6, 0.6]),
        ("mine.jpg", {}, None, [0.95, 0.95]),
    ],
)
def test_given_boxes_keep_their_scores_and_only_hico_dets_repeats_are_merged(
    name, score, boxes, scores
):
    save(name)
    drawn = [[10, 20, 40, 100], [12, 20, 40, 100]]
    instances = [{"box": box, "label": "person", **score} for box in drawn]
    Path("boxes.jsonl").write_text(json.dumps({"file_name": name, "instances": instances}))
    predict(name, "--boxes", "boxes.jsonl")
    assert [item["box"] for item in lines()[0]["instances"]] == (boxes or drawn)
    assert [item["score"] for item in lines()[0]["instances"]] == scores


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.jpg"], 2, "does not exist"),
        (["empty"], 1, "no photo or video in empty"),
        (["a.png", "--threshold", "nan"], 2, "not a finite number"),
        (["a.png", "--verbs", "climb ladder"], 1, "knows no ladder"),
        (["a.png", "--resume", "--overwrite"], 2, "Choose one"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing_behind(arguments, status, message):
    save("a.png")
    Path("empty").mkdir()
    assert message in predict(*arguments, status=status).output
    assert not Path("output").exists()


def test_a_video_gives_lines_events_and_an_annotated_copy():
    save_clip("=clip.mp4", [apart()] * 10 + [holding()] * 10 + [apart()] * 10)
    result = predict("=clip.mp4", "--fps", "5")
    assert [(line["frame"], line["time"]) for line in lines()] == [
        (number, number / 10) for number in range(0, 30, 2)
    ]
    assert {tuple(item["track"] for item in line["instances"]) for line in lines()} == {(1, 2)}
    with open("output/predict/events.csv", newline="", encoding="utf-8-sig") as table:
        (event,) = csv.DictReader(table)
    assert list(event.values()) == "'=clip.mp4,1,hold,,ball,2,1.0,2.0,10,18,0.9,,,1".split(",")  # noqa: SIM905
    copy = list(read_video("output/predict/overlays/=clip.mp4"))
    assert [frame.time for frame in copy] == [line["time"] for line in lines()]
    assert "hold ball, 1.0-2.0 s" in result.stdout


def test_the_rules_of_events_are_options():
    save_clip("clip.mp4", ([holding()] * 3 + [apart()] * 7) * 2)
    assert "0 events" in predict("clip.mp4").stdout
    assert "1 event " in predict("clip.mp4", "--min-duration", "0.2").stdout
    assert "2 events" in predict("clip.mp4", "--min-duration", "0.2", "--max-gap", "0.5").stdout


def test_a_cut_off_video_keeps_what_could_be_read():
    save_clip("clip.mp4", [holding(10 + number) for number in range(40)])
    os.truncate("clip.mp4", os.path.getsize("clip.mp4") - 300)
    assert "clip.mp4" in predict("clip.mp4", status=1).stderr
    assert 10 < len(lines()) < 40
    assert len(list(read_video("output/predict/overlays/clip.mp4"))) == len(lines())


def test_a_stopped_video_is_done_again_from_its_start(monkeypatch):
    save("in/z.png")
    save_clip("in/a.mp4", [holding()] * 5 + [apart()] * 25)
    shutil.copy("in/a.mp4", "in/b.mp4")
    predict("in", "--output", "whole")
    with monkeypatch.context() as patch:
        stop_after(patch, 55)
        predict("in", status=1)
    assert "b.mp4" in names() and "b.mp4" in Path("output/predict/events.csv").read_text()
    assert "1 video, 30 frames" in predict("in", "--resume").stdout
    assert contents("output/predict") == contents("whole")


@pytest.mark.parametrize("launcher", ["torchrun", "num-gpus"])
def test_two_processes_equal_one(launcher):
    pytest.importorskip("detectron2")
    save(*(f"in/{number:02}.png" for number in range(0, 35, 2)))
    save(*(f"in/{number:02}.png" for number in range(1, 35, 2)), pixels=paint({}))
    Path("in/07.png").write_text("broken")
    predict("in", "--output", "one", status=1)
    command = [rectangles.__file__, "predict", "in"]
    if launcher == "torchrun":
        loopback = [
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        command = ["-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, *command]
    else:
        command += ["--num-gpus", "2"]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and result.stderr.count("07.png") == 1
    assert contents("output/predict") == contents("one"), result.stderr
    assert launcher == "torchrun" or "Traceback" not in result.stderr


def test_a_photo_and_a_folder_with_the_name_of_its_overlay_both_get_overlays():
    save("in/b.png", "in/b.png.jpg/c.png")
    predict("in")
    assert len(contents("output/predict/overlays")) == 2


def test_files_that_are_passed_over_are_counted_and_named():
    save("in/a.png")
    for name in "b.dng", "c.CR2", "notes.txt":
        Path("in", name).write_text("raw")
    assert "3 (b.dng, c.CR2, notes.txt)" in predict("in").stdout


def test_ctrl_c_keeps_the_event_that_is_still_open(monkeypatch):
    save_clip("clip.mp4", [holding()] * 40)
    stop_after(monkeypatch, 30)
    predict("clip.mp4", status=1)
    with open("output/predict/events.csv", newline="", encoding="utf-8-sig") as table:
        (event,) = csv.DictReader(table)
    assert (event["verb"], event["start"]) == ("hold", "0.0")
    assert int(event["last_frame"]) == lines()[-1]["frame"] > 10
