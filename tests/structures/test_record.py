import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labels import VOCABULARY, records, triplets

from hoi_d2 import HOIError, HOIRecord
from hoi_d2.structures import NO_OBJECT, Action, Vocabulary, pairwise_iou


@given(records(), st.data())
def test_selecting_boxes_keeps_exactly_the_interactions_among_them(record, data):
    order = data.draw(st.permutations(range(len(record.boxes))))
    rows = np.array(order[: data.draw(st.integers(0, len(order)))], dtype=int)
    intact = np.isin(record.subjects, rows) & np.isin(record.objects, [*rows, NO_OBJECT])
    selected = record.select_boxes(rows)
    assert selected.boxes.tolist() == record.boxes[rows].tolist()
    assert triplets(selected) == triplets(record.select_interactions(intact))


@given(records(scored=True), st.sampled_from([0, 0.5, 1]))
def test_a_threshold_keeps_the_boxes_of_what_passes(record, threshold):
    kept = record.above(threshold)
    assert triplets(kept) == triplets(record.select_interactions(record.scores >= threshold))
    unused = np.setdiff1d(range(len(kept.boxes)), [kept.subjects, kept.objects]).astype(int)
    assert (kept.box_scores[unused] >= threshold).all()


@given(records())
def test_flipping_mirrors_the_boxes_and_undoes_itself(record):
    flipped = record.flipped()
    assert (flipped.boxes[:, [0, 2]] + record.boxes[:, [2, 0]] == record.width).all()
    assert flipped.flipped().to_dict() == record.to_dict()


@given(records(), st.integers(1, 5000), st.integers(1, 5000))
def test_resizing_keeps_overlaps_and_undoes_itself(record, width, height):
    resized = record.resized(width, height)
    assert resized.boxes[:, 2] / width == pytest.approx(record.boxes[:, 2] / record.width)
    overlaps = [pairwise_iou(each.boxes, each.boxes) for each in (record, resized)]
    np.testing.assert_allclose(*overlaps)
    assert triplets(resized.resized(record.width, record.height)) == triplets(record)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objects": [1]}, r"a.jpg: objects\[0\] is 1"),
        ({"subjects": [-1]}, r"subjects\[0\] is -1"),
        ({"scores": [np.nan]}, r"scores\[0\] is nan"),
        ({"classes": [0, 0]}, "classes must have 1 entries"),
    ],
)
def test_an_inconsistent_record_is_refused(change, message):
    columns = {"classes": [0], "subjects": [0], "objects": [NO_OBJECT], "actions": [0]}
    with pytest.raises(HOIError, match=message):
        HOIRecord(
            vocabulary=VOCABULARY, file_name="a.jpg", boxes=[[0, 0, 1, 1]], **columns | change
        )


def test_names_match_across_vocabularies_whatever_their_spelling():
    other = Vocabulary(("CAFE\u0301_cup", "Person"), (Action("Hold"), Action("cut", "obj")), ())
    objects, actions = VOCABULARY.ids_in(other)
    assert (objects.tolist(), actions.tolist()) == ([1, 0, -1], [-1, -1, 0])
