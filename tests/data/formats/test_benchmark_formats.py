"""The files of the public data sets."""

import numpy as np
import pytest
from labels import load, save, triplets, upt_hico
from scipy.io import savemat

from hoi_d2 import HOIError
from hoi_d2.data.builtin import hico_invisible_objects, hico_vocabulary, vcoco_vocabulary
from hoi_d2.data.formats import read_annotations, write_jsonl, write_ppdm

RIDER, OTHER, HORSE = [1, 11, 200, 250], [301, 1, 400, 255], [21, 101, 600, 480]
RIDE_HORSE, HOLD_HORSE = 139, 131
NAMES = [f"HICO_test2015_0000000{number}.jpg" for number in (1, 2, 3)]
PHOTOS = {
    NAMES[0]: [(HOLD_HORSE, OTHER, HORSE), (RIDE_HORSE, RIDER, HORSE), (RIDE_HORSE, OTHER, HORSE)],
    NAMES[1]: [],
    NAMES[2]: [(RIDE_HORSE, RIDER, HORSE)],
}


def structs(**fields):
    """A MATLAB struct array from equally long lists."""
    array = np.empty((1, len(next(iter(fields.values())))), [(name, object) for name in fields])
    for name, values in fields.items():
        for position, value in enumerate(values):
            array[name][0, position] = value
    return array


def mat_boxes(boxes):
    small = [[np.min_scalar_type(side).type(side) for side in box] for box in boxes]
    x1, y1, x2, y2 = zip(*small, strict=True)
    return structs(x1=x1, x2=x2, y1=y1, y2=y2)


def as_mat(folder):
    def entries(pairs):
        if not pairs:
            empty = [np.zeros((0, 0))]
            return structs(id=[1], bboxhuman=empty, bboxobject=empty, connection=empty, invis=[1])
        by_class = {hoi: [pair for pair in pairs if pair[0] == hoi] for hoi, _, _ in pairs}
        groups = by_class.values()
        return structs(
            id=[hoi + 1 for hoi in by_class],
            bboxhuman=[mat_boxes([pair[1] for pair in group]) for group in groups],
            bboxobject=[mat_boxes([HORSE]) for _ in groups],
            connection=[np.uint8([[row + 1, 1] for row in range(len(group))]) for group in groups],
            invis=[0] * len(groups),
        )

    size = structs(width=[640], height=[480], depth=[3])
    test = structs(filename=NAMES, size=[size] * 3, hoi=[entries(p) for p in PHOTOS.values()])
    savemat(folder / "anno_bbox.mat", {"bbox_test": test, "bbox_train": test[:, 2:]})
    return folder / "anno_bbox.mat"


def as_ppdm(path, *, training):
    photos = []
    for name, pairs in PHOTOS.items():
        boxes, items = [], []
        for hoi, person, thing in pairs:
            item = {"subject_id": len(boxes), "object_id": len(boxes) + 1}
            item["category_id"] = {RIDE_HORSE: "77\n", HOLD_HORSE: 37}[hoi]
            items.append(item | {"hoi_category_id": hoi + 1} if training else item)
            for box, category in ((person, "1"), (thing, 19)):
                boxes.append({"bbox": [side - training for side in box], "category_id": category})
        photos.append({"file_name": name, "annotations": boxes, "hoi_annotation": items})
    return save(path, photos)


def rewritten(path, write):
    write(path, read_annotations(save(path.with_name("upt.json"), upt_hico(PHOTOS))))
    return path


HICO_FILES = {
    "upt": lambda folder: save(folder / "a.json", upt_hico(PHOTOS)),
    "upt in COCO order": lambda folder: save(
        folder / "a.json", upt_hico(PHOTOS, alphabetical=False)
    ),
    "mat": as_mat,
    "ppdm test": lambda folder: as_ppdm(folder / "test_hico.json", training=False),
    "ppdm trainval": lambda folder: as_ppdm(folder / "trainval_hico.json", training=True),
    "our ppdm test": lambda folder: rewritten(folder / "test_hico.json", write_ppdm),
    "our ppdm trainval": lambda folder: rewritten(folder / "trainval_hico.json", write_ppdm),
    "jsonl": lambda folder: rewritten(
        folder / "a.jsonl.gz", lambda p, a: write_jsonl(p, a.records)
    ),
}


