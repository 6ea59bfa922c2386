import gzip
import json
import subprocess
import sys

import pytest
from labels import ANNA, CUP, line, run, save, upt_hico

BOARD = ANNA, "board", "airplane", CUP
GOOD = [line("1.jpg", (*BOARD, 0.5)), line("2.jpg")]


@pytest.fixture
def arguments(tmp_path):
    def arguments(predictions):
        truth = save(tmp_path / "a.json", upt_hico({"1.jpg": [(0, ANNA, CUP)], "2.jpg": []}))
        found = save(tmp_path / "p.jsonl", predictions)
        return "evaluate", "--annotations", truth, "--predictions", found

    return arguments


def test_a_subset_says_what_its_absent_classes_do(arguments):
    result = run(*arguments(GOOD))
    rows = [text.split() for text in result.stdout.splitlines()]
    assert ["Default", "full", "0.17", "0.17", "600"] in rows
    assert ["Default", "annotated_classes", "100.00", "100.00", "1"] in rows
    assert "No annotated pair for 599 of 600 classes" in result.stderr
    ported = json.loads(run(*arguments(GOOD), "--variant", "qpic", "--json").stdout)
    assert ported["hico"]["full"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([line("9.jpg")], "p.jsonl: 9.jpg: not among the photos"),
        ([GOOD[0], line("9.jpg")], "while there is no record for 2.jpg"),
        ([*GOOD, GOOD[0]], "p.jsonl: 1.jpg: a second record"),
        ([line("1.jpg", BOARD)], "p.jsonl: line 1: 1.jpg: interactions[0] has no score"),
        (
            [GOOD[1], line("1.jpg", (*BOARD, float("nan")))],
            "p.jsonl: line 2: 1.jpg: a score or box",
        ),
        ([line("1.jpg", (*BOARD, "nan"))], "p.jsonl: line 1: 1.jpg: scores[0] is nan"),
        (
            [GOOD[0], line("2.jpg", (ANNA, "bord", "airplane", CUP, 1))],
            "p.jsonl: 2.jpg, interaction 0: the annotations have no verb 'bord' (the nearest is "
            "the verb 'board')",
        ),
        ([line("1.jpg", (ANNA, "board", "aeroplane", CUP, 1))], "no object 'aeroplane'"),
    ],
)
def test_faulty_predictions_give_a_message_and_no_score(arguments, predictions, message):
    result = run(*arguments(predictions), "--json")
    assert result.exit_code == 1
    assert message in result.output
    assert "hico" not in result.stdout


@pytest.mark.parametrize(
    ("predictions", "options", "note"),
    [
        ([*GOOD, line("9.jpg")], [], "9.jpg: not among the photos"),
        (GOOD[:1], [], "no record for 1 of the 2 annotated photos (2.jpg)"),
        ([GOOD[0], line("2.jpg", width=480, height=640)], [], "2.jpg (480x640, annotated 640x480)"),
        ([GOOD[0], line("2.jpg", (ANNA, "eat", "bus", CUP, 1))], [], "eat with bus is not one of"),
        ([GOOD[0], line("2.jpg", (ANNA, "zap", "bus", CUP, 1))], ["--ignore-unknown"], "'zap'"),
    ],
)
def test_what_is_left_out_is_noted(arguments, predictions, options, note):
    result = run(*arguments(predictions), "--json", *options)
    assert json.loads(result.stdout)["hico"]["annotated_classes"] == pytest.approx(100)
    assert note in result.stderr


def test_results_and_inputs_are_not_overwritten_unasked(arguments, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "did not write it" in run(*arguments(GOOD), "--report", tmp_path, "--overwrite").output
    onto_input = "--submission", tmp_path / "p.jsonl", "--overwrite"
    assert "is an input" in run(*arguments(GOOD), *onto_input).output
    assert (tmp_path / "report.html").read_text() == "mine"


def test_scoring_imports_no_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "hoi_d2", *arguments(GOOD)]
    done = subprocess.run(
        [*command, "--report", tmp_path], capture_output=True, text=True, check=True
    )
    modules = {text.rpartition("|")[2].strip() for text in done.stderr.splitlines()}
    assert "hoi_d2.evaluation.scoring" in modules
    assert modules.isdisjoint({"torch", "detectron2"})


PAGE = b"\xef\xbb\xbf\n<!-- sign in -->\n<!DOCTYPE html>\n<title>Caf\xe9</title>"


@pytest.mark.parametrize(
    ("option", "name", "content"),
    [
        *(("--annotations", name, PAGE) for name in ("b.json", "b.jsonl", "b.json.gz", "b.mat")),
        *(("--predictions", name, PAGE) for name in ("b.json", "b.jsonl.gz", "b.mat", "b.pkl")),
        ("--annotations", "b.json.gz", gzip.compress(b"<HTML lang=en>", mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_saved_web_page_is_called_that(arguments, tmp_path, option, name, content):
    (tmp_path / name).write_bytes(content)
    result = run(*arguments(GOOD), option, tmp_path / name)
    assert result.exit_code == 1
    assert f"{name}: This is a web page. The download" in result.output
