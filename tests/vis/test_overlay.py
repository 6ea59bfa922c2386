from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, Action, Attention, HOIRecord, Vocabulary, pairwise_iou
from hoi_d2.vis import fonts
from hoi_d2.vis.attention import draw_attention_map, draw_graph_attention
from hoi_d2.vis.canvas import OBJECT_COLOURS, PERSON_COLOURS
from hoi_d2.vis.overlay import draw_overlay
from hoi_d2.vis.placement import Placement

PHOTO = np.full((480, 640, 3), 100, np.uint8)
OTHER_FONT = Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneralItalic.ttf")


def scene(verb="ride", **changes):
    actions = Action(verb), Action("no_interaction"), Action("hold")
    return HOIRecord(
        vocabulary=Vocabulary(("person", "horse"), actions, ()),
        boxes=[[40, 100, 140, 400], [440, 200, 600, 300], [240, 380, 340, 460]],
        classes=[0, 1, 1],
        subjects=[0],
        objects=[1],
        actions=[0],
        scores=[0.9],
    ).replace(**changes)


def test_boxes_and_links_are_where_the_record_says():
    drawn = draw_overlay(PHOTO, scene())
    assert tuple(drawn[350, 40]) == tuple(drawn[250, 180]) == PERSON_COLOURS[0]
    assert tuple(drawn[300, 560]) == OBJECT_COLOURS[1]
    assert not set(PERSON_COLOURS) & set(OBJECT_COLOURS)
    assert (drawn[:60] == 100).all() and (PHOTO == 100).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"scores": None},
        {"scores": [0.8]},
        {"tracks": [1, 2, 3]},
        {"objects": [NO_OBJECT]},
        {"verb": "ridé"},
        {"verb": "a $x_$ b\n\0<b>" * 500},
    ],
)
def test_each_part_of_a_record_shows(changes):
    assert not np.array_equal(draw_overlay(PHOTO, scene(**changes)), draw_overlay(PHOTO, scene()))


@pytest.mark.parametrize("verbs", ["骑拿", "騎乘", "のる", "타다", ["ехать 骑", "ехать 拿"]])
def test_chinese_japanese_and_korean_need_no_system_font(monkeypatch, verbs):
    monkeypatch.setattr(fonts, "_system_fonts", list)
    # Missing characters would all be the same square.
    assert not np.array_equal(*(draw_overlay(PHOTO, scene(verb)) for verb in verbs))


def test_other_characters_come_from_the_system_fonts(monkeypatch, tmp_path):
    (tmp_path / "damaged.ttf").write_text("text")
    files = [str(tmp_path / "damaged.ttf"), str(OTHER_FONT)]
    monkeypatch.setattr(fonts, "_system_fonts", lambda: files)
    runs = fonts.font_runs("骑\N{MATHEMATICAL SCRIPT CAPITAL A}\U0010fffd", None, 12)
    assert [font.getname()[0] for _, font in runs] == [
        "Noto Sans CJK JP",
        "STIXGeneral",
        "DejaVu Sans",
    ]


def test_the_users_font_comes_first(monkeypatch):
    usual = draw_overlay(PHOTO, scene())
    monkeypatch.setenv("HOI_D2_FONT", str(OTHER_FONT))
    assert not np.array_equal(draw_overlay(PHOTO, scene()), usual)
    monkeypatch.setenv("HOI_D2_FONT", "missing.ttf")
    with pytest.raises(HOIError, match=r"missing\.ttf"):
        draw_overlay(PHOTO, scene("骑"))


def test_no_interaction_is_hidden_unless_asked_for():
    idle, bare = scene(actions=[1]), draw_overlay(PHOTO, scene().above(1))
    assert np.array_equal(draw_overlay(PHOTO, idle), bare)
    assert not np.array_equal(draw_overlay(PHOTO, idle, show_no_interaction=True), bare)


def test_a_doubtful_box_shows_only_in_an_interaction():
    drawn = draw_overlay(PHOTO, scene(box_scores=[0.3] * 3))
    assert np.array_equal(drawn, draw_overlay(PHOTO, scene().select_boxes([0, 1])))
    assert not np.array_equal(drawn, draw_overlay(PHOTO, scene(box_scores=[0.9] * 3)))


