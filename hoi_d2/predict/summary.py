"""What a run tells its user: problems as they occur, and a few lines at the end."""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from hoi_d2.predict.output import EVENTS, INTERACTIONS, OVERLAYS, PREDICTIONS
from hoi_d2.structures import HOIRecord
from hoi_d2.vis.wording import counted, doing, is_interaction, printable, score_text

if TYPE_CHECKING:
    from hoi_d2.video import Event

_LISTED = 8


class Summary:
    """Counts what was done. Its size does not grow with the number of files."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self._commonest: Counter[str] = Counter()
        self._examples: list[str] = []
        self._started = time.monotonic()

    def add_problem(self, message: str) -> None:
        self.counts["problem"] += 1
        tqdm.write(printable(message), file=sys.stderr)

    def add_photo(self, record: HOIRecord) -> None:
        self.counts["photo"] += 1
        for row in np.flatnonzero(is_interaction(record)).tolist():
            assert record.scores is not None
            self._add_finding("interaction", doing(record, row), record.scores[row])

    def add_event(self, event: "Event") -> None:
        phrase = event.phrase or f"{event.verb} {event.object or ''}".replace("_", " ").strip()
        detail = f", {event.start:.1f}-{event.end:.1f} s, person {event.subject_track}"
        self._add_finding("event", phrase, event.score, detail)

    def _add_finding(self, kind: str, phrase: str, score: float, detail: str = "") -> None:
        self.counts[kind] += 1
        self._commonest[phrase] += 1
        if len(self._examples) < _LISTED:
            self._examples.append(f"{score_text(score):>6}  {phrase}{detail}")

    def text(self, folder: Path, threshold: float) -> str:
        counts, lines = self.counts, []
        if counts["photo"]:
            lines.append(f"{self._counted('photo')}: {self._counted('interaction')}")
        if counts["video"]:
            frames = self._counted("frame")
            lines.append(f"{self._counted('video')}, {frames}: {self._counted('event')}")
        if lines:
            seconds = time.monotonic() - self._started
            lines[-1] += f" with a score of {threshold:g} or more, in {seconds:.1f} s"
        if counts["photo"] + counts["video"] == 1:
            lines += self._examples
            if more := self._commonest.total() - len(self._examples):
                lines.append(f"        and {more:,} more")
        else:
            lines += [f"{n:6}  {phrase}" for phrase, n in self._commonest.most_common(_LISTED)]
        if (counts["photo"] or counts["video"]) and not self._commonest and threshold > 0:
            lines.append("A lower --threshold keeps less certain ones.")
        lines += self.notes
        if counts["problem"]:
            lines.append(f"{self._counted('problem')} with the input, named above.")
        results = (folder / name for name in (PREDICTIONS, INTERACTIONS, EVENTS, OVERLAYS))
        if counts["photo"] or counts["video"] or not counts["problem"]:
            lines.append("Results: " + ", ".join(str(path) for path in results if path.exists()))
        return "\n".join(map(printable, lines))

    def _counted(self, noun: str) -> str:
        return counted(self.counts[noun], noun)
