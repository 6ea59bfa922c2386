import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labels import ANNA, BEN, CUP, LADDER, NOWHERE, VOCABULARY, line, records, save, triplets

from hoi_d2 import HOIError
from hoi_d2.data.annotations import Annotations
from hoi_d2.data.formats import read_annotations
from hoi_d2.evaluation import alignment, main_metric, matching, read_predictions, score_predictions
from hoi_d2.evaluation.analysis import Analysis, Cause
from hoi_d2.structures import box_iou

HOLD = ANNA, "hold", "cup", CUP
CLIMB = BEN, "climb", "ladder", LADDER


@pytest.fixture
def score(tmp_path):
    def score(truth, found, protocol="pairs", **options):
        annotations = read_annotations(save(tmp_path / "a.jsonl", truth)).scored_by(protocol)
        predictions = read_predictions(save(tmp_path / "p.jsonl", found), annotations)
        return score_predictions(annotations, predictions, source="p.jsonl", **options)

    return score


def plain_ap(truth, found, action):
    """Pair AP by the book, one detection at a time."""

    def pairs(record):
        rows = np.flatnonzero(record.actions == action)
        return [(row, *triplets(record.select_interactions([row]))[0][::3]) for row in rows]

    def iou(first, second):
        if not (first and second):
            return float(first == second)
        return float(box_iou(np.array([first[1:]]), np.array([second[1:]]))[0])

    wanted = [pairs(record) for record in truth]
    can_lack_object = any(not thing for listed in wanted for _, _, thing in listed)
    detections = [
        (record.scores[row], photo, person, thing)
        for photo, record in enumerate(found)
        for row, person, thing in pairs(record)
        if thing or can_lack_object
    ]
    claimed, precisions, hits = set(), [], []
    for _, photo, person, thing in sorted(detections, key=lambda detection: -detection[0]):
        overlaps = [min(iou(person, p), iou(thing, t)) for _, p, t in wanted[photo]] or [0]
        best = photo, np.argmax(overlaps)
        hits.append(max(overlaps) >= 0.5 and best not in claimed)
        claimed |= {best} if hits[-1] else set()
        precisions.append(sum(hits) / len(hits))
    area = sum(max(precisions[rank:]) for rank, hit in enumerate(hits) if hit)
    return area / max(1, sum(map(len, wanted)))


def photos(**options):
    return st.tuples(*(records(f"{number}.jpg", **options) for number in range(3)))


@given(photos(), photos(scored=True), st.permutations(range(3)), st.sampled_from([2, 1 << 16]))
def test_pair_ap_is_the_plain_one_in_any_order_and_chunking(truth, found, order, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alignment, "_CHUNK_ROWS", size)
        patch.setattr(matching, "_BLOCK", size)
        annotations = Annotations([truth[index] for index in order], VOCABULARY)
        evaluation = score_predictions(annotations, [found[index] for index in order[::-1]])
        lost = Analysis(evaluation).losses().sum(axis=1)
    assert evaluation.main.ap == pytest.approx([plain_ap(truth, found, verb) for verb in range(3)])
    assert lost == pytest.approx(1 - evaluation.main.ap)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ((NOWHERE, "hold", "cup", CUP), Cause.PERSON_BOX),
        ((ANNA, "hold", "cup", NOWHERE), Cause.OBJECT_BOX),
        ((NOWHERE, "hold", "cup", NOWHERE), Cause.BOTH_BOXES),
        ((BEN, "hold", "cup", CUP), Cause.PAIRING),
        ((BEN, "hold", "ladder", LADDER), Cause.VERB),
        (HOLD, Cause.DUPLICATE),
    ],
)
def test_a_false_positive_is_charged_to_its_cause(score, wrong, cause):
    truth = [line("1.jpg", HOLD, CLIMB), line("2.jpg", HOLD)]
    found = [line("1.jpg", (*HOLD, 0.9), (*wrong, 0.8)), line("2.jpg", (*HOLD, 0.7))]
    analysis = Analysis(score(truth, found))
    wanted = np.zeros((2, Cause.NONE))
    wanted[0, Cause.MISSED], wanted[1, cause] = 1, (1 - 2 / 3) / 2
    assert analysis.losses() == pytest.approx(wanted)
    assert list(analysis.worst(cause)) == [(cause, 0, 1, 1)]
    assert list(analysis.worst(Cause.MISSED)) == [(Cause.MISSED, 0, 1, 0)]


def test_the_interval_is_that_of_a_proportion_when_ap_is_one(score):
    truth = [line(f"{number}.jpg", HOLD) for number in range(100)]
    found = [line(f"{number}.jpg", (*HOLD, 0.5)) for number in range(50)]
    margin = Analysis(score(truth, found)).margins()["map"]
    assert margin == pytest.approx(100 * 1.96 * (0.5 * 0.5 / 100) ** 0.5, rel=0.15)


def test_hoia_needs_the_class_and_claims_all_that_fits(score):
    twin = [0, 0, 40, 98], "hold", "cup", CUP
    truth = [line("1.jpg", HOLD, twin, CLIMB)]
    found = [line("1.jpg", (*HOLD, 0.9), (*twin, 0.8), (BEN, "climb", "cup", LADDER, 0.7))]
    assert score(truth, found, "hoia").main.ap.tolist() == [0, 0.5]
    assert score(truth, found, "pairs").main.ap.tolist() == [1, 1]


