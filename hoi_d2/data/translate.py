"""Carrying annotations from one vocabulary into another, so that one model learns from both."""

from functools import lru_cache

import numpy as np

from hoi_d2.structures import NO_OBJECT, Action, HOIRecord, Vocabulary, name_key

# V-COCO action-roles in plain words, and the HICO-DET verbs that mean the same.
_VCOCO_MEANINGS = {
    Action("carry", "obj"): ("carry", ["carry"]),
    Action("catch", "obj"): ("catch", ["catch"]),
    Action("cut", "instr"): ("cut with", ["cut_with"]),
    Action("cut", "obj"): ("cut", ["cut"]),
    Action("drink", "instr"): ("drink from", ["drink_with", "sip"]),
    Action("eat", "instr"): ("eat with", []),
    Action("eat", "obj"): ("eat", ["eat"]),
    Action("hit", "instr"): ("swing", ["swing"]),
    Action("hit", "obj"): ("hit", ["hit"]),
    Action("hold", "obj"): ("hold", ["hold"]),
    Action("jump", "instr"): ("jump with", ["jump"]),
    Action("kick", "obj"): ("kick", ["kick"]),
    Action("lay", "instr"): ("lie on", ["lie_on"]),
    # "inspect" is not a synonym, because everyone who plays with a thing also looks at it.
    Action("look", "obj"): ("look at", ["watch"]),
    Action("point", "instr"): ("point at", []),
    Action("read", "obj"): ("read", ["read"]),
    Action("ride", "instr"): ("ride", ["ride"]),
    Action("sit", "instr"): ("sit on", ["sit_on"]),
    Action("skateboard", "instr"): ("ride", ["ride"]),
    Action("ski", "instr"): ("ride", ["ride"]),
    Action("snowboard", "instr"): ("ride", ["ride"]),
    Action("surf", "instr"): ("ride", ["ride"]),
    Action("talk_on_phone", "instr"): ("talk on", ["talk_on"]),
    Action("throw", "obj"): ("throw", ["throw"]),
    Action("work_on_computer", "instr"): ("work on", ["type_on"]),
}
_MEANINGS = {action.key: meaning for action, meaning in _VCOCO_MEANINGS.items()}
_cached_ids_in = lru_cache(maxsize=32)(Vocabulary.ids_in)


def spoken_verb(action: Action) -> str:
    """The words that go between "a person" and the object, such as "cut with"."""
    if action.key in _MEANINGS:
        return _MEANINGS[action.key][0]
    return name_key(action.verb).replace("_", " ")


@lru_cache(maxsize=32)
def equivalent_actions(source: Vocabulary, target: Vocabulary) -> np.ndarray:
    """
    A (source actions, target actions) mask. Each target action matches the source action of the
    same name or, if there is none, its synonyms.
    """

    def means(first: Action, second: Action) -> bool:
        return second.role is None and second.key[0] in _MEANINGS.get(first.key, ("", []))[1]

    table = np.zeros((len(source.actions), len(target.actions)), dtype=bool)
    for column, wanted in enumerate(target.actions):
        if (row := source.find_action(*wanted)) is not None:
            table[row, column] = True
        else:
            table[:, column] = [means(a, wanted) or means(wanted, a) for a in source.actions]
    return table


def translate(record: HOIRecord, target: Vocabulary) -> HOIRecord:
    """The record in `target`'s terms, without the boxes and interactions that it cannot express."""
    source = record.vocabulary
    if source is target or source == target:
        return record
    classes, _ = _cached_ids_in(source, target)
    if (unknown := classes[record.classes] < 0).any():
        record = record.select_boxes(~unknown)
    object_classes = np.append(classes, NO_OBJECT)[record.object_classes]
    possible = target.combination_ids[:, object_classes].T >= 0
    rows, actions = (equivalent_actions(source, target)[record.actions] & possible).nonzero()
    return record.replace(
        vocabulary=target,
        classes=classes[record.classes],
        subjects=record.subjects[rows],
        objects=record.objects[rows],
        actions=actions,
        scores=None if record.scores is None else record.scores[rows],
    )
