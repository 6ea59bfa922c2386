from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_d2 import HOIError
from hoi_d2.structures import NO_OBJECT, Action, HOIRecord, Vocabulary
from hoi_d2.video import find_events, follow_events

VERBS = "ride", "sit_on", "straddle", "hold", "race", "drink_with", "run"
OBJECTS = "person", "bicycle", "motorcycle", "cup"
RATE = 10


def scene(*spans, seconds=10, phrases=()):
    """Each span is (start, end, verb, score, object, its track), and the person's track is 1."""
    vocabulary = Vocabulary(OBJECTS, tuple(map(Action, VERBS)), (), phrases)
    for frame in range(seconds * RATE):
        rows = [span[2:] for span in spans if span[0] <= frame / RATE < span[1]]
        things = list(dict.fromkeys((name, track) for *_, name, track in rows if name))
        yield HOIRecord(
            vocabulary=vocabulary,
            boxes=[
                [0, 0, 9, 9],
                *([50, 0, 59, 9] if n == "cup" else [0, 5, 9, 9] for n, _ in things),
            ],
            classes=[0, *(OBJECTS.index(name) for name, _ in things)],
            tracks=[1, *(track for _, track in things)],
            subjects=[0] * len(rows),
            objects=[things.index((n, t)) + 1 if n else NO_OBJECT for *_, n, t in rows],
            actions=[VERBS.index(verb) for verb, *_ in rows],
            scores=[score for _, score, *_ in rows],
            frame=frame,
            time=frame / RATE,
        )


def table(records, **rules):
    return [(e.start, e.end, e.verb, e.also, e.object) for e in find_events(records, **rules)]


def test_a_ride_is_one_event_with_all_its_verbs():
    scores = {"hold": 0.9, "sit_on": 0.85, "ride": 0.8, "straddle": 0.7, "race": 0.4}
    spans = [(1, 4, verb, score, "bicycle", 2) for verb, score in scores.items()]
    assert table(scene(*spans)) == [(1, 4, "ride", "sit_on, straddle, hold, race", "bicycle")]


def test_it_lasts_through_gaps_new_tracks_other_names_and_synonyms():
    (event,) = find_events(
        scene(
            (0, 2, "ride", 0.8, "bicycle", 2),
            (3, 4, "ride", 0.8, "motorcycle", 3),
            (4, 6, "straddle", 0.8, "bicycle", 4),
            (6, 7, "ride", 0.8, None, None),
            (7, 9, "ride", 0.8, "bicycle", 4),
        )
    )
    assert (event.start, event.end, event.verb, event.object_track) == (0, 9, "ride", 4)


def test_what_begins_later_or_with_another_thing_is_its_own_event():
    cup = [(0, 9, "hold", 0.9, "cup", 2), (3, 5, "drink_with", 0.6, "cup", 2)]
    assert table(scene(*cup, (0, 2, "hold", 0.9, "bicycle", 3), (0, 1, "run", 1, None, None))) == [
        (0, 1, "run", None, None),
        (0, 2, "hold", None, "bicycle"),
        (3, 5, "drink_with", None, "cup"),
        (0, 9, "hold", None, "cup"),
    ]


def test_a_verb_that_outlasts_its_event_goes_on_alone():
    assert table(scene((0, 8, "hold", 0.9, "cup", 2), (0, 2, "drink_with", 0.8, "cup", 2))) == [
        (0, 2, "drink_with", "hold", "cup"),
        (2, 8, "hold", None, "cup"),
    ]


@pytest.mark.parametrize(
    ("tracks", "shift", "events"),
    [([7, 2], 30, 1), ([7, 2], 0, 1), ([7, 8], 0, 2)],
    ids=["same bicycle", "same place", "cut"],
)
def test_an_event_follows_its_person_to_a_new_track(tracks, shift, events):
    records = list(scene((0, 4, "ride", 0.8, "bicycle", 2), seconds=4))
    records[20:] = [
        record.replace(tracks=tracks, boxes=record.boxes + shift) for record in records[20:]
    ]
    found = list(find_events(records))
    assert len(found) == events and (found[0].subject_track, found[-1].end) == (1, 4)


def test_two_people_who_take_turns_have_an_event_each():
    records = [
        record.replace(
            boxes=[[0, 0, 9, 9], [0, 5, 9, 9], [8, 0, 17, 9]],
            classes=[0, 1, 0],
            tracks=[1, 2, 3],
            subjects=[2 * (record.time >= 2)],
        )
        for record in scene((0, 4, "hold", 0.8, "bicycle", 2), seconds=4)
    ]
    assert [(e.subject_track, e.start) for e in find_events(records)] == [(1, 0), (3, 2)]


def test_a_child_in_front_does_not_inherit_an_adults_event():
    records = [
        record.replace(
            boxes=[[0, 0, 9, 9], [50, 0, 59, 9], [2, 4, 6, 9]],
            classes=[0, 3, 0],
            tracks=[1, 2 + 2 * (record.time >= 2), 3],
            subjects=[2 * (record.time >= 2)],
        )
        for record in scene((0, 4, "hold", 0.8, "cup", 2), seconds=4)
    ]
    assert [(e.subject_track, e.start) for e in find_events(records)] == [(1, 0), (3, 2)]


def test_a_stall_neither_starts_nor_stretches_an_event():
    def stalled(*spans):
        return [r.replace(time=r.time + 4 * (r.frame >= 9)) for r in scene(*spans, seconds=1)]

    assert table(stalled((0.85, 1, "hold", 0.9, "cup", 2))) == []
    assert table(stalled((0, 1, "hold", 0.9, "cup", 2))) == [(0, 5, "hold", None, "cup")]


def test_phrases_are_not_merged():
    spans = [(1, 4, verb, 0.8, "bicycle", 2) for verb in ("ride", "sit_on", "hold")]
    events = find_events(scene(*spans, phrases=VERBS))
    assert [(e.phrase, e.also) for e in events] == [(span[2], None) for span in spans]


def test_flickers_do_not_add_up_and_the_rules_can_be_set():
    spans = [(start, start + 0.25, "hold", 0.9, "cup", 2) for start in range(5)]
    assert table(scene(*spans)) == []
    assert table(scene(*spans), min_duration=0.3) == [(0, 4.3, "hold", None, "cup")]
    assert len(table(scene(*spans), min_duration=0, max_gap=0.5)) == 5
    with pytest.raises(HOIError, match="are seconds"):
        table(scene(), max_gap=float("nan"))


@given(
    st.lists(
        st.tuples(
            st.integers(0, 50),
            st.integers(1, 30),
            st.sampled_from(VERBS),
            st.sampled_from([None, *OBJECTS[1:]]),
        ),
        max_size=8,
    )
)
def test_each_start_has_one_end_and_lasts_long_enough(spans):
    spans = [
        (a / RATE, (a + n) / RATE, v, 0.5, o, o and OBJECTS.index(o) + 1) for a, n, v, o in spans
    ]
    changes = list(follow_events(scene(*spans, seconds=6)))
    starts, ends = (
        sorted((e.id, e.verb, e.start) for kind, e in changes if kind == wanted)
        for wanted in ("start", "end")
    )
    assert starts == ends and [number for number, *_ in ends] == list(range(1, len(ends) + 1))
    assert all(event.end - event.start > 0.499 for _, event in changes)
    assert bool(changes) >= any(min(end, 6) - start > 0.499 for start, end, *_ in spans)
    runs = sorted(
        (e.start, e.end) for k, e in changes if (k, e.verb, e.object) == ("end", "run", None)
    )
    assert all(first[1] < second[0] for first, second in pairwise(runs))
