"""Who did what with what, from when to when, as a person would write it down."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from hoi_d2.defaults import MAX_GAP, MIN_DURATION
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, HOIRecord, box_iou, name_key
from hoi_d2.vis.wording import is_interaction

_SYNONYMS = {
    **dict.fromkeys(["ride", "drive", "sit", "sit_on", "stand_on", "straddle"], "ride"),
    **dict.fromkeys(["hold", "carry", "wield"], "hold"),
}
# These tell of contact alone, so they name an event only if they score well above the others.
_PLAIN_VERBS, _PLAIN_WEIGHT = {"hold", "sit", "sit_on", "stand_on", "straddle"}, 0.7
_TOGETHER = 1.0  # Verbs that begin on one pair within this many seconds are one event.
_FLICKER_GAP = 0.25  # Until it is an event, an interaction may go unseen for only this long.
_LEAST_SHARE = 0.2  # A synonym is listed if it has this share of the best one's total score.
_SAME_THING_IOU = 0.5


@dataclass(kw_only=True)
class Event:
    """
    Attributes:
        object_track, object: the one seen most often. None for an action without a visible object.
        start, end: seconds. An event ends when the frame after its last one begins.
        score: the mean over the frames in which it was seen.
        phrase: as it was typed, if phrases were asked.
        also: the other verbs that came with it, with commas between them.
    """

    file_name: str
    subject_track: int
    verb: str
    role: str | None
    object: str | None
    object_track: int | None
    start: float
    end: float
    first_frame: int
    last_frame: int
    score: float
    phrase: str | None = None
    also: str | None = None

    def describe(self) -> tuple[str, str, str]:
        """Its subject, verbs and object, as overlays name them."""
        target = "" if self.object is None else f"{self.object} {self.object_track}"
        verbs = ", ".join(filter(None, [self.verb, self.also])).replace("_", " ")
        return f"person {self.subject_track}", self.phrase or verbs, target.replace("_", " ")


Change = tuple[Literal["start", "end"], Event]


class _Thing(NamedTuple):
    name: str
    track: int


class _Moment(NamedTuple):
    time: float
    frame: int


@dataclass(eq=False)
class _Strand:
    """
    One person, one verb with its synonyms, and one kind of object. Once it has lasted, it either
    opens an event, and so has an `action`, or goes with the event of its `lead`.

    Attributes:
        after: the frame that follows the last one in which it was seen.
        seconds: for how long it has been seen, up to `after`.
        missed: the frames since then.
    """

    person: int
    meaning: str | int
    first: _Moment
    last: _Moment
    after: _Moment
    seconds: float = 0.0
    missed: int = 0
    frames: int = 0
    total_score: float = 0.0
    box: np.ndarray | None = None
    things: Counter[_Thing] = field(default_factory=Counter)
    scores: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    action: int | None = None
    lead: "_Strand | None" = None
    also: dict[str, None] = field(default_factory=dict)

    @property
    def thing(self) -> _Thing | None:
        return self.things.most_common(1)[0][0] if self.things else None

    def suits(self, thing: _Thing | None, box: np.ndarray) -> bool:
        """A detector may lose an object, give it a new track, or take it for something else."""
        if thing is None or self.thing is None or self.box is None:
            return True
        return thing.name == self.thing.name or bool(box_iou(box, self.box) > _SAME_THING_IOU)


class _Follower:
    def __init__(self, min_duration: float, max_gap: float) -> None:
        self._min_duration, self._max_gap = min_duration, max_gap
        self._strands: defaultdict[int, list[_Strand]] = defaultdict(list)
        self._now: _Moment | None = None
        self._interval = 0.0

    def step(self, record: HOIRecord) -> Iterator[Change]:
        if record.time is None or record.frame is None or (len(record) and record.tracks is None):
            raise HOIError("Events need frames, times and tracks, as predict_video gives them.")
        now = _Moment(record.time, record.frame)
        self._interval = now.time - (self._now or now).time
        self._now, self._file_name, self._vocabulary = now, record.file_name, record.vocabulary
        for strands in self._strands.values():
            for strand in strands:
                if not strand.missed:
                    strand.seconds += self._interval
                    strand.after = now
                strand.missed += 1
        self._add_sightings(record.select_interactions(is_interaction(record)), now)
        for person, strands in list(self._strands.items()):
            yield from self._end_some(strands, now)
            yield from self._start_some(strands)
            if not strands:
                del self._strands[person]

    def finish(self) -> list[Change]:
        strands = (strand for strands in self._strands.values() for strand in strands)
        return [("end", self._event(strand)) for strand in strands if strand.action is not None]

    def _add_sightings(self, record: HOIRecord, now: _Moment) -> None:
        if not len(record):
            return
        assert record.scores is not None and record.tracks is not None
        vocabulary, tracks, counted = record.vocabulary, record.tracks.tolist(), set()
        for row in np.argsort(-record.scores, kind="stable").tolist():
            person, target = tracks[record.subjects[row]], record.objects[row]
            action, score, box = int(record.actions[row]), record.scores[row], record.boxes[target]
            name = vocabulary.objects[record.classes[target]]
            thing = None if target == NO_OBJECT else _Thing(name, tracks[target])
            # Each phrase was asked for, so none is merged with another.
            meaning = action if vocabulary.phrases else _SYNONYMS.get(self._verb(action), action)
            strands = self._strands[person]
            strand = next(
                (s for s in strands if s.meaning == meaning and s.suits(thing, box)), None
            )
            if strand is None:
                strands.append(strand := _Strand(person, meaning, now, now, now, missed=1))
            if strand.missed:
                strand.missed, strand.last = 0, now
                strand.frames += 1
                strand.total_score += score
                if thing:
                    strand.things[thing] += 1
                    strand.box = box
            if (strand, action) not in counted:
                counted.add((strand, action))
                strand.scores[action] += score

    def _end_some(self, strands: list[_Strand], now: _Moment) -> Iterator[Change]:
        for strand in list(strands):
            is_new = strand.action is None and strand.lead is None
            longest = min(self._max_gap, _FLICKER_GAP) if is_new else self._max_gap
            if strand.missed > 1 and now.time + self._interval - strand.after.time > longest:
                strands.remove(strand)
                if strand.action is not None:
                    yield "end", self._event(strand)
                # Someone who has stopped drinking may go on holding the cup.
                for other in strands:
                    if other.lead is strand:
                        other.lead, other.first, other.seconds = None, strand.after, 0.0

    def _start_some(self, strands: list[_Strand]) -> Iterator[Change]:
        ready = [
            strand
            for strand in strands
            if strand.action is None and strand.lead is None and strand.last >= strand.first
            if strand.seconds + self._interval * (not strand.missed) > self._min_duration - 1e-6
        ]
        for strand in sorted(ready, key=lambda strand: -self._best(strand)[0]):
            strand.lead = next((s for s in reversed(strands) if self._goes_with(strand, s)), None)
            if strand.lead:
                strand.lead.also |= dict.fromkeys(self._verbs(strand))
            else:
                strand.action = self._best(strand)[1]
                yield "start", self._event(strand)

    def _goes_with(self, strand: _Strand, lead: _Strand) -> bool:
        if self._vocabulary.phrases or lead.action is None or not (lead.thing and strand.thing):
            return False
        is_together = abs(strand.first.time - lead.first.time) <= _TOGETHER
        return lead.thing.name == strand.thing.name and (is_together or strand.meaning == "hold")

    def _verb(self, action: int) -> str:
        return name_key(self._vocabulary.actions[action].verb)

    def _best(self, strand: _Strand) -> tuple[float, int]:
        """The action that names a strand, after its weighted score for each frame."""
        return max(
            (total / strand.frames * _PLAIN_WEIGHT ** (self._verb(action) in _PLAIN_VERBS), action)
            for action, total in strand.scores.items()
        )

    def _verbs(self, strand: _Strand) -> list[str]:
        least = _LEAST_SHARE * max(strand.scores.values())
        actions = self._vocabulary.actions
        return [actions[action].verb for action, total in strand.scores.items() if total >= least]

    def _event(self, strand: _Strand) -> Event:
        assert strand.action is not None
        action = self._vocabulary.actions[strand.action]
        phrases, (name, track) = self._vocabulary.phrases, strand.thing or (None, None)
        also = dict.fromkeys([*self._verbs(strand), *strand.also])
        # While it is still seen, the next frame's time is an estimate.
        end = strand.after.time if strand.missed else strand.last.time + self._interval
        return Event(
            file_name=self._file_name,
            subject_track=strand.person,
            verb=action.verb,
            role=action.role,
            object=name,
            object_track=track,
            start=round(strand.first.time, 3),
            end=round(end, 3),
            first_frame=strand.first.frame,
            last_frame=strand.last.frame,
            score=round(float(strand.total_score) / strand.frames, 4),
            phrase=phrases[strand.action] if phrases else None,
            also=", ".join(verb for verb in also if verb != action.verb) or None,
        )


def follow_events(
    records: Iterable[HOIRecord], *, min_duration: float = MIN_DURATION, max_gap: float = MAX_GAP
) -> Iterator[Change]:
    """
    From the tracked records of one video, yield each event as soon as it has started, and again
    once it is over. If an error or Ctrl-C ends the records, the open events end before it is
    raised again.

    Args:
        min_duration: an interaction must be seen for this many seconds to become an event.
        max_gap: it may then go unseen for this many seconds, and always for one frame.
    """
    if not (0 <= min_duration < math.inf and 0 <= max_gap < math.inf):
        raise HOIError(f"min_duration and max_gap are seconds, not {min_duration} and {max_gap}.")
    follower = _Follower(min_duration, max_gap)
    try:
        for record in records:
            yield from follower.step(record)
    except (Exception, KeyboardInterrupt):
        yield from follower.finish()
        raise
    yield from follower.finish()


def find_events(records: Iterable[HOIRecord], **rules: float) -> Iterator[Event]:
    """The events of `follow_events`, each once it is over."""
    return (event for kind, event in follow_events(records, **rules) if kind == "end")
