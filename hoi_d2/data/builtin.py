"""The class lists and splits of the public data sets."""

import json
import re
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any

from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_OBJECT, Action, Vocabulary


def _names(words: str) -> tuple[str, ...]:
    return tuple(word.replace("_", " ") for word in words.split())


COCO_OBJECTS = _names(
    """
    person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant
    stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe backpack
    umbrella handbag tie suitcase frisbee skis snowboard sports_ball kite baseball_bat
    baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork knife spoon bowl
    banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch potted_plant
    bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
    refrigerator book clock vase scissors teddy_bear hair_drier toothbrush
    """
)
COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
"""The id that COCO's files give each of `COCO_OBJECTS`."""

_HOIA_OBJECTS = _names(
    "person cell_phone cigarette drink food bicycle motorcycle horse ball computer document"
)
_HOIA_VERBS = _names("smoke call play_cell_phone eat drink ride hold kick read play_computer")

ZERO_SHOT_SPLITS = ("rf_uc", "nf_uc", "uo", "uv")
HICO_PHOTO = re.compile(r"HICO_(train|test)2015_\d+\.\w+$")
COCO_PHOTO = re.compile(r"COCO_(train|val)2014_(\d+)\.\w+$")
HOIA_PHOTO = re.compile(r"(^|/)(trainval|test)_\d{6}\.\w+$")
POINT = Action("point", "instr")
AGENT = "agent"
"""The role under which V-COCO scores a person for a verb, whatever the object."""


@cache
def _table(name: str) -> dict[str, Any]:
    return json.loads((files("hoi_d2.data") / "tables" / f"{name}.json").read_bytes())


def parse_action(name: str) -> Action:
    """Split V-COCO's "cut instr" into verb and role. Any other name is a verb as it stands."""
    verb, _, role = name.strip().rpartition(" ")
    return Action(verb, role) if verb and role.lower() in ("obj", "instr") else Action(name.strip())


@cache
def hico_vocabulary() -> Vocabulary:
    """COCO's 80 objects and 117 verbs. `combinations[i]` is the 0-based HICO-DET class i."""
    by_object = {name: verbs.split() for name, verbs in _table("hico")["verbs_by_object"].items()}
    verbs = sorted({verb for verbs in by_object.values() for verb in verbs})
    combinations = tuple(
        (verbs.index(verb), COCO_OBJECTS.index(name))
        for name in by_object
        for verb in by_object[name]
    )
    return Vocabulary(COCO_OBJECTS, tuple(map(Action, verbs)), combinations)


def hico_rare() -> tuple[int, ...]:
    """The 138 classes with fewer than 10 training pairs."""
    return tuple(_table("hico")["rare"])


def hico_unseen(split: str) -> tuple[int, ...]:
    """The classes that one of `ZERO_SHOT_SPLITS` keeps out of training."""
    if split not in ZERO_SHOT_SPLITS:
        raise HOIError(f"The zero-shot split {split!r} is not one of {ZERO_SHOT_SPLITS}.")
    return tuple(_table("hico")["unseen"][split])


def _hico_test_photo(number: int) -> str:
    return f"HICO_test2015_{number:08d}.jpg"


def hico_empty_test_photos() -> list[str]:
    """The 112 test photos without a pair. They are scored, though some files leave them out."""
    return [_hico_test_photo(number) for number in _table("hico")["test_photos_without_pairs"]]


def hico_invisible_objects() -> dict[str, list[int]]:
    """By test photo, the object classes that it is labelled with and has no box of."""
    objects: dict[str, list[int]] = {}
    for name, numbers in _table("hico")["test_photos_by_invisible_object"].items():
        for number in numbers:
            objects.setdefault(_hico_test_photo(number), []).append(COCO_OBJECTS.index(name))
    return objects


def _vcoco_objects() -> dict[Action, list[int]]:
    return {
        parse_action(action): [COCO_OBJECTS.index(name) for name in _names(objects)]
        for action, objects in _table("vcoco")["objects_by_action"].items()
    }


def _coco_vocabulary(objects: dict[Action, list[int]]) -> Vocabulary:
    combinations = ((action, i) for action, ids in enumerate(objects.values()) for i in ids)
    return Vocabulary(COCO_OBJECTS, tuple(objects), tuple(combinations))


@cache
def vcoco_vocabulary() -> Vocabulary:
    """V-COCO's 25 action-roles and 4 actions without a role. Each can lack a visible object."""
    # V-COCO does not restrict the object of "point", and has too few examples to list them.
    objects = _vcoco_objects() | {POINT: list(range(len(COCO_OBJECTS)))}
    return _coco_vocabulary({action: [*ids, NO_OBJECT] for action, ids in objects.items()})


def vcoco_tasks() -> tuple[Action, ...]:
    """Everything that V-COCO predictions may score: its actions, and each verb's agent."""
    actions = vcoco_vocabulary().actions
    return tuple(dict.fromkeys([*actions, *(Action(verb, AGENT) for verb, _ in actions)]))


@cache
def vcoco_pair_vocabulary() -> Vocabulary:
    """The 24 action-roles of the V-COCO pair files, all with a visible object."""
    return _coco_vocabulary({action: ids for action, ids in _vcoco_objects().items() if ids})


@cache
def hoia_vocabulary() -> Vocabulary:
    """HOI-A's 11 objects and 10 verbs, in the order of their ids. Any two may go together."""
    combinations = product(range(len(_HOIA_VERBS)), range(len(_HOIA_OBJECTS)))
    return Vocabulary(_HOIA_OBJECTS, tuple(map(Action, _HOIA_VERBS)), tuple(combinations))
