"""Close looks, tiles and windows, around a detector of rectangles that has DETR's limits."""

import numpy as np
import pytest
import tiny
import torch
from detectron2.modeling import build_model
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn.utils.rnn import pad_sequence

from hoi_d2 import HOIPredictor
from hoi_d2.data.preprocessing import resize
from hoi_d2.inference.model_folder import model_config
from hoi_d2.inference.predictor import _warn_once
from hoi_d2.modeling import BOX_SOURCE_REGISTRY
from hoi_d2.modeling.boxes.sources import BoxSource
from hoi_d2.modeling.pretrained.owl import name_queries, open_network
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.boxes import pairwise_iou

LEAST_SIDE, MOST_BOXES = 5, 100
LOOKS = []


@BOX_SOURCE_REGISTRY.register()
class Rectangles(BoxSource):
    """Red is a person and blue a ball. Green is a ball too, but only in the left half."""

    def __init__(self, cfg, vocabulary, input_shape):
        super().__init__(["person", "ball"], vocabulary)

    def forward(self, photos):
        LOOKS.extend(image.shape for image in photos.rgb)
        return list(map(rectangles_in, photos.rgb))


def rectangles_in(image):
    (red, green, blue), (height, width) = image.numpy() > 128, image.shape[1:]
    green[:, width // 2 :] = False
    rows = [
        [xs.start / width, ys.start / height, xs.stop / width, ys.stop / height, label, 0.99]
        for label, mask in enumerate([red, blue | green])
        for ys, xs in ndimage.find_objects(ndimage.label(mask)[0])
        if min(xs.stop - xs.start, ys.stop - ys.start) >= LEAST_SIDE
    ]
    table = torch.tensor([*rows[:MOST_BOXES], [0.0] * 6])
    return {"boxes": table[:, :4], "labels": table[:, 4].long(), "scores": table[:, 5]}


class PaintedOwl:
    """Stands in for OWL-ViT. It knows red and blue, and takes dark blue for a ball too."""

    precision = "painted"

    def __init__(self, network):
        queries = name_queries(network.repo, ["person", "ball"])
        # A classifier for each label, which gives its own name 0.4 and the other one nothing.
        self.classifiers = (torch.linalg.pinv(queries) @ (torch.eye(2) * 9.6 - 10)).T

    def __call__(self, images):
        brighter = images.clamp(max=80) * torch.tensor([2, 0, 3])[:, None, None]
        brighter[:, 0] = images[:, 0]
        found = list(map(rectangles_in, brighter))
        return (
            pad_sequence([self.classifiers[each["labels"]] for each in found], True),
            pad_sequence([each["boxes"] for each in found], True),
        )


def with_painted_owl(model):
    network = model.box_source.inner.network
    network.runner, network.prepare = PaintedOwl(network), lambda image: resize(image, (480, 480))
    return model


@pytest.fixture(scope="module")
def config(close_run):
    cfg = model_config(close_run)
    cfg.MODEL.HOI.BOXES.NAME, cfg.MODEL.HOI.VIEW_SIZE = "Rectangles", (480, 800)
    cfg.MODEL.HOI.EXACT, cfg.MODEL.HOI.SCORE_THRESH = True, 0.0
    return cfg


@pytest.fixture(scope="module")
def predictor(config):
    predictor = HOIPredictor(config)
    with_painted_owl(predictor.model)
    return predictor


def scene(size, corners, height):
    """People with a ball at their right. Gives the pixels and both sets of boxes."""
    corners = np.tile(np.array(corners, dtype=float), 2)
    people = (corners + np.array([0, 0, 0.4, 1]) * height).round()
    balls = (corners + np.array([0.45, 0.4, 0.6, 0.55]) * height).round()
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    for channel, boxes in ((0, people), (2, balls)):
        for x1, y1, x2, y2 in boxes.astype(int):
            pixels[y1:y2, x1:x2, channel] = 255
    return pixels, people, balls


def grid(columns, rows, height):
    corners = [(20 + 1.2 * height * x, 20 + 1.5 * height * y) for x, y in np.ndindex(columns, rows)]
    return scene((int(1.2 * height * columns) + 40, int(1.5 * height * rows) + 40), corners, height)


def paired(record, people, balls):
    """How often each person is linked to their own ball, by the action that balls have most."""
    rows = record.objects >= 0
    rows &= record.actions == np.bincount(record.actions[rows], minlength=1).argmax()
    ends = record.boxes[record.subjects[rows]], record.boxes[record.objects[rows]]
    overlaps = np.minimum(pairwise_iou(people, ends[0]), pairwise_iou(balls, ends[1]))
    return (overlaps >= 0.5).sum(axis=1).tolist()


def test_a_close_look_finds_what_is_too_small_for_one_pass(predictor):
    pixels, people, _ = scene((1600, 1200), [(100, 100)], 620)
    pixels[..., 2] = 0
    pixels[300:311, 360:371, 2] = 255
    ball = np.array([[360.0, 300, 371, 311]])
    assert paired(predictor(pixels), people, ball) == [1]
    assert paired(predictor.for_video()(pixels), people, ball) == [0]


def test_a_box_that_the_mirror_image_lacks_is_doubted(predictor):
    pixels, people, balls = scene((640, 480), [(10, 10)], 400)
    pixels[20:60, 20:60] = 0, 255, 0
    record = predictor(pixels)
    wanted = np.concatenate([people, balls, [[20, 20, 60, 60]]])
    scores = record.box_scores[pairwise_iou(wanted, record.boxes).argmax(axis=1)]
    assert (scores[:2] > 0.85).all()
    assert scores[2] ** 2 < 0.5  # A box's score is the root of its probability.


def test_what_only_the_open_detector_sees_is_a_candidate(predictor):
    pixels, people, _ = scene((640, 480), [(10, 10)], 400)
    pixels[..., 2] = 0
    pixels[200:240, 172:212, 2] = 80
    ball = np.array([[172.0, 200, 212, 240]])
    assert paired(predictor(pixels), people, ball) == [1]
    assert paired(predictor.for_video()(pixels), people, ball) == [0]


def test_a_small_person_in_a_large_scene_is_paired_with_something_far_away(predictor):
    pixels, people, _ = scene((2000, 1500), [(200, 1100)], 300)
    pixels[..., 2] = 0
    pixels[100:200, 1500:1600, 2] = 255
    kite = np.array([[1500.0, 100, 1600, 200]])
    assert paired(predictor(pixels), people, kite) == [1]
    assert paired(predictor.with_verbs("kick ball")(pixels), people, kite) == [1]


def test_a_large_portrait_is_not_tiled(predictor):
    LOOKS.clear()
    predictor(scene((4000, 3000), [(1000, 200)], 2400)[0])
    assert len(LOOKS) <= 3


def test_a_crowd_is_paired_whole_at_a_cost_that_grows_with_it(predictor):
    costs = []
    for columns, rows in ((10, 6), (20, 12)):
        pixels, people, balls = grid(columns, rows, 100)
        LOOKS.clear()
        record = predictor(pixels)
        assert paired(record, people, balls) == [1] * len(people)
        assert (record.classes == record.vocabulary.person).sum() == len(people)
        costs.append(np.array([len(LOOKS), len(record)]) / len(people))
    assert (costs[1] < 1.5 * costs[0]).all()


@pytest.mark.parametrize(
    ("options", "words"), [(["BOXES.MAX_PEOPLE", 30], "over 30 people"), (["FAST", True], "crowd")]
)
def test_people_who_are_left_out_are_mentioned(options, words, config, caplog):
    cfg = config.clone()
    cfg.MODEL.HOI.merge_from_list(options)
    _warn_once.cache_clear()
    predictor = HOIPredictor(cfg)
    if predictor.model.looks_again:
        with_painted_owl(predictor.model)
    predictor(grid(10, 5, 60)[0])
    assert words in caplog.text


@settings(max_examples=6)
@given(st.integers(60, 300), st.integers(0, 150), st.booleans())
def test_nobody_is_lost_in_a_panorama(predictor, height, shift, upright):
    corners = [(shift + 560 * place, 30) for place in range(6)]
    size = (3600, 480)
    if upright:
        corners, size = [corner[::-1] for corner in corners], size[::-1]
    pixels, people, balls = scene(size, corners, height)
    assert paired(predictor(pixels), people, balls) == [1] * 6


def test_free_phrases_get_one_answer_for_each_person_of_a_large_scene(predictor):
    pixels, people, _ = scene((3600, 480), [(200 + 560 * place, 30) for place in range(6)], 300)
    asked = predictor.with_verbs("playing guitar")
    asked.model.phrases.open_detector.network = open_network(asked.cfg.MODEL.HOI.OPEN_DETECTOR)
    record = asked(pixels)
    subjects, objects = record.boxes[record.subjects], record.boxes[record.objects]
    assert (pairwise_iou(people, subjects) > 0.5).sum(axis=1).tolist() == [1] * 6
    assert (record.objects >= 0).all()
    assert (pairwise_iou(subjects + np.array([-30, -30, 30, 30]), objects).diagonal() > 0).all()


def test_training_learns_from_the_windows_of_a_large_scene(config, predictor):
    pixels, people, balls = scene((3600, 480), [(200 + 560 * place, 30) for place in range(6)], 300)
    names, ball = predictor.vocabulary, predictor.vocabulary.find_object("ball")
    action = names.valid[:, ball].argmax()
    labels = HOIRecord(
        vocabulary=names,
        width=3600,
        height=480,
        boxes=np.concatenate([people, balls]),
        classes=[names.person] * 6 + [ball] * 6,
        subjects=np.arange(6),
        objects=np.arange(6) + 6,
        actions=[action] * 6,
    )
    torch.manual_seed(0)
    model, sample = with_painted_owl(build_model(config)), tiny.sample(labels, pixels, given=False)
    model.run_stages([sample])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(25):
        optimizer.zero_grad()
        sum(model([sample]).values()).backward()
        optimizer.step()
    record = model.eval()([sample])[0]["hoi"]
    best = record.select_interactions(np.arange(6))
    assert set(best.actions) == {action}
    assert paired(best, people, balls) == [1] * 6
