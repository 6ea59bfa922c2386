"""Which track did what with which track, from when to when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.video.frames import Identity, scores_by_identity
from hoi_d2.vis.wording import is_interaction


@dataclass(kw_only=True)
class Event:
    """
    Attributes:
        object_track, object: None for an action without a visible object.
        start, end: seconds. An event ends when the frame after its last one begins.
        score: the mean over the frames in which it was seen.
        phrase: as it was typed, if phrases were asked.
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

    def describe(self) -> tuple[str, str, str]:
        """Its subject, verb and object, as overlays name them."""
        target = "" if self.object is None else f"{self.object} {self.object_track}"
        verb = self.phrase or self.verb.replace("_", " ")
        return f"person {self.subject_track}", verb, target.replace("_", " ")


@dataclass
class _Ongoing:
    event: Event
    last_seen: int
    sightings: int = 0
    total_score: float = 0.0

    def finished(self) -> Event:
        start, end = round(self.event.start, 3), round(self.event.end, 3)
        score = round(self.total_score / self.sightings, 4)
        return replace(self.event, start=start, end=end, score=score)


def find_events(records: Iterable[HOIRecord], *, max_gap: float = 0.5) -> Iterator[Event]:
    """
    Join the tracked records of one video into events, and yield each once it is over. If an
    error or Ctrl-C ends the records, the open events come out before it is raised again.

    Args:
        max_gap: an interaction may go unseen for this many seconds, and always for one frame.
    """
    ongoing: dict[Identity, _Ongoing] = {}
    stop = None
    try:
        yield from _ended_events(records, ongoing, max_gap)
    except (Exception, KeyboardInterrupt) as error:
        stop = error
    yield from (state.finished() for state in ongoing.values() if state.sightings)
    if stop:
        raise stop


def _ended_events(
    records: Iterable[HOIRecord], ongoing: dict[Identity, _Ongoing], max_gap: float
) -> Iterator[Event]:
    last_time = None
    for position, record in enumerate(records):
        if record.time is None or record.frame is None or (len(record) and record.tracks is None):
            raise HOIError("Events need frames, times and tracks, as predict_video gives them.")
        for identity, state in list(ongoing.items()):
            missed = position - state.last_seen - 1
            if missed == 0:
                state.event.end = record.time
            elif missed > 1 and record.time - state.event.end > max_gap:
                yield ongoing.pop(identity).finished()

        interval = 0.0 if last_time is None else record.time - last_time
        last_time = record.time
        record = record.select_interactions(is_interaction(record))
        for identity, score in scores_by_identity(record).items():
            if identity not in ongoing:
                ongoing[identity] = _Ongoing(_begin(record, identity), position)
            state = ongoing[identity]
            state.last_seen = position
            state.sightings += 1
            state.total_score += score
            # This is an estimate. The next frame's time, if there is one, replaces it.
            state.event.end = last_time + interval
            state.event.last_frame = record.frame or 0


def _begin(record: HOIRecord, identity: Identity) -> Event:
    assert record.tracks is not None and record.time is not None and record.frame is not None
    subject, target, action = identity
    verb, role = record.vocabulary.actions[action]
    classes = record.classes[record.tracks == target]
    return Event(
        file_name=record.file_name,
        subject_track=subject,
        verb=verb,
        role=role,
        object=None if target == NO_OBJECT else record.vocabulary.objects[classes[0]],
        object_track=None if target == NO_OBJECT else target,
        start=record.time,
        end=record.time,
        first_frame=record.frame,
        last_frame=record.frame,
        score=0.0,
        phrase=record.vocabulary.phrases[action] if record.vocabulary.phrases else None,
    )
