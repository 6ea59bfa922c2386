import numpy as np
import pytest
from rectangles import RectanglePredictor, holding

from hoi_d2 import HOIError, HOIVisualizer
from hoi_d2.vis.attention import draw_attention_map, draw_graph_attention
from hoi_d2.vis.canvas import PERSON_COLOURS
from hoi_d2.vis.overlay import draw_overlay

PHOTO = holding()
RECORD = RectanglePredictor(verbs=("a $x_$ b", "look"))(PHOTO, attention=True)


def test_the_visualizer_draws_the_same_views():
    for output, expected in [
        (HOIVisualizer(PHOTO).draw_hoi(RECORD), draw_overlay(PHOTO, RECORD)),
        (HOIVisualizer(PHOTO).draw_hoi({"hoi": RECORD}, 0.99), PHOTO),
        (HOIVisualizer(PHOTO).draw_graph_attention(RECORD), draw_graph_attention(PHOTO, RECORD)),
        (HOIVisualizer(PHOTO).draw_attention_map(RECORD, 0), draw_attention_map(PHOTO, RECORD, 0)),
    ]:
        assert np.array_equal(output.get_image(), expected)


def test_scale_and_inherited_drawing_work_with_it():
    visualizer = HOIVisualizer(PHOTO, scale=3)
    visualizer.draw_circle((140, 100), (0, 1, 0), radius=8)
    image = visualizer.draw_hoi(RECORD).get_image()
    assert image.shape == (360, 480, 3)
    assert tuple(image[270, 60]) == PERSON_COLOURS[0] and tuple(image[300, 420]) == (0, 255, 0)


def test_a_batch_is_refused():
    with pytest.raises(HOIError, match="of one photo"):
        HOIVisualizer(PHOTO).draw_hoi([RECORD])
