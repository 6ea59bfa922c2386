import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest
from labels import ANNA, BEN, CUP, LADDER, line, load, run, save, triplets
from PIL import ExifTags, Image

from hoi_d2.data.formats import read_annotations

HOLD = ANNA, "hold", "cup", CUP


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "my photos"
    folder.mkdir()
    for number in range(6):
        Image.new("RGB", (200, 150), (number * 9, 0, 0)).save(folder / f"{number}.jpg")
    return folder


def test_predictions_become_pre_annotations_and_come_back_as_labels(tmp_path, photos):
    odd = '<b> & "lift"'
    sure = [(*HOLD, 0.9), (ANNA, odd, "cup", CUP, 0.8), (ANNA, "wave", None, None, 0.7)]
    dropped = (BEN, "climb", "ladder", LADDER, 0.1), (ANNA, "no_interaction", "cup", CUP, 0.9)
    lines = [line("0.jpg", *sure, *dropped), line("1.jpg")]
    tasks = tmp_path / "tasks.json"
    options = "--images", photos, "--threshold", 0.5, "--verb", "fix", "--object", "pallet"
    run(
        "data",
        "convert",
        save(tmp_path / "p.jsonl", lines),
        tasks,
        "--to",
        "label-studio",
        *options,
    )

    config = ElementTree.parse(tmp_path / "tasks.xml")
    offered = {
        tag: [item.get("value") for item in config.iter(tag)] for tag in ("Label", "Relation")
    }
    assert offered["Label"] == ["person", "cup", "ladder", "pallet"]
    assert offered["Relation"] == [odd, "climb", "hold", "no_interaction", "wave", "fix"]
    first, second = load(tasks)
    assert first["data"]["image"] == "/data/local-files/?d=my%20photos/0.jpg"
    results = first["predictions"][0]["result"]
    assert [item["labels"] for item in results if item["type"] == "relation"] == [["hold", odd]]
    person = results[0]["value"]
    assert [person[key] for key in ("x", "y", "width", "height")] == pytest.approx(
        [0, 0, 20, 200 / 3]
    )
    assert person["rectanglelabels"] == ["person"]

    export = [task | {"annotations": task["predictions"]} for task in (first, second)]
    run("data", "convert", save(tmp_path / "export.json", export), tmp_path / "labels.jsonl")
    labelled, negative = read_annotations(tmp_path / "labels.jsonl").records
    wanted = read_annotations(save(tmp_path / "w.jsonl", [line("0.jpg", *sure)])).records[0]
    assert (triplets(labelled), len(negative), negative.width) == (triplets(wanted), 0, 200)


def test_convert_overwrites_nothing_unasked(tmp_path):
    source, other = (save(tmp_path / name, [line(name, HOLD)]) for name in ("a.jsonl", "b.jsonl"))
    assert "is an input" in run("data", "convert", source, source, "--overwrite").output
    assert "--overwrite" in run("data", "convert", source, other).output
    assert json.loads(other.read_text())["file_name"] == "b.jsonl"
    assert run("data", "convert", source, other, "--overwrite").exit_code == 0
    assert json.loads(other.read_text())["file_name"] == "a.jsonl"
    result = run("data", "convert", source, tmp_path / "t.json", "--to", "label-studio")
    assert "Pass --images" in result.output
    assert not list(tmp_path.glob("t.*"))


def test_check_counts_the_classes_of_good_files(tmp_path, photos):
    train = save(
        tmp_path / "train.jsonl", [line("0.jpg", HOLD), line("1.jpg", HOLD), line("2.jpg")]
    )
    val = save(tmp_path / "val.jsonl", [line("3.jpg", HOLD, (BEN, "fold", "cap", LADDER))])
    result = run("data", "check", train, val, "--images", photos)
    rows = [text.split() for text in result.output.splitlines()]
    assert (result.exit_code, rows[-1]) == (0, ["Errors:", "0.", "Warnings:", "0."])
    assert ["hold", "2", "1"] in rows and ["cap", "0", "1"] in rows


