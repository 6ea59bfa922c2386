from xml.etree import ElementTree

import pytest
from labels import line, save, triplets

from hoi_d2 import HOIError
from hoi_d2.data.formats import read_annotations, write_label_studio


def rectangle(name, label, x=10, **more):
    value = {"x": x, "y": 20, "width": 10, "height": 50, "rectanglelabels": [label]} | more
    size = {"original_width": 200, "original_height": 100}
    return {"id": name, "type": "rectanglelabels", "value": value, **size}


def relation(start, end, direction="right", labels=("hold",)):
    ends = {"from_id": start, "to_id": end}
    return {"type": "relation", "direction": direction, "labels": labels, **ends}


def task(*results, image="/data/upload/3/0a1b2c3d-a.jpg", **more):
    return {"id": 7, "data": {"image": image}, "annotations": [{"result": results}]} | more


def read(folder, *tasks):
    return read_annotations(save(folder / "export.json", tasks)).records


PEOPLE = rectangle("a", "Person"), rectangle("b", "person", 50)
A, B, CUP = ("person", 20, 20, 40, 70), ("person", 100, 20, 120, 70), ("cup", 60, 20, 80, 70)


@pytest.mark.parametrize("direction", ["right", "left", "bi"])
@pytest.mark.parametrize("ends", ["ac", "ca"])
def test_the_person_acts_whichever_way_the_arrow_points(tmp_path, ends, direction):
    link = relation(*ends, direction, ["hold", "cut instr"])
    (record,) = read(tmp_path, task(link, PEOPLE[0], rectangle("c", "cup", 30)))
    assert triplets(record) == [(A, "cut", "instr", CUP), (A, "hold", "", CUP)]
    assert (record.file_name, record.width, record.height) == ("a.jpg", 200, 100)


@pytest.mark.parametrize(
    ("direction", "pairs"), [("right", [(A, B)]), ("left", [(B, A)]), ("bi", [(A, B), (B, A)])]
)
def test_between_people_the_arrow_decides(tmp_path, direction, pairs):
    (record,) = read(tmp_path, task(*PEOPLE, relation("a", "b", direction)))
    assert triplets(record) == [(subject, "hold", "", thing) for subject, thing in pairs]


def test_a_turned_rectangle_gives_the_box_around_it(tmp_path):
    (record,) = read(tmp_path, task(rectangle("a", "person", 50, rotation=90)))
    assert record.boxes.tolist() == [[50, 20, 100, 40]]


def test_only_submitted_work_counts(tmp_path, caplog):
    old = {"result": [PEOPLE[0]], "updated_at": "2026-01-01T10:00:00Z"}
    new = {"result": PEOPLE, "updated_at": "2026-02-01T10:00:00Z"}
    local = "/data/local-files/?d=photos/"
    photos = read(
        tmp_path,
        task(image=f"{local}day%201/new.jpg", annotations=[new, old], predictions=[12]),
        task(image=f"{local}best.jpg", annotations=[old | {"ground_truth": True}, new]),
        task(image=f"{local}nothing.jpg"),
        task(image=f"{local}skipped.jpg", annotations=[old | {"was_cancelled": True}]),
        task(image=f"{local}waiting.jpg", annotations=[], predictions=[old]),
    )
    boxes = {record.file_name: len(record.boxes) for record in photos}
    assert boxes == {"day 1/new.jpg": 2, "best.jpg": 1, "nothing.jpg": 0}
    assert "left out: skipped.jpg, waiting.jpg" in caplog.text


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([*PEOPLE, relation("a", "b", labels=None)], "has no verb"),
        ([*PEOPLE, relation("a", "z")], "lacks a rectangle"),
        ([rectangle("a", "cup"), rectangle("b", "cup"), relation("a", "b")], "'person' at one end"),
        ([rectangle("a", "cup", rectanglelabels=[])], "has 0 labels"),
    ],
)
def test_unfinished_work_is_named(tmp_path, results, message):
    with pytest.raises(HOIError, match=rf"export.json: task 7 \(a.jpg\): .*{message}"):
        read(tmp_path, task(*results))


def test_uncorrected_guesses_are_no_labels(tmp_path):
    with pytest.raises(HOIError, match="no task has been submitted"):
        read(tmp_path, task(annotations=[], predictions=[{"result": PEOPLE}]))


def choices(name, control, *values):
    return {"id": name, "type": "choices", "from_name": control, "value": {"choices": values}}


def test_only_a_persons_choices_in_the_action_control_are_verbs(tmp_path, caplog):
    chosen = [
        choices("a", "action", "wave"),
        choices("a", "quality", "blurry"),
        choices("c", "action", "sit"),
        choices("photo", "weather", "rain"),
    ]
    (record,) = read(tmp_path, task(PEOPLE[0], rectangle("c", "cup", 30), *chosen))
    assert triplets(record) == [(A, "wave", "", ())]
    assert "ignored: 'blurry' of 'quality', 'rain' of 'weather', 'sit' of 'action'" in caplog.text


@pytest.mark.parametrize(
    ("more", "names"),
    [
        ({}, ["0a1b2c3d-a.jpg", "11111111-b.jpg", "9f8e7d6c-a.jpg"]),
        ({"annotations": []}, ["a.jpg", "b.jpg"]),
    ],
)
def test_uploads_of_one_name_get_the_names_that_they_are_stored_under(tmp_path, more, names):
    other = task(image="/data/upload/3/11111111-b.jpg")
    twin = task(image="/data/upload/3/9f8e7d6c-a.jpg", **more)
    assert [record.file_name for record in read(tmp_path, task(), other, twin)] == names


def test_an_object_can_be_marked_as_unlabelled(tmp_path):
    content = line("a.jpg", (A[1:], "hold", "cup", CUP[1:]), width=200, height=100)
    content["instances"][1]["unlabelled"] = True
    tasks, config = tmp_path / "tasks.json", tmp_path / "tasks.xml"
    write_label_studio(tasks, config, read_annotations(save(tmp_path / "a.jsonl", [content])))
    assert read_annotations(tasks).records[0].unlabelled.tolist() == [False, True]
    control = ElementTree.parse(config).find("Choices")
    assert "whenLabelValue" not in control.attrib
    assert [choice.get("value") for choice in control] == ["(actions not labelled)"]
