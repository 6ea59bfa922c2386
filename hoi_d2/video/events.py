"""Who did what with what, from when to when, as a person would write it down."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from statistics import median_low
from typing import Literal

from hoi_d2.defaults import MAX_GAP, MIN_DURATION
from hoi_d2.errors import HOIError
from hoi_d2.structures import HOIRecord, name_key
from hoi_d2.video.strands import Moment, Sighting, Strand, sightings_in

# These tell of contact alone, so they name an event only if they score well above the others.
_PLAIN_VERBS, _PLAIN_WEIGHT = {"hold", "sit", "sit_on", "stand_on", "straddle"}, 0.7
_TOGETHER = 1.0  # Verbs that begin on one pair within this many seconds are one event.
_FLICKER_GAP = 0.25  # Until it is an event, an interaction may go unseen for only this long.
_LEAST_SHARE = 0.2  # A synonym is listed if it has this share of the best one's total score.


@dataclass(kw_only=True)
class Event:
    """
    Attributes:
        object_track, object: the one seen most often. None for an action without a visible object.
        start, end: seconds. An event ends when the frame after its last one begins.
        score: the mean over the frames in which it was seen.
        phrase: as it was typed, if phrases were asked.
        also: the other verbs that came with it, with commas between them.
        id: its number, which is the same at its start and at its end.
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
    id: int = 0

    def describe(self) -> tuple[str, str, str]:
        """Its subject, verbs and object, as overlays name them."""
        target = "" if self.object is None else f"{self.object} {self.object_track}"
        verbs = ", ".join(filter(None, [self.verb, self.also])).replace("_", " ")
        return f"person {self.subject_track}", self.phrase or verbs, target.replace("_", " ")


Change = tuple[Literal["start", "end"], Event]


