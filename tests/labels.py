"""Small annotations and predictions, and the files that hold them."""

import gzip
import json

import numpy as np
from click.testing import CliRunner
from hypothesis import strategies as st

from hoi_d2.cli import main
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.structures import NO_OBJECT, Action, HOIRecord, Vocabulary

VOCABULARY = Vocabulary(
    ("person", "café cup", "ladder"),
    (Action("climb"), Action("cut", "instr"), Action("hold")),
    tuple((action, thing) for action in range(3) for thing in range(-1, 3)),
)
ANNA, BEN = [0, 0, 40, 100], [100, 0, 140, 100]
CUP, LADDER, NOWHERE = [30, 40, 50, 60], [130, 0, 170, 120], [180, 130, 200, 150]


def line(name, *pairs, **header):
    """A record from (person box, verb, object label, object box[, score]); no object is None."""
    instances, interactions = [], []

    def row(box, label):
        if (item := {"box": box, "label": label}) not in instances:
            instances.append(item)
        return instances.index(item)

    for person, verb, label, box, *score in pairs:
        verb, _, role = verb.partition("/")
        item = {"subject": row(person, "person"), "object": box and row(box, label), "verb": verb}
        item |= {"role": role} if role else {}
        interactions.append(item | {"score": score[0]} if score else item)
    return {"file_name": name, **header, "instances": instances, "interactions": interactions}


def save(path, content):
    """Write JSON, or JSON Lines if the name says so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    items = content if path.suffix == ".jsonl" else [content]
    path.write_text("".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items), "utf-8")
    return path


def load(path):
    return json.loads(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    )


def run(*arguments):
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


def triplets(record):
    """What a record says, whatever its row numbers and vocabulary."""
    content = record.to_dict()
    boxes = [(item["label"], *np.round(item["box"], 4).tolist()) for item in content["instances"]]
    return sorted(
        (
            boxes[item["subject"]],
            item["verb"],
            item.get("role", ""),
            () if item["object"] is None else boxes[item["object"]],
        )
        for item in content["interactions"]
    )


def upt_hico(photos, *, alphabetical=True):
    """UPT's file for {name: [(class, person box, object box)]}, with 1-based inclusive boxes."""
    vocabulary = hico_vocabulary()
    objects = [name.replace(" ", "_") for name in vocabulary.objects]
    listed = sorted(objects) if alphabetical else objects
    classes = [(listed.index(objects[thing]), verb) for verb, thing in vocabulary.combinations]
    return {
        "filenames": list(photos),
        "size": [[640, 480]] * len(photos),
        "objects": listed,
        "verbs": [action.verb for action in vocabulary.actions],
        "correspondence": [[number, *pair] for number, pair in enumerate(classes)],
        "annotation": [
            {
                "hoi": [pair[0] for pair in pairs],
                "boxes_h": [pair[1] for pair in pairs],
                "boxes_o": [pair[2] for pair in pairs],
                "object": [classes[pair[0]][0] for pair in pairs],
                "verb": [classes[pair[0]][1] for pair in pairs],
            }
            for pairs in photos.values()
        ],
    }


def hico_predictions(name, rows):
    """A record from rows of class, continuous person box, object box and score."""
    vocabulary, rows = hico_vocabulary(), np.reshape(rows, (-1, 10))
    combinations = [vocabulary.combinations[int(label)] for label in rows[:, 0]]
    return HOIRecord(
        vocabulary=vocabulary,
        file_name=name,
        boxes=rows[:, 1:9].reshape(-1, 4),
        classes=[index for _, thing in combinations for index in (vocabulary.person, thing)],
        subjects=2 * np.arange(len(rows)),
        objects=2 * np.arange(len(rows)) + 1,
        actions=[verb for verb, _ in combinations],
        scores=rows[:, 9],
    )


@st.composite
def records(draw, name="a.jpg", *, scored=False):
    """Boxes lie on a coarse grid and scores are few, so that overlaps and ties are common."""
    corner, side = st.sampled_from([0, 10]), st.sampled_from([20, 30, 40])
    shapes = draw(st.lists(st.tuples(corner, corner, side, side), max_size=5))
    boxes = [(x, y, x + width, y + height) for x, y, width, height in shapes]
    classes = [draw(st.integers(0, 2)) if row else 0 for row in range(len(boxes))]
    rows = []
    if boxes:
        people = st.sampled_from([row for row, index in enumerate(classes) if index == 0])
        triplet = st.tuples(people, st.integers(NO_OBJECT, len(boxes) - 1), st.integers(0, 2))
        rows = draw(st.lists(triplet.filter(lambda t: t[0] != t[1]), max_size=8, unique=True))
    subjects, objects, actions = np.reshape(rows, (-1, 3)).T
    score = st.sampled_from([-1.0, 0.0, 0.25, 0.5, 0.75])
    return HOIRecord(
        vocabulary=VOCABULARY,
        file_name=name,
        width=70,
        height=90,
        boxes=boxes,
        classes=classes,
        box_scores=[draw(score) for _ in boxes] if scored else None,
        subjects=subjects,
        objects=objects,
        actions=actions,
        scores=[draw(score) for _ in rows] if scored else None,
    )