@pytest.mark.parametrize("make", HICO_FILES.values(), ids=HICO_FILES)
def test_every_hico_format_gives_the_same_records(tmp_path, make):
    annotations = read_annotations(make(tmp_path))
    assert (annotations.protocol, annotations.vocabulary) == ("hico", hico_vocabulary())
    assert (len(annotations.rare), annotations.exif) == (138, False)
    assert [record.file_name for record in annotations.records] == NAMES
    first, empty, _ = (record.to_dict() for record in annotations.records)
    assert first["instances"] == [
        {"box": [300, 0, 400, 255], "label": "person"},
        {"box": [20, 100, 600, 480], "label": "horse"},
        {"box": [0, 10, 200, 250], "label": "person"},
    ]
    assert [tuple(item.values()) for item in first["interactions"]] == [
        (0, 1, "hold"),
        (2, 1, "ride"),
        (0, 1, "ride"),
    ]
    assert empty["instances"] == empty["interactions"] == []


def test_the_mat_file_holds_both_splits(tmp_path):
    (record,) = read_annotations(as_mat(tmp_path), split="train").records
    assert (record.file_name, record.width, record.height) == (NAMES[2], 640, 480)


def test_image_level_labels_beside_the_mat_file_are_used(tmp_path, real_data):
    (tmp_path / "anno.mat").symlink_to(real_data / "hico/anno.mat")
    labelled = read_annotations(as_mat(tmp_path)).invisible_objects
    assert sum(len(set(objects)) for objects in labelled.values()) == 9827
    assert all(set(ids) <= set(labelled[name]) for name, ids in hico_invisible_objects().items())
    with pytest.raises(HOIError, match="The boxes are in anno_bbox"):
        read_annotations(tmp_path / "anno.mat")


def test_a_test_file_without_the_empty_photos_gets_them_back(tmp_path, real_data):
    whole = read_annotations(real_data / "hico/instances_test2015.json.gz")
    with_pairs = [record for record in whole.records if len(record)]
    write_ppdm(tmp_path / "test_hico.json", whole.replace(records=with_pairs))
    again = read_annotations(tmp_path / "test_hico.json")
    assert [r.file_name for r in again.records] == [r.file_name for r in whole.records]


def ppdm_photo(name, *items):
    boxes = [{"bbox": RIDER, "category_id": "1"}, {"bbox": HORSE, "category_id": "2"}]
    keys = "subject_id", "object_id", "category_id"
    interactions = [dict(zip(keys, item, strict=True)) for item in items]
    return [{"file_name": name, "annotations": boxes, "hoi_annotation": interactions}]


def test_qpic_vcoco_counts_verbs_from_zero_and_has_missing_objects(tmp_path):
    content = ppdm_photo("COCO_val2014_000000000042.jpg", (0, 1, 3), (0, -1, 0))
    annotations = read_annotations(save(tmp_path / "a.json", content))
    assert annotations.image_ids == [42]
    assert triplets(annotations.records[0]) == [
        (("person", *RIDER), "hold", "obj", ()),
        (("person", *RIDER), "ride", "instr", ("bicycle", *HORSE)),
    ]


def test_hoia_skips_an_index_past_the_boxes_and_says_so(tmp_path, caplog):
    content = ppdm_photo("test_000000.png", (0, 1, 2), (0, 2, 1))
    annotations = read_annotations(save(tmp_path / "test_hoia.json", content))
    assert annotations.protocol == "hoia"
    assert triplets(annotations.records[0]) == [
        (("person", *RIDER), "call", "", ("cell phone", *HORSE))
    ]
    assert "record 1 (test_000000.png): interaction 1" in caplog.text