def test_a_second_box_on_the_same_thing_is_not_drawn():
    twice = scene(subjects=[0, 0], objects=[1, 2], actions=[0, 0], scores=[0.9, 0.5])
    twice = twice.replace(box_scores=[0.9] * 3)
    once = draw_overlay(PHOTO, twice.select_boxes([0, 1]))
    assert not np.array_equal(draw_overlay(PHOTO, twice), once)
    nested = twice.replace(boxes=[*twice.boxes[:2], [450, 210, 520, 290]])
    assert np.array_equal(draw_overlay(PHOTO, nested), once)


TWO_VERBS = {"subjects": [0, 0], "objects": [1, 1], "actions": [0, 2], "scores": [0.9, 0.1]}


def test_limits_keep_the_best_scores_and_spare_annotations():
    many = scene(subjects=[0] * 3, objects=[2, 1, 1], actions=[0, 2, 0], scores=[0.5, 0.6, 0.9])
    limits = {"max_pairs": 1, "max_verbs": 1}
    drawn = draw_overlay(PHOTO, many, **limits)
    # The other pair and the other verb's score are gone, but the card says that there is one more.
    assert np.array_equal(drawn, draw_overlay(PHOTO, scene(**TWO_VERBS), **limits))
    assert not np.array_equal(drawn, draw_overlay(PHOTO, scene()))
    labels = many.replace(scores=None)
    assert np.array_equal(draw_overlay(PHOTO, labels, **limits), draw_overlay(PHOTO, labels))


def test_everybody_in_a_crowd_is_drawn_with_their_best_pair():
    crowd = scene(
        boxes=[[8 * n, 20, 8 * n + 6, 90] for n in range(26)],
        classes=[0] * 25 + [1],
        box_scores=[0.5] * 26,
        subjects=range(25),
        objects=[25] * 25,
        actions=[0] * 25,
        scores=np.linspace(0.9, 0.5, 25),
    )
    assert np.array_equal(draw_overlay(PHOTO, crowd), draw_overlay(PHOTO, crowd, max_pairs=25))
    assert not np.array_equal(draw_overlay(PHOTO, crowd), draw_overlay(PHOTO, crowd, max_pairs=20))


@given(
    size=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    corners=st.lists(st.floats(-1e30, 1e30) | st.floats(0, 200), min_size=12, max_size=12),
)
def test_any_boxes_can_be_drawn_on_any_photo(size, corners):
    record = scene(boxes=np.reshape(corners, (3, 4)))
    assert draw_overlay(PHOTO[: size[0], : size[1]], record).shape == (*size, 3)


@given(st.lists(st.tuples(st.floats(0, 300), st.floats(0, 200)), min_size=1, max_size=40))
def test_labels_in_a_crowd_neither_overlap_nor_leave_the_photo(points):
    placement = Placement(300, 200, 12, np.zeros((0, 4)))
    places = [placement.around((70, 20), np.array(point)) for point in points]
    assert all(place is not None for place in places[:5])
    placed = np.array([place for place in places if place is not None], dtype=float)
    assert np.array_equal(pairwise_iou(placed, placed), np.eye(len(placed)))
    assert (placed >= 0).all() and (placed[:, 2:] <= [300, 200]).all()


def test_attention_shows_where_it_is_strong():
    maps = np.zeros((3, 4, 4))
    maps[0, 0, 3] = 0.1
    record = scene(attention=Attention(np.array([[0.1, 0.9, 0], [1, 0, 0], [1, 0, 0]]), maps))
    heat = draw_attention_map(PHOTO, record, 0).sum(axis=2)
    assert heat[60, 560] > 2 * heat[60, 300]
    graph = draw_graph_attention(PHOTO, record)
    assert tuple(graph[252, 180]) == PERSON_COLOURS[0]
    assert (graph[310:470, 160:] == graph[0, 0]).all()

    with pytest.raises(HOIError, match=r"people are boxes \[0\]"):
        draw_attention_map(PHOTO, record, 1)
    with pytest.raises(HOIError, match="attention=True"):
        draw_graph_attention(PHOTO, scene())