class _Follower:
    def __init__(self, min_duration: float, max_gap: float, ids: Iterator[int]) -> None:
        self._min_duration, self._max_gap, self._ids = min_duration, max_gap, ids
        self._strands: list[Strand] = []
        self._tracks: set[int] = set()
        self._now: Moment | None = None
        self._steps: deque[float] = deque(maxlen=3)
        self._interval = 0.0

    def step(self, record: HOIRecord) -> Iterator[Change]:
        if record.time is None or record.frame is None or (len(record) and record.tracks is None):
            raise HOIError("Events need frames, times and tracks, as predict_video gives them.")
        now = Moment(record.time, record.frame)
        if self._now:
            # The time to the next frame is a forecast, which one stall must not stretch.
            self._steps.append(now.time - self._now.time)
            self._interval = median_low(self._steps)
        self._now, self._file_name, self._vocabulary = now, record.file_name, record.vocabulary
        tracks = set() if record.tracks is None else set(record.tracks.tolist())
        # No track crosses a cut.
        is_cut, self._tracks = tracks.isdisjoint(self._tracks), tracks
        for strand in self._strands:
            if not strand.missed:
                strand.seconds += self._steps[-1]
                strand.after = now
            strand.missed += 1
            strand.is_before_cut |= is_cut
        self._add(list(sightings_in(record)), now)
        yield from self._end_some(now)
        yield from self._start_some()

    def finish(self) -> list[Change]:
        return [("end", self._event(strand)) for strand in self._strands if strand.opened]

    def _add(self, sightings: list[Sighting], now: Moment) -> None:
        by_person, counted = defaultdict(list), set()
        for strand in self._strands:
            by_person[strand.seen.person].append(strand)

        def own(new: Sighting) -> Strand | None:
            strands = by_person[new.person]
            return next((s for s in strands if s.seen.person == new.person and s.suits(new)), None)

        # People keep their own strands before any passes to someone else.
        for new in sorted(sightings, key=lambda new: own(new) is None):
            if (found := own(new)) is None:
                others = (each for each in self._strands if each.may_pass_to(new, self._tracks))
                if (found := next(others, None)) is None:
                    self._strands.append(found := Strand(new, now, now, now))
                by_person[new.person].append(found)
            found.add(new, now)
            if (found, new.action) not in counted:
                counted.add((found, new.action))
                found.scores[new.action] += new.score

    def _end_some(self, now: Moment) -> Iterator[Change]:
        for strand in list(self._strands):
            is_new = not (strand.opened or strand.lead)
            longest = min(self._max_gap, _FLICKER_GAP) if is_new else self._max_gap
            if strand.missed > 1 and now.time + self._interval - strand.after.time > longest:
                self._strands.remove(strand)
                if strand.opened:
                    yield "end", self._event(strand)
                    # Someone who has stopped drinking may go on holding the cup.
                    for other in self._strands:
                        if other.lead is strand:
                            other.lead, other.first, other.seconds = None, strand.after, 0.0

    def _start_some(self) -> Iterator[Change]:
        ready = [
            strand
            for strand in self._strands
            if not (strand.opened or strand.lead or strand.missed)
            if strand.seconds + self._interval > self._min_duration - 1e-6
        ]
        for strand in sorted(ready, key=lambda strand: -self._best(strand)[0]):
            leads = (lead for lead in reversed(self._strands) if self._goes_with(strand, lead))
            if lead := next(leads, None):
                strand.lead = lead
                lead.also |= dict.fromkeys(self._verbs(strand))
            else:
                strand.opened = next(self._ids), strand.seen.person, self._best(strand)[1]
                yield "start", self._event(strand)

    def _goes_with(self, strand: Strand, lead: Strand) -> bool:
        if self._vocabulary.phrases or not lead.opened or lead.seen.person != strand.seen.person:
            return False
        if not (lead.thing and strand.thing and lead.thing.name == strand.thing.name):
            return False
        is_together = abs(strand.first.time - lead.first.time) <= _TOGETHER
        return is_together or strand.seen.meaning == "hold"

    def _verb(self, action: int) -> str:
        return name_key(self._vocabulary.actions[action].verb)

    def _best(self, strand: Strand) -> tuple[float, int]:
        """The action that names a strand, after its weighted score for each frame."""
        return max(
            (total / strand.frames * _PLAIN_WEIGHT ** (self._verb(action) in _PLAIN_VERBS), action)
            for action, total in strand.scores.items()
        )

    def _verbs(self, strand: Strand) -> list[str]:
        least = _LEAST_SHARE * max(strand.scores.values())
        actions = self._vocabulary.actions
        return [actions[action].verb for action, total in strand.scores.items() if total >= least]

    def _event(self, strand: Strand) -> Event:
        assert strand.opened is not None
        number, person, index = strand.opened
        action = self._vocabulary.actions[index]
        phrases, (name, track) = self._vocabulary.phrases, strand.thing or (None, None)
        also = dict.fromkeys([*self._verbs(strand), *strand.also])
        # While it is still seen, the next frame's time is an estimate.
        end = strand.after.time if strand.missed else strand.last.time + self._interval
        return Event(
            file_name=self._file_name,
            subject_track=person,
            verb=action.verb,
            role=action.role,
            object=name,
            object_track=track,
            start=round(strand.first.time, 3),
            end=round(end, 3),
            first_frame=strand.first.frame,
            last_frame=strand.last.frame,
            score=round(strand.total_score / strand.frames, 4),
            phrase=phrases[index] if phrases else None,
            also=", ".join(verb for verb in also if verb != action.verb) or None,
            id=number,
        )


def follow_events(
    records: Iterable[HOIRecord],
    ids: Iterator[int] | None = None,
    *,
    min_duration: float = MIN_DURATION,
    max_gap: float = MAX_GAP,
) -> Iterator[Change]:
    """
    From the tracked records of one video, yield each event as soon as it has started, and again
    once it is over. If an error or Ctrl-C ends the records, the open events end before it is
    raised again.

    Args:
        ids: the source of numbers for events. They start at 1 otherwise.
        min_duration: an interaction must be seen for this many seconds to become an event.
        max_gap: it may then go unseen for this many seconds, and always for one frame.
    """
    if not (0 <= min_duration < math.inf and 0 <= max_gap < math.inf):
        raise HOIError(f"min_duration and max_gap are seconds, not {min_duration} and {max_gap}.")
    follower = _Follower(min_duration, max_gap, ids or count(1))
    try:
        for record in records:
            yield from follower.step(record)
    except (Exception, KeyboardInterrupt):
        yield from follower.finish()
        raise
    yield from follower.finish()


def find_events(records: Iterable[HOIRecord], **rules: float) -> Iterator[Event]:
    """The events of `follow_events`, each once it is over."""
    return (event for kind, event in follow_events(records, None, **rules) if kind == "end")