def test_a_pair_file_with_other_verbs_has_its_own_vocabulary(tmp_path, real_data):
    content = load(real_data / "vcoco-mini/train.json")
    content["classes"] = [f"blick {number}" for number in range(24)]
    renamed = read_annotations(save(tmp_path / "mine.json", content))
    original = read_annotations(real_data / "vcoco-mini/train.json")
    assert renamed.vocabulary.actions[3] == ("blick 3", None)
    for ours, theirs in zip(renamed.records, original.records, strict=True):
        assert renamed.vocabulary.valid[ours.actions, ours.object_classes].all()
        assert ours.replace(vocabulary=theirs.vocabulary).to_dict() == theirs.to_dict()
        assert len(np.unique(np.column_stack([ours.boxes, ours.classes]), axis=0)) == len(
            ours.boxes
        )


def test_official_vcoco_keeps_its_protocol_through_json_lines(tmp_path, real_data):
    folder = real_data / "vcoco/official-format"
    official = read_annotations(
        folder / "vcoco_actions.json.gz", folder / "vcoco_instances.json.gz"
    )
    write_jsonl(tmp_path / "a.jsonl", official.records)
    again = read_annotations(tmp_path / "a.jsonl")
    assert (again.protocol, again.vocabulary) == ("vcoco", vcoco_vocabulary())
    assert [r.to_dict() for r in again.records] == [r.to_dict() for r in official.records]
    assert any(record.unlabelled.any() for record in official.records)
    assert not any(record.unlabelled[record.subjects].any() for record in official.records)
    with pytest.raises(HOIError, match="--coco-instances"):
        read_annotations(folder / "vcoco_actions.json.gz")
    with pytest.raises(HOIError, match="another split"):
        read_annotations(
            folder / "vcoco_actions.json.gz", real_data / "golden/vcoco_instances.json.gz"
        )


def test_a_mat_file_that_would_crash_scipy_gets_a_message(tmp_path):
    path = tmp_path / "anno_bbox.mat"
    savemat(path, {"bbox_test": np.ones((1, 1))})
    content = bytearray(path.read_bytes())
    content[-16] = 0  # The type of the numbers, which SciPy looks up unchecked.
    path.write_bytes(content)
    with pytest.raises(HOIError, match="not a whole MATLAB file"):
        read_annotations(path)


COCO_NAME = "COCO_val2014_000000000042.jpg"


@pytest.mark.parametrize(
    ("file_name", "photo", "verb"),
    [
        ("mine.json", "rider.jpg", 1),
        ("mine.json", "rider.jpg", 2),
        ("chicory.json", "rider.jpg", 77),
        ("uvcocoa.json", "rider.jpg", 3),
        ("trainval_hico.json", "rider.jpg", 1),
        ("test_hoia.json", "rider.jpg", 1),
        ("mine.json", COCO_NAME, 1),
        ("mine.json", NAMES[0], 1),
        ("mine.json", "test_000001.jpg", 1),
    ],
)
def test_ids_that_may_be_a_users_own_are_refused(tmp_path, file_name, photo, verb):
    with pytest.raises(HOIError, match='Give each box a "name" and each interaction a "verb"'):
        read_annotations(save(tmp_path / file_name, ppdm_photo(photo, (0, 1, verb))))


@pytest.mark.parametrize(
    ("file_name", "photo", "verb", "stated", "meaning"),
    [
        ("trainval.json", "trainval_000000.png", 2, None, ("call", "cell phone")),
        ("train_hoia.json", "1.jpg", 2, None, ("call", "cell phone")),
        ("test_hoia.json", "test_000001.png", 1, None, ("smoke", "cell phone")),
        ("HICO-DET.json", "1.jpg", 77, None, ("ride", "bicycle")),
        ("test_vcoco.json", "1.jpg", 3, None, ("ride", "bicycle")),
        ("test_vcoco.json", COCO_NAME, 3, "hoia", ("play cell phone", "cell phone")),
    ],
)
def test_two_signs_or_a_statement_show_the_benchmark(
    tmp_path, file_name, photo, verb, stated, meaning
):
    content = [ppdm_photo(photo, (0, 1, verb))[0] | {"benchmark": stated}]
    (record,) = read_annotations(save(tmp_path / file_name, content)).records
    ((_, action, _, (thing, *_)),) = triplets(record)
    assert (action, thing) == meaning
