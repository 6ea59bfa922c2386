import itertools
from io import BytesIO, StringIO

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

from hoi_d2 import HOIError, HOIPredictor, record_of_boxes
from hoi_d2.data import toy
from hoi_d2.data.builtin import hico_vocabulary

IMAGE, LABELS = toy.draw_scene(np.random.default_rng(3))


@pytest.fixture(scope="module")
def predictor(edge_run):
    return HOIPredictor.from_pretrained(edge_run, exact=True, threshold=0, device="cpu")


def test_paths_pil_images_arrays_and_batches_agree(predictor, tmp_path):
    IMAGE.save(path := tmp_path / "a.png")
    expected = predictor(path, boxes=LABELS)
    assert expected.file_name == str(path)
    assert len(expected) >= 4
    assert (np.diff(expected.scores) <= 0).all()
    forms = [str(path), IMAGE, np.array(IMAGE), IMAGE.convert("RGBA")]
    found = predictor(forms, boxes=[LABELS] * 4) + predictor(
        np.stack([IMAGE] * 2), boxes=[LABELS] * 2
    )
    assert [tiny.score_table(record) for record in found] == [tiny.score_table(expected)] * 6


def test_bytes_files_and_tensors_agree_with_them(predictor):
    IMAGE.save(file := BytesIO(), "PNG")
    content, planar = file.getvalue(), torch.from_numpy(np.array(IMAGE)).permute(2, 0, 1)
    forms = [content, bytearray(content), BytesIO(content), planar, planar / 255]
    found = [predictor(form) for form in [*forms, planar.permute(1, 2, 0)]]
    found += predictor(planar[None])
    assert [tiny.score_table(r) for r in found] == [tiny.score_table(predictor(IMAGE))] * 7
    IMAGE.save(raw := BytesIO(), "TIFF", tiffinfo={254: 1})
    file.close()
    for junk, cause in [
        *((b"ab", "not a photo"), (StringIO(), "rb"), (planar - 0.5, "outside 0..1")),
        *((raw.getvalue(), "camera raw"), (file, "closed")),
    ]:
        with pytest.raises(HOIError, match=cause):
            predictor(junk)


def test_boxes_go_to_and_from_detectron2_and_supervision(predictor):
    record = predictor(IMAGE, boxes=LABELS)
    instances, detections = record.to_instances(), record.to_supervision()
    for given in instances, LABELS.to_instances(), detections:
        again = predictor(IMAGE, boxes=given)
        assert again.to_dict()["interactions"] == record.to_dict()["interactions"]
    assert "kick" in detections.data["actions"][record.subjects[0]]
    assert len(predictor(IMAGE, boxes=type(detections).empty())) == 0

    # Without names, class numbers are COCO's.
    instances.remove("pred_interactions")
    instances.pred_classes = instances.pred_classes * 0 + 17
    assert {item["label"] for item in record_of_boxes(instances).to_dict()["instances"]} == {
        "horse"
    }
    with pytest.raises(HOIError, match="from 0 to 1"):
        record_of_boxes(instances, ["person", "ball"])


def test_a_record_is_a_table_and_a_picture(predictor, tmp_path):
    large = IMAGE.resize((1600, 1200))
    large.save(path := tmp_path / "a.png")
    for image in large, path:
        record = predictor(image, boxes=LABELS.resized(*large.size))
        shown = np.array(Image.open(BytesIO(record._repr_jpeg_())), dtype=int)
        assert 0.02 < (abs(shown - large.resize((800, 600))) > 60).mean() < 0.5
    path.unlink()
    assert record._repr_jpeg_() is None and LABELS._repr_jpeg_() is None
    table = record.to_pandas()
    assert table["score"].tolist() == pytest.approx(record.scores.tolist(), abs=1e-4)
    assert record.above(1).to_pandas().dtypes.equals(table.dtypes)


def test_given_boxes_come_back_unchanged_in_the_photos_own_pixels(predictor):
    large = LABELS.resized(960, 480)
    found = predictor(IMAGE.resize((960, 480)), boxes=large)
    np.testing.assert_allclose(found.boxes, large.boxes)
    assert (found.width, found.height) == (960, 480)


@pytest.mark.parametrize("size", [(1, 1), (1, 4000), (4000, 1)])
def test_strips_and_specks_get_a_result(predictor, size):
    found = predictor(Image.new("RGB", size))
    assert (found.width, found.height) == size
    assert (found.boxes <= size * 2).all()


def test_the_threshold_filters_what_threshold_zero_gives(predictor):
    everything = predictor(IMAGE, boxes=LABELS)
    kept = predictor(IMAGE, boxes=LABELS, threshold=everything.scores[2])
    assert kept.scores.tolist() == everything.scores[:3].tolist()


def test_a_stream_reads_only_a_few_images_ahead(predictor):
    counter = itertools.count()
    next(predictor.stream(IMAGE for _ in counter))
    assert next(counter) < 10


def test_phrases_keep_the_scores_of_known_verbs_and_add_new_ones(predictor):
    thing = LABELS.vocabulary.objects[LABELS.classes[1]]
    found = predictor.with_verbs(f"Kick the {thing}, tickle {thing}")(IMAGE, boxes=LABELS)

    def by_name(record):
        rows = zip(record.actions, record.objects, record.scores, strict=True)
        return {str(record.vocabulary.actions[a]): score for a, row, score in rows if row == 1}

    assert set(by_name(found)) == {"kick", "tickle"}
    assert by_name(found)["kick"] == pytest.approx(by_name(predictor(IMAGE, boxes=LABELS))["kick"])
    with pytest.raises(HOIError, match=r"push cart.*ball, crate, person"):
        predictor.with_verbs("push cart")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 30}, "between 0 and 1"),
        ({"boxes": LABELS.resized(10, 10)}, "for a 10x10 photo"),
        ({"boxes": LABELS.replace(vocabulary=hico_vocabulary())}, "does not know the object"),
        ({"boxes": LABELS.replace(boxes=LABELS.boxes[:, ::-1])}, "ends before it starts"),
        ({"boxes": LABELS.replace(box_scores=LABELS.classes + 90)}, "score 90"),
        ({"boxes": LABELS.boxes}, "must be a HOIRecord"),
        ({"boxes": LABELS.select_boxes(np.zeros(401, dtype=int))}, "limit of 400"),
    ],
)
def test_bad_arguments_are_explained(predictor, options, message):
    with pytest.raises(HOIError, match=message):
        predictor(IMAGE, **options)


def test_an_unknown_model_or_device_is_explained(edge_run):
    with pytest.raises(HOIError, match="hico or vcoco"):
        HOIPredictor.from_pretrained("hicco")
    with pytest.raises(HOIError, match="no cuda:99"):
        HOIPredictor.from_pretrained(edge_run, device="cuda:99")
