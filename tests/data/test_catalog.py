import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from labels import ANNA, BEN, CUP, LADDER, line, load, save, upt_hico

from hoi_d2 import HOIError, register_hoi_dataset
from hoi_d2.data.builtin import hico_unseen, hico_vocabulary
from hoi_d2.data.catalog import get_annotations, register_builtin_datasets
from hoi_d2.data.formats import read_annotations, write_ppdm

PHOTO = "HICO_test2015_00000001.jpg"


@pytest.fixture
def root(tmp_path, monkeypatch):
    register_builtin_datasets()
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path


def test_a_users_file_is_read_on_first_use(tmp_path):
    register_hoi_dataset("catalog_own", tmp_path / "a.jsonl", tmp_path / "photos")
    save(tmp_path / "a.jsonl", [line("x/1.jpg", (ANNA, "hold", "cup", CUP), width=200, height=150)])
    (entry,) = DatasetCatalog.get("catalog_own")
    assert entry["file_name"] == str(tmp_path / "photos/x/1.jpg")
    assert (entry["width"], entry["exif"], len(entry["hoi"])) == (200, True, 1)
    assert [(a["bbox"], a["category_id"]) for a in entry["annotations"]] == [(ANNA, 0), (CUP, 1)]
    assert MetadataCatalog.get("catalog_own").thing_classes == ["person", "cup"]
    assert get_annotations("catalog_own") is get_annotations("catalog_own")
    with pytest.raises(HOIError, match="registered already"):
        register_hoi_dataset("catalog_own", tmp_path / "a.jsonl", tmp_path)


@pytest.mark.parametrize(
    ("file", "photos"),
    [
        ("hicodet/instances_test2015.json", "hicodet/hico_20160224_det/images/test2015"),
        ("hico_20160224_det/annotations/test_hico.json", "hico_20160224_det/images/test2015"),
        ("Dataset/hico_det/annotations/test_hico.json", "Dataset/hico_det/images/test2015"),
    ],
)
def test_hico_is_found_as_it_lies(root, file, photos):
    save(root / file, upt_hico({PHOTO: [(0, ANNA, CUP)]}))
    if "annotations" in file:
        write_ppdm(root / file, read_annotations(root / file))
    (root / photos).mkdir(parents=True)
    (entry,) = DatasetCatalog.get("hico_test")
    assert (entry["file_name"], entry["exif"]) == (str(root / photos / PHOTO), False)


def test_vcoco_prefers_the_official_files(root, real_data):
    save(root / "vcoco/instances_vcoco_val.json", load(real_data / "vcoco-mini/train.json"))
    (root / "vcoco/mscoco2014/train2014").mkdir(parents=True)
    assert get_annotations("vcoco_val").protocol == "pairs"
    for name, target in (("actions", "vcoco/vcoco_val"), ("instances", "instances_vcoco_all_2014")):
        save(root / f"v-coco/data/{target}.json", load(real_data / f"golden/vcoco_{name}.json.gz"))
    assert get_annotations("vcoco_val").protocol == "vcoco"
    entry = DatasetCatalog.get("vcoco_val")[0]
    assert entry["image_id"] == 165
    assert entry["file_name"].endswith("vcoco/mscoco2014/train2014/COCO_train2014_000000000165.jpg")


def test_a_missing_data_set_says_what_was_looked_for_and_where(root):
    with pytest.raises(HOIError, match=f"instances_train2015.json or anno_bbox.mat .* of {root}"):
        DatasetCatalog.get("hico_train")


def test_zero_shot_training_drops_a_pair_with_all_its_labels(root):
    combinations, held_out = hico_vocabulary().combinations, hico_unseen("rf_uc")
    unseen, seen = held_out[0], 0
    assert seen not in held_out and combinations[seen][1] == combinations[unseen][1]
    redrawn = [2, 2, 41, 98]
    photos = {
        "mixed.jpg": [(unseen, ANNA, LADDER), (seen, redrawn, LADDER), (seen, BEN, LADDER)],
        "unseen.jpg": [(unseen, ANNA, LADDER)],
    }
    for split in ("train", "test"):
        save(root / f"hicodet/instances_{split}2015.json", upt_hico(photos))
    (record,) = get_annotations("hico_train_rf_uc").records
    assert (len(record), len(record.boxes), record.boxes[record.subjects[0], 2]) == (1, 2, BEN[2])
    test = get_annotations("hico_test_rf_uc")
    assert ([len(record) for record in test.records], test.unseen) == ([3, 1], held_out)