def test_check_lists_every_problem_with_its_file_and_record(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (photos / "copy.jpg").write_bytes((photos / "0.jpg").read_bytes())
    (photos / "cut.jpg").write_bytes((photos / "0.jpg").read_bytes()[:-300])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 150)).save(photos / "turned.jpg", exif=exif)
    bad_index = line("1.jpg", HOLD)
    bad_index["interactions"][0]["object"] = 5
    train = [
        line("0.jpg", HOLD, HOLD, (BEN, "holding", "Cup", [150, 0, 260, 9])),
        bad_index,
        line("gone.jpg"),
        line("cut.jpg"),
        line("turned.jpg", width=200, height=150),
        line("2.jpg", ([5, 5, 5, 9], "hold", "cups", [300, 0, 310, 9])),
        line("3.jpg", ([0.1, 0.1, 0.5, 0.9], "hold", None, None)),
        {"file_name": 4},
    ]
    save(tmp_path / "train.jsonl", train), save(tmp_path / "val.jsonl", [line("copy.jpg")])
    result = run("data", "check", "train.jsonl", "val.jsonl", "--images", photos)
    assert result.exit_code == 1
    for message in [
        "Warning: train.jsonl: 'Cup' is read as 'cup'",
        "Warning: train.jsonl: 0.jpg: interaction 1 repeats interaction 0",
        "Warning: train.jsonl: 0.jpg: box 3, [150.0, 0.0, 260.0, 9.0], passes the edge",
        "Warning: train.jsonl: 0.jpg: the verb 'holding' is nearly 'hold'",
        "Warning: train.jsonl: 2.jpg: the object 'cups' is nearly 'cup'",
        "Error: train.jsonl: line 2: 1.jpg: objects[0] is 5",
        "Error: train.jsonl: line 8: Expected `str`",
        "Error: train.jsonl: gone.jpg: Cannot read",
        "Error: train.jsonl: cut.jpg: Cannot read",
        "Error: train.jsonl: turned.jpg: the photo is 150x200, but the record says 200x150. Its",
        "Error: train.jsonl: 2.jpg: box 0, [5.0, 5.0, 5.0, 9.0], has no area",
        "Error: train.jsonl: 2.jpg: box 1, [300.0, 0.0, 310.0, 9.0], lies outside",
        "Error: train.jsonl: 3.jpg: no coordinate is above 1",
        "Error: val.jsonl: copy.jpg: the photo is also in another split, as train.jsonl: 0.jpg",
        "Errors: 9. Warnings: 5.",
    ]:
        assert message in result.output


def test_show_draws_what_is_asked_for_inside_its_folder(tmp_path, photos):
    lines = [line("../my photos/0.jpg", HOLD), line("gone.jpg", HOLD), line("1.jpg")]
    arguments = "data", "show", save(tmp_path / "a.jsonl", lines), "--images", photos
    result = run(*arguments, "--output", tmp_path / "out", "--verb", "Hold")
    assert (result.exit_code, "gone.jpg" in result.stderr) == (1, True)
    (picture,) = (tmp_path / "out").rglob("*.jpg")
    edge, far_away = np.array(Image.open(picture))[[99, 140], [20, 190]].max(axis=1)
    assert edge > 100 > far_away

    before = (photos / "1.jpg").read_bytes()
    assert "is an input" in run(*arguments, "--output", photos, "--overwrite").output
    assert (photos / "1.jpg").read_bytes() == before


def test_names_that_are_not_utf8_lead_to_their_photos(tmp_path, photos):
    folder = photos.rename(tmp_path / os.fsdecode(b"\xe9t\xe9"))
    (folder / "0.jpg").rename(folder / os.fsdecode(b"caf\xe9.jpg"))
    (folder / "1.jpg").rename(folder / r"plain\xe9.jpg")
    names = r"caf\xe9.jpg", r"plain\xe9.jpg"
    truth = save(folder / "a.jsonl", [line(name, HOLD) for name in names])
    found = save(folder / "p.jsonl", [line(name, (BEN, *HOLD[1:], 0.5)) for name in names])
    for command in (
        ("data", "check", truth),
        ("data", "show", truth, "--output", folder / "shown"),
        ("data", "convert", truth, folder / "tasks.json", "--to", "label-studio"),
        ("evaluate", "--annotations", truth, "--predictions", found, "--report", folder),
    ):
        result = run(*command, "--images", folder)
        assert result.exit_code == 0, result.output
    assert len(list((folder / "shown").glob("*.jpg"))) == 2
    assert load(folder / "tasks.json")[0]["data"]["width"] == 200
    page = (folder / "report.html").read_text("utf-8")
    assert names[0] in page and "not drawn" not in page
