import weakref
from itertools import count, islice

import numpy as np
import pytest
from rectangles import BLUE, RED, YELLOW, RectanglePredictor, apart, holding, paint

from hoi_d2.data.formats import read_annotations
from hoi_d2.data.images import read_photo
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, Action, HOIRecord, Vocabulary
from hoi_d2.video import Frame, VideoWriter, find_events, predict_video


class Scripted:
    threshold, skips_frames = 0.5, False

    def __init__(self, records):
        self.records = records

    def for_video(self):
        return self

    def stream_tagged(self, items, *, threshold, **options):
        for (tag, *_), record in zip(items, self.records, strict=True):
            yield tag, record.above(threshold)


def follow(pictures, predictor=None, **options):
    results = predict_video(predictor or RectanglePredictor(), pictures, **options)
    return [record for _, record in results]


def spans(records):
    """With no least duration and a short gap, events show just what tracking and smoothing did."""
    events = find_events(records, min_duration=0, max_gap=0.5)
    return [(event.first_frame, event.last_frame) for event in events]


def test_an_event_has_its_exact_times():
    pictures = [(holding if 12 <= n < 27 else apart)(10 + n) for n in range(45)]
    records = follow(pictures)
    (event,) = find_events(records)
    assert (event.subject_track, event.verb, event.object_track) == (1, "hold", 2)
    assert (event.start, event.end, event.score) == (0.4, 0.9, 0.9)
    assert [record.frame for record in records] == list(range(45))
    assert all(record.tracks.tolist() == [1, 2] for record in records)


@pytest.mark.parametrize("frame_rate", [0.2, 1, 5, 30])
@pytest.mark.parametrize(
    "missed",
    [apart(), paint({RED: (20, 20, 50, 100)}), np.zeros((120, 160, 3), np.uint8)],
    ids=["low score", "ball unseen", "black frame"],
)
def test_one_missed_frame_does_not_split_an_event(missed, frame_rate):
    records = follow([holding()] * 6 + [missed] + [holding()] * 6, frame_rate=frame_rate)
    assert spans(records) == [(0, 12)]
    assert len(records[6]) == (len(records[6].boxes) == 2)


def test_a_flicker_is_no_event_and_a_pause_ends_one():
    assert spans(follow([apart()] * 9 + [holding()] + [apart()] * 9)) == []
    assert spans(follow([holding()] * 9 + [apart()] * 20 + [holding()] * 9)) == [(0, 8), (29, 37)]


def test_people_who_cross_keep_their_tracks():
    pictures = [
        paint({RED: (x, 10, x + 24, 80), YELLOW: (130 - x, 30, 154 - x, 110)})
        for x in range(5, 125, 4)
    ]
    for record in follow(pictures):
        assert record.tracks.tolist() == [1, 2]


def test_tracks_end_at_a_cut_although_the_boxes_stay_in_place():
    rng = np.random.default_rng(0)
    scenes = [
        rng.integers(low, low + 70, (6, 8, 3), np.uint8).repeat(20, 0).repeat(20, 1)
        for low in (60, 180)
    ]
    small = {RED: (20, 20, 30, 40), BLUE: (32, 30, 38, 36)}
    records = follow([paint(small, background=scene) for scene in scenes for _ in range(8)])
    assert [record.tracks.tolist() for record in records] == [[1, 2]] * 8 + [[3, 4]] * 8
    assert spans(records) == [(0, 7), (8, 15)]


def test_weak_boxes_continue_tracks_and_actions_need_no_object():
    actions = Action("run"), Action("no_interaction")
    record = HOIRecord(
        vocabulary=Vocabulary(("person",), actions, ()),
        boxes=[[0, 0, 30, 60], [80, 0, 110, 60]],
        classes=[0, 0],
        box_scores=[0.9, 0.6],
        subjects=[0, 0],
        objects=[NO_OBJECT] * 2,
        actions=[0, 1],
        scores=[0.8, 0.8],
    )
    faint = record.replace(box_scores=[0.2, 0.2], scores=[0.1, 0.1])
    script = [record] * 5 + [faint] * 20 + [record] * 5
    records = follow([paint({})] * 30, Scripted(script), frame_rate=10)
    assert records[0].tracks.tolist() == [1]
    assert [(e.subject_track, e.verb, e.object_track, e.start) for e in find_events(records)] == [
        (1, "run", None, 0.0),
        (1, "run", None, 2.5),
    ]


