"""What events are made of: one person's sightings under one verb, gathered over frames."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hoi_d2.structures import NO_OBJECT, HOIRecord, box_iou, name_key
from hoi_d2.structures.boxes import nesting
from hoi_d2.vis.wording import is_interaction

_SYNONYMS = {
    **dict.fromkeys(["ride", "drive", "sit", "sit_on", "stand_on", "straddle"], "ride"),
    **dict.fromkeys(["hold", "carry", "wield"], "hold"),
}
_SAME_THING_IOU = 0.5


class Thing(NamedTuple):
    name: str
    track: int


class Moment(NamedTuple):
    time: float
    frame: int


class Sighting(NamedTuple):
    """One interaction in one frame. `meaning` is the same for synonyms."""

    person: int
    action: int
    meaning: str | int
    score: float
    thing: Thing | None
    person_box: np.ndarray
    thing_box: np.ndarray


@dataclass(eq=False)
class Strand:
    """
    One person, one verb with its synonyms, and one kind of object. Once it has lasted, it either
    opens an event, which takes its names from `opened`, or goes with the event of its `lead`.

    Attributes:
        opened: the event's number, the person's track and the action.
        after: the frame that follows the last one in which it was seen.
        seconds: for how long it has been seen, up to `after`.
        missed: the frames since then.
    """

    seen: Sighting
    first: Moment
    last: Moment
    after: Moment
    seconds: float = 0.0
    missed: int = 1
    frames: int = 0
    total_score: float = 0.0
    is_before_cut: bool = False
    things: Counter[Thing] = field(default_factory=Counter)
    scores: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    opened: tuple[int, int, int] | None = None
    lead: "Strand | None" = None
    also: dict[str, None] = field(default_factory=dict)

    @property
    def thing(self) -> Thing | None:
        return self.things.most_common(1)[0][0] if self.things else None

    def suits(self, new: Sighting) -> bool:
        """A detector may lose an object, give it a new track, or take it for something else."""
        if new.meaning != self.seen.meaning:
            return False
        if new.thing is None or self.thing is None or new.thing.name == self.thing.name:
            return True
        return bool(box_iou(new.thing_box, self.seen.thing_box) > _SAME_THING_IOU)

    def may_pass_to(self, new: Sighting, tracks: set[int]) -> bool:
        """A person too may get a new track, or a second box."""
        if not self.missed or self.is_before_cut or not self.suits(new):
            return False
        is_gone = self.seen.person not in tracks
        has_same_thing = new.thing is not None and new.thing == self.seen.thing
        if nesting(new.person_box[None], self.seen.person_box[None]).item():
            # A child in front of an adult is nested too, and must not inherit the adult's event.
            return is_gone or has_same_thing or not (self.opened or self.lead)
        return is_gone and has_same_thing

    def add(self, new: Sighting, now: Moment) -> None:
        """The sightings of a frame must come best first."""
        if self.missed:
            self.seen, self.last, self.missed, self.is_before_cut = new, now, 0, False
            self.frames += 1
            self.total_score += new.score
            self.things.update([new.thing] if new.thing else [])


def sightings_in(record: HOIRecord) -> Iterator[Sighting]:
    if not len(record := record.select_interactions(is_interaction(record))):
        return
    assert record.scores is not None and record.tracks is not None
    vocabulary, tracks = record.vocabulary, record.tracks.tolist()
    for row in np.argsort(-record.scores, kind="stable").tolist():
        subject, target, action = (
            record.subjects[row],
            record.objects[row],
            int(record.actions[row]),
        )
        name, verb = vocabulary.objects[record.classes[target]], vocabulary.actions[action].verb
        # Each phrase was asked for, so none is merged with another.
        meaning = action if vocabulary.phrases else _SYNONYMS.get(name_key(verb), action)
        thing = None if target == NO_OBJECT else Thing(name, tracks[target])
        score, boxes = float(record.scores[row]), record.boxes[[subject, target]]
        yield Sighting(tracks[subject], action, meaning, score, thing, *boxes)
