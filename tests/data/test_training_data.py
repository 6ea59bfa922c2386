"""What becomes of annotations on their way to the model."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from hoi_d2 import HOIError, HOIRecord, to_record
from hoi_d2.data import toy
from hoi_d2.data.builtin import hico_vocabulary, vcoco_pair_vocabulary
from hoi_d2.data.formats import read_annotations
from hoi_d2.data.loading import TrainingLoader
from hoi_d2.data.mapper import HOIMapper
from hoi_d2.data.merge import merge_repeated_boxes
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.data.simulate import DetectorSimulator
from hoi_d2.data.translate import translate
from hoi_d2.modeling.pretrained.phrases import phrase
from hoi_d2.structures import Action, pairwise_iou

HICO, VCOCO = hico_vocabulary(), vcoco_pair_vocabulary()
seeds = st.integers(0, 10_000)


def toy_mapper(*sides):
    preprocessing = Preprocessing(sides, 300, "BGR")
    return HOIMapper(
        is_train=True, vocabulary=toy.VOCABULARY, preprocessing=preprocessing, flip=True
    )


def names(record):
    vocabulary = record.vocabulary
    rows = zip(record.actions, record.object_classes, strict=True)
    return sorted(f"{vocabulary.actions[a]} {vocabulary.objects[o]}" for a, o in rows)


@given(seed=seeds)
def test_pairs_point_at_the_same_pixels_after_flipping_and_resizing(seed, tmp_path_factory):
    image, record = toy.draw_scene(np.random.default_rng(seed))
    image.save(path := tmp_path_factory.getbasetemp() / "scene.png")
    np.random.seed(seed)
    sample = toy_mapper(64, 150, 400)({"file_name": path, "hoi": record})
    mapped = to_record(sample["instances"])
    assert sample["instances"].image_size == sample["image"].shape[1:]
    for rows, original_rows in (
        (mapped.subjects, record.subjects),
        (mapped.objects, record.objects),
    ):
        x, y = mapped.boxes[rows[0]].reshape(2, 2).mean(0).astype(int)
        centre = record.boxes[original_rows[0]].reshape(2, 2).mean(0).astype(int)
        assert sample["image"][:, y, x].tolist()[::-1] == list(image.getpixel(tuple(centre)))


def test_a_photo_of_another_size_than_its_annotations_is_refused(tmp_path):
    image, record = toy.draw_scene(np.random.default_rng(0))
    image.resize((50, 60)).save(path := tmp_path / "a.png")
    with pytest.raises(HOIError, match=r"a\.png is 50x60.*96x96"):
        toy_mapper(64)({"file_name": path, "hoi": record})


def test_merging_joins_redrawn_boxes_but_not_the_two_ends_of_a_hug():
    hold, ride, hug = (HICO.find_action(verb) for verb in ("hold", "ride", "hug"))
    boxes = [[0, 0, 10, 20], [5, 10, 30, 30], [0, 0, 10, 22], [5, 10, 32, 30], [0, 0, 11, 20]]
    record = HOIRecord(
        vocabulary=HICO,
        boxes=boxes,
        classes=[0, 1, 0, 1, 0],
        subjects=[0, 2],
        objects=[1, 3],
        actions=[hold, ride],
    )
    merged = merge_repeated_boxes(record)
    assert len(merged.boxes) == 2
    assert merged.boxes[merged.objects].tolist() == [[5, 10, 31, 30]] * 2
    assert names(merged) == ["hold bicycle", "ride bicycle"]
    hugging = merge_repeated_boxes(record.replace(subjects=[0], objects=[4], actions=[hug]))
    assert names(hugging) == ["hug person"]


def test_merging_hico_det_halves_its_boxes_and_keeps_its_classes(real_data):
    records = read_annotations(real_data / "hico/instances_train2015.json.gz").records[::20]
    merged = [merge_repeated_boxes(record) for record in records]
    assert 0.4 < sum(len(r.boxes) for r in merged) / sum(2 * len(r) for r in records) < 0.6
    assert all(set(names(a)) == set(names(b)) for a, b in zip(records, merged, strict=True))


def test_translation_maps_synonyms_and_drops_what_has_none():
    actions = [("ski", "instr"), ("cut", "instr"), ("eat", "instr")]
    record = HOIRecord(
        vocabulary=VCOCO,
        boxes=np.arange(12).reshape(3, 4),
        classes=[VCOCO.find_object(name) for name in ("person", "skis", "knife")],
        subjects=[0, 0, 0],
        objects=[1, 2, 2],
        actions=[VCOCO.find_action(*action) for action in actions],
    )
    as_hico = translate(record, HICO)
    assert names(as_hico) == ["cut_with knife", "ride skis"]
    assert names(translate(as_hico, VCOCO)) == ["cut instr knife", "ski instr skis"]


def test_the_simulated_detector_finds_the_participants_and_adds_clutter():
    random = np.random.default_rng(0)
    records = [toy.draw_scene(random)[1] for _ in range(200)]
    simulate = DetectorSimulator(records)
    pairs = [(record, simulate(record, random)) for record in records]
    overlaps = np.concatenate([pairwise_iou(a.boxes, b.boxes).max(axis=1) for a, b in pairs])
    assert (overlaps >= 0.5).mean() > 0.95
    assert np.median(overlaps) < 0.95
    assert np.mean([(found.classes == 0).sum() for _, found in pairs]) > 1.5
    assert all(0 <= found.boxes.min() <= found.boxes.max() <= toy.SIZE for _, found in pairs)


@pytest.mark.parametrize("seed", range(3))
def test_data_sets_are_mixed_as_asked_and_the_stream_continues_anywhere(seed, toy_data):
    options = "DATASETS.TRAIN", ["tiny_val", "tiny_train"], "DATASETS.TRAIN_REPEATS", [2, 0.25]
    cfg = tiny.paper_config(*options, "SEED", seed)
    loader = TrainingLoader(cfg, HOIMapper(cfg, True))
    keys = list(islice(loader.keys(), 2400))
    counts = Counter(index for index, _ in keys)
    assert [counts[index] for index in range(9)] == pytest.approx([200] * 9, abs=10)
    assert [counts[index] for index in range(9, 33)] == pytest.approx([25] * 24, abs=16)
    loader.start = 100
    assert list(islice(loader.keys(), 50)) == keys[400:450]


@pytest.mark.parametrize(
    ("action", "thing", "words"),
    [
        (Action("ride"), "elephant", "riding an elephant"),
        (Action("lay", "instr"), "bed", "lying on a bed"),
        (Action("cut_with"), "scissors", "cutting with scissors"),
        (Action("swing"), "baseball bat", "swinging a baseball bat"),
        (Action("smile"), None, "smiling"),
        (Action("no_interaction"), "cat", "and a cat"),
    ],
)
def test_captions(action, thing, words):
    assert phrase(action, thing) == f"a photo of a person {words}"
