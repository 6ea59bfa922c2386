from labels import load

from hoi_d2.data import builtin
from hoi_d2.data.formats import read_annotations
from hoi_d2.structures import name_key


def test_hico_classes_are_the_published_ones(real_data):
    vocabulary = builtin.hico_vocabulary()
    published = load(real_data / "hico/hico-classes.json")
    assert [
        (vocabulary.actions[verb].verb, name_key(vocabulary.objects[thing]), verb, thing)
        for verb, thing in vocabulary.combinations
    ] == [(c["verb"], c["object"], c["verb_index"], c["object_index_coco80"]) for c in published]
    assert all(
        builtin.COCO_CATEGORY_IDS[c["object_index_coco80"]] == c["object_id_coco91"]
        for c in published
    )


def test_vcoco_combinations_are_those_of_trainval(real_data):
    trainval = read_annotations(real_data / "vcoco/instances_vcoco_trainval.json.gz")
    seen = {
        pair for r in trainval.records for pair in zip(r.actions, r.object_classes, strict=True)
    }
    assert seen == set(builtin.vcoco_pair_vocabulary().combinations)
