"""Whether real clips of one activity each give one event of the right phrase."""

import csv
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measuring import Row, row, run_command


def run(data: Path) -> Iterator[Row]:
    lines = map(json.loads, (data / "clips/labels.jsonl").read_text().splitlines())
    truth = {line["file_name"]: line["phrase"] for line in lines}
    with TemporaryDirectory() as folder:
        phrases = ", ".join(dict.fromkeys(truth.values()))
        run_command("predict", data / "clips", "--verbs", phrases, "--fps", 5, "--output", folder)
        yield from score(truth, Path(folder, "events.csv"))


def score(truth: dict[str, str], table: Path) -> Iterator[Row]:
    events = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    leads, counts = 0, []
    for name, phrase in truth.items():
        own = [event for event in events if event["file_name"] == name]
        weights: Counter[str] = Counter()
        for event in own:
            weight = float(event["score"]) * (float(event["end"]) - float(event["start"]))
            weights.update({event["phrase"]: weight})
        leads += [best for best, _ in weights.most_common(1)] == [phrase]
        counts.append(sum(event["phrase"] == phrase for event in own))
    yield row(f"Of {len(truth)} clips, the right phrase leads", 100 * leads / len(truth), "%", "90")
    yield row("Its events in the median clip", median(counts), "", "2 or fewer")