def test_unlabelled_people_are_no_negatives(score):
    truth = line("1.jpg", HOLD)
    truth["instances"].append({"box": BEN, "label": "person", "unlabelled": True})
    found = [line("1.jpg", (BEN, "hold", "cup", CUP, 0.9), (*HOLD, 0.5))]
    assert score([truth], found).metrics() == {"pairs": {"map": 100}}
    assert score([line("1.jpg", HOLD)], found).metrics() == {"pairs": {"map": 50}}


@pytest.mark.parametrize(("label", "wanted"), [("ladder", 100), ("person", 50)])
def test_pairs_with_an_unlabelled_object_are_no_negatives(score, label, wanted):
    truth = line("1.jpg", HOLD)
    truth["instances"].append({"box": LADDER, "label": label, "unlabelled": True})
    found = [line("1.jpg", (ANNA, "hold", label, LADDER, 0.9), (*HOLD, 0.5))]
    assert score([truth], found).metrics() == {"pairs": {"map": wanted}}


@pytest.mark.parametrize("row", [0, 1])
def test_an_annotated_pair_can_be_found_though_a_box_is_unlabelled(score, row):
    truth = line("1.jpg", HOLD)
    truth["instances"][row]["unlabelled"] = True
    assert score([truth], [line("1.jpg", (*HOLD, 0.5))]).metrics() == {"pairs": {"map": 100}}


def test_an_agent_score_is_the_persons_best_role_score(score):
    truth = [line("1.jpg", (ANNA, "cut/obj", "cake", CUP), (BEN, "stand", None, None))]
    roles = [
        (ANNA, "cut/obj", "cake", CUP, 0.2),
        (ANNA, "cut/obj", "cake", NOWHERE, 0.7),
        (ANNA, "cut/obj", None, None, 0.6),
        (BEN, "cut/obj", None, None, 0.5),
    ]
    agents = score(truth, [line("1.jpg", *roles)], "vcoco").tasks["agent"]
    assert (agents.ap[0], agents.detections[0]) == (1, 2)
    given = (ANNA, "cut/agent", None, None, 0.1), (BEN, "cut/agent", None, None, 0.9)
    assert score(truth, [line("1.jpg", *roles, *given)], "vcoco").tasks["agent"].ap[0] == 0.5
    with pytest.raises(HOIError, match=r"1\.jpg, interaction 0: .* needs a role"):
        score(truth, [line("1.jpg", (ANNA, "cut", "cake", CUP, 0.5))], "vcoco")


def test_accuracy_counts_the_drawings_of_one_pair_once(score):
    redrawn = [2, 0, 42, 100], "wash", "cup", CUP
    truth = [line("1.jpg", HOLD, redrawn, CLIMB), line("2.jpg", HOLD)]
    found = line(
        "1.jpg",
        (ANNA, "climb", "cup", CUP, 0.3),
        (ANNA, "wash", "cup", CUP, 0.4),
        (*CLIMB, 0.5),
        (BEN, "hold", "ladder", LADDER, 0.6),
    )
    metrics = score(truth, [found], ground_truth_boxes=True).metrics()
    assert metrics["pairs"]["top_verb_accuracy"] == pytest.approx(100 / 3)


@pytest.mark.parametrize("protocol", ["hico", "vcoco", "pairs", "hoia"])
@pytest.mark.parametrize("pairs", [[], [(ANNA, "hold/obj", "cup", CUP)]], ids=["none", "one"])
def test_the_main_metric_is_always_reported(score, protocol, pairs):
    evaluation = score([line("1.jpg", *pairs)], [], protocol)
    section, metric = main_metric(evaluation.protocol.annotations).split("/")
    assert evaluation.metrics()[section][metric] == 0


@pytest.mark.parametrize(
    ("annotated", "predicted"),
    [("1.jpg", "val/1.jpg"), ("val/1.jpg", "1.jpg"), ("val\\é.jpg", "/a/val/e\u0301.jpg")],
)
def test_folders_may_be_counted_from_another_place(score, annotated, predicted):
    assert score([line(annotated, HOLD)], [line(predicted, (*HOLD, 1))]).main.ap == [1]


def test_equal_base_names_are_not_confused(score):
    truth = [line("a/1.jpg", HOLD), line("b/1.jpg", CLIMB)]
    found = [line("b/1.jpg", (*CLIMB, 1)), line("a/1.jpg", (*HOLD, 1))]
    assert score(truth, found).metrics() == {"pairs": {"map": 100}}
    with pytest.raises(HOIError, match="another split"):
        score(truth, [line("1.jpg", (*HOLD, 1))])


def test_a_verb_that_own_labels_lack_is_named(score):
    evaluation = score([line("1.jpg", HOLD)], [line("1.jpg", (*HOLD, 0.5), (*CLIMB, 0.9))])
    assert evaluation.metrics() == {"pairs": {"map": 100}}
    assert (
        "p.jsonl: 1.jpg, interaction 1: the annotations have no verb 'climb'" in evaluation.notes[0]
    )
    with pytest.raises(HOIError, match="No verb is shared"):
        score([line("1.jpg", HOLD)], [line("1.jpg", (*CLIMB, 0.9))])


def test_hico_dets_verbs_do_not_score_zero_on_vcoco_just_because_both_can_run(score):
    truth = [line("1.jpg", (ANNA, "hold/obj", "cup", CUP))]
    with pytest.raises(HOIError, match="No verb is shared"):
        score(truth, [line("1.jpg", (*HOLD, 0.5), (BEN, "run", "horse", LADDER, 0.9))])


def test_boxes_in_another_convention_are_named(score):
    evaluation = score([line("1.jpg", HOLD)], [line("1.jpg", (*HOLD[:3], [30, 40, 20, 20], 0.5))])
    assert "p.jsonl: 1.jpg: a box ends before it starts" in evaluation.notes[0]