def test_an_endless_camera_that_reuses_its_buffer_streams_in_constant_memory():
    def camera():
        buffer = holding()
        for number in count():
            buffer[:] = holding(10 + number % 60)
            yield buffer

    frames = []
    for frame, record in islice(predict_video(RectanglePredictor(), camera()), 120):
        assert np.array_equal(frame.pixels, holding(10 + frame.number % 60))
        assert record.boxes[0, 0] == 10 + frame.number % 60
        frames.append(weakref.ref(frame.pixels))
        assert sum(pixels() is not None for pixels in frames) <= 3


def test_times_must_rise():
    with pytest.raises(HOIError, match="Times must rise"):
        follow([Frame(holding(), 0, 1.0), Frame(holding(), 1, 1.0)])


def test_pans_and_cuts_over_real_photos(real_data, tmp_path):
    rng = np.random.default_rng(0)
    labels = read_annotations(real_data / "vcoco-mini/dev.json").records
    shots, length, script = labels[:6], 15, []
    with VideoWriter(tmp_path / "clip.mp4") as clip:
        for shot in shots:
            photo = read_photo(real_data / "vcoco-mini/images" / shot.file_name)
            for step in range(length):
                moved = np.roll(np.pad(photo, [(0, 640), (0, 640), (0, 0)]), 4 * step, axis=1)
                clip.write(moved[:360:2, :480:2], len(script) / 15)
                boxes = shot.boxes + np.array([4, 0, 4, 0]) * step
                record = shot.replace(
                    boxes=(boxes + rng.normal(0, 1, boxes.shape)) / 2,
                    box_scores=np.ones(len(boxes)),
                    scores=rng.uniform(0.6, 1, len(shot)),
                )
                script.append(record.select_boxes(np.full(len(boxes), step != 7)))

    records = follow(tmp_path / "clip.mp4", Scripted(script))
    tracks = {track for record in records for track in record.tracks.tolist()}
    assert len(tracks) == sum(len(shot.boxes) for shot in shots)
    events = list(find_events(records))
    assert {(event.start, event.end) for event in events} == {(n, n + 1) for n in range(len(shots))}
    for second, shot in enumerate(shots):
        own = [(event.subject_track, event.object) for event in events if event.start == second]
        assert len(own) == len(set(zip(shot.subjects, shot.object_classes, strict=True)))


def fixed_camera(steps, pan=0):
    """A textured street with sensor noise, on which a person moves by each of `steps`."""
    rng = np.random.default_rng(0)
    street = rng.integers(70, 180, (15, 60, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    for number, x in enumerate(np.cumsum(steps) + 20):
        pixels = holding(x, background=street[:, pan * number :][:, :320])
        yield (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("step", "pan", "looks"), [(0, 0, 6), (2, 0, 15), (0, 8, 60)], ids=["still", "walk", "pan"]
)
def test_a_fixed_camera_needs_few_looks_and_its_boxes_still_follow(step, pan, looks):
    predictor = RectanglePredictor()
    predictor.skips_frames = True
    records = follow(fixed_camera([step] * 60, pan), predictor)
    assert len(predictor.calls) == looks
    assert [record.frame for record in records] == list(range(60))
    for number, record in enumerate(records, 1):
        assert record.boxes[:, 0] == pytest.approx(np.array([20, 54]) + step * number, abs=2)
    assert spans(records) == [(0, 59)]


@pytest.mark.parametrize("frame_rate", [5, 25])
def test_one_mistake_in_a_still_scene_is_no_event(frame_rate):
    class Erring(RectanglePredictor):
        skips_frames = True

        def __call__(self, image, **options):
            return super().__call__(holding() if len(self.calls) == 3 else image, **options)

    assert list(find_events(follow([apart()] * 60, Erring(), frame_rate=frame_rate))) == []


def test_a_small_change_in_a_still_scene_is_seen_at_once():
    predictor = RectanglePredictor()
    predictor.skips_frames = True
    pictures = [(holding if 17 <= n < 56 else apart)(size=(1280, 720)) for n in range(60)]
    assert spans(follow(pictures, predictor)) == [(17, 55)]
