"""COCO, Pascal VOC, YOLO, CVAT, Open Images and sorted folders."""

import json
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from hoi_d2.cli import main
from hoi_d2.data.activity_boxes import boxes_as_activities
from hoi_d2.data.formats import read_annotations
from hoi_d2.errors import HOIError

SIZE = 200, 100
# For each photo: its boxes, and (subject, verb, object) by row.
PHOTOS = {
    "a.jpg": (
        [("person", [10, 20, 50, 90]), ("脚手架 & co", [40, 0, 200, 100])],
        [(0, "climb", 1)],
    ),
    "b c.jpg": (
        [("person", [0, 0, 20, 50]), ("no", [20, 10, 30, 20]), ("person", [100, 10, 150, 99])],
        [(0, "hold", 1), (0, "look at", 1), (2, "hug", 0)],
    ),
}
NAMES = ["no", "person", "脚手架 & co"]


def write_coco(folder):
    items = [
        {"image_id": n, "category_id": 5 + NAMES.index(label), "bbox": [x, y, x2 - x, y2 - y]}
        for n, (boxes, _) in enumerate(PHOTOS.values())
        for label, (x, y, x2, y2) in boxes
    ]
    images = [{"id": n, "file_name": x, "width": 200, "height": 100} for n, x in enumerate(PHOTOS)]
    categories = [{"id": 5 + n, "name": name} for n, name in enumerate(NAMES)]
    content = {"images": images, "categories": categories, "annotations": items}
    (folder / "labels.txt").write_text(json.dumps(content))
    return folder / "labels.txt"


def write_voc(folder):
    (folder / "Annotations").mkdir()
    for name, (boxes, _) in PHOTOS.items():
        items = "".join(
            f"<object><name>{escape(label)}</name><part><name>head</name></part><bndbox><xmin>"
            f"{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>"
            "</object>"
            for label, (x, y, x2, y2) in boxes
        )
        size = "<size><width>200</width><height>100</height></size>"
        text = f"<annotation><filename>{name}</filename>{size}{items}</annotation>"
        (folder / "Annotations" / name).with_suffix(".xml").write_text(text, "utf-8")
    return folder


def write_yolo(folder):
    (folder / "labels").mkdir()
    for name, (boxes, _) in PHOTOS.items():
        lines = []
        for label, box in boxes:
            x, y, x2, y2 = np.divide(box, SIZE * 2)
            centred, outline = [(x + x2) / 2, (y + y2) / 2, x2 - x, y2 - y], [x, y, x2, y, x, y2]
            numbers = NAMES.index(label), *(centred if label == "person" else outline)
            lines.append(" ".join(map(str, numbers)))
        (folder / "labels" / name).with_suffix(".txt").write_text("\r\n".join(lines))
    names = "".join(f"\n  {n}: {name}" for n, name in enumerate(NAMES))
    (folder / "data.yaml").write_text(
        f"path: /gone\ntrain: ../images\ntest:\nnames:{names}", "utf-8"
    )
    return folder / "data.yaml"


def write_cvat(folder):
    text = ""
    for name, (boxes, interactions) in PHOTOS.items():
        text += f'<image name="{name}" width="200" height="100"><tag label="day"/>'
        for row, (label, (x, y, x2, y2)) in enumerate(boxes):
            verbs = ", ".join(verb for subject, verb, _ in interactions if subject == row)
            text += (
                f'<box label={quoteattr(label)} xtl="{x}" ytl="{y}" xbr="{x2}" ybr="{y2}" group_id='
                f'"{1 + (row == 2)}"><attribute name="Action">{verbs or "none"}</attribute></box>'
            )
        text += "</image>"
    (folder / "cvat.xml").write_text(f"<annotations>{text}</annotations>", "utf-8")
    return folder / "cvat.xml"


def write_open_images(folder):
    lines = ["ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,"]
    lines[0] += "RelationshipLabel"
    for name, (boxes, interactions) in PHOTOS.items():
        for subject, verb, thing in [*interactions, (1, "is", 1)]:
            ends = boxes[subject], boxes[thing]
            labels = [f"/m/{NAMES.index(label)}" for label, _ in ends]
            shares = [box[i] / SIZE[i % 2] for _, box in ends for i in (0, 2, 1, 3)]
            lines.append(",".join(map(str, [name[:-4], *labels, *shares, verb])))
    (folder / "vrd.csv").write_text("\n".join(lines))
    names = f"LabelName,DisplayName\n/m/0,No\n/m/1,Woman\n/m/2,{NAMES[2]}\n"
    (folder / "oidv7-class-descriptions.csv").write_text(names, "utf-8")
    return folder / "vrd.csv"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for shade, name in enumerate(PHOTOS):
        Image.new("RGB", SIZE, shade * 99).save(tmp_path / "images" / name)
    return tmp_path


def contents(record):
    line = record.to_dict()
    boxes = [(item["label"], np.round(item["box"], 6).tolist()) for item in line["instances"]]
    return boxes, [(i["subject"], i["verb"], i["object"]) for i in line["interactions"]]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


WRITERS = write_coco, write_voc, write_yolo, write_cvat, write_open_images


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_records(write, folder):
    annotations = read_annotations(write(folder), images=folder / "images")
    assert annotations.find_photos() == folder / "images"
    assert [(r.file_name, r.width, r.height) for r in annotations.records] == [
        (name, *SIZE) for name in PHOTOS
    ]
    for record, (boxes, interactions) in zip(annotations.records, PHOTOS.values(), strict=True):
        if write is write_cvat:  # A box has one group, so there the hug has no object.
            interactions = [(s, verb, None if verb == "hug" else o) for s, verb, o in interactions]
        assert contents(record) == (boxes, interactions * (write in WRITERS[3:]))


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_works_in_the_commands(write, folder):
    path, images = write(folder), ["--images", folder / "images"]
    assert run("data", "check", path, *images).exit_code == 0
    assert "Drew 2 of 2" in run("data", "show", path, *images, "--output", folder / "shown").output
    assert run("data", "convert", path, folder / "a.jsonl", *images).exit_code == 0
    lines = [json.loads(line) for line in (folder / "a.jsonl").read_bytes().splitlines()]
    for item in (item for line in lines for item in line["interactions"]):
        item["score"] = 1
    (folder / "b.jsonl").write_text("\n".join(map(json.dumps, lines)))
    options = [*images, "--predictions", folder / "b.jsonl", "--report", folder / "report"]
    done = run("evaluate", "--annotations", path, *options)
    if write in WRITERS[3:]:
        assert "100.0" in done.output
    else:
        for refusal in done, run("train", "--annotations", path, "--output", folder / "m"):
            assert "--activity-boxes" in refusal.output and "--boxes" in refusal.output


def test_the_real_samples_agree(real_data):
    folder = real_data / "faults/formats"
    verbs = {"voc": [(0, "ridingbike", None)], "yolo": [], "coco.json": []}
    for name in (*verbs, "cvat.xml", "open-images"):
        (record,) = read_annotations(folder / name, images=folder / "yolo/images").records
        assert np.allclose(record.boxes, [[126, 124, 255, 325], [136, 183, 260, 400]], atol=0.01)
        assert [label for label, _ in contents(record)[0]] == ["person", "bicycle"]
        assert contents(record)[1] == verbs.get(name, [(0, "ride", 1)])


def test_voc_judges_only_the_people_who_have_actions(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    people = ["<phoning>1</phoning><reading>0</reading>", "<other>1</other>"]
    items = [f"<actions>{flags}</actions>" for flags in people] + [""]
    text = "".join(f"<object><name>person</name>{box}{item}</object>" for item in items)
    (tmp_path / "7.xml").write_text(f"<annotation>{text}</annotation>", "utf-16")
    (record,) = read_annotations(tmp_path).records
    assert (record.file_name, record.unlabelled.tolist()) == ("7.jpg", [False, False, True])
    assert contents(record)[1] == [(0, "phoning", None)]


def test_cvat_shapes_and_attributes(tmp_path, caplog):
    (tmp_path / "a.xml").write_text("""<annotations><image name="a.jpg">
      <box label="person" xtl="0" ytl="4" xbr="10" ybr="6" rotation="90" group_id="3">
        <attribute name="blurry">true</attribute></box>
      <polygon label="cup" points="1,2;5,3;2,9" group_id="3">
        <attribute name="verb">hold</attribute></polygon>
      <ellipse label="person" cx="5" cy="5" rx="1" ry="2" group_id="4">
        <attribute name="action">hug</attribute></ellipse>
      <mask label="person" left="1" top="1" width="2" height="3" group_id="4"/>
    </image></annotations>""")
    boxes, interactions = contents(read_annotations(tmp_path / "a.xml").records[0])
    assert [box for _, box in boxes] == [[4, 0, 6, 10], [1, 2, 5, 9], [4, 3, 6, 7], [1, 1, 3, 4]]
    assert interactions == [(0, "hold", 1), (2, "hug", 3)]
    assert "not blurry" in caplog.text


@pytest.mark.parametrize(
    "doctype",
    [
        '<!DOCTYPE a [<!ENTITY e0 "ha">'
        + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
        + "]>",
        '<!DOCTYPE a [<!ENTITY e9 SYSTEM "secret.txt">]>',
        '<!DOCTYPE a SYSTEM "secret.txt">',
    ],
)
def test_entities_and_outside_references_are_refused(doctype, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    (tmp_path / "a.xml").write_text(f"{doctype}<annotation><filename>&e9;</filename></annotation>")
    with pytest.raises(HOIError, match="DOCTYPE"):
        read_annotations(tmp_path / "a.xml")


@pytest.mark.parametrize(
    ("write", "name", "old", "new", "words"),
    [
        (write_coco, "labels.txt", '"category_id": 7', '"category_id": 9', "no category 9"),
        (write_voc, "Annotations/a.xml", "<xmax>50", "<xmax>wide", "a.xml: xmax is 'wide'"),
        (write_voc, "Annotations/a.xml", "</annotation>", "", "not valid XML"),
        (write_yolo, "labels/a.txt", "1 0.15", "3 0.15", "line 1: the class 3"),
        (write_yolo, "labels/a.txt", "0.15", "30", "shares of the photo"),
        (write_yolo, "data.yaml", "../images", "pictures", "pictures does not exist"),
        (write_cvat, "cvat.xml", "<image", "<track/><image", "CVAT for video"),
        (write_open_images, "vrd.csv", "/m/2", "/m/8", "/m/8 has no name"),
        (write_open_images, "vrd.csv", "XMin2", "Left", "lacks xmin2"),
    ],
)
def test_a_fault_is_named(write, name, old, new, words, folder):
    path = write(folder)
    (folder / name).write_text((folder / name).read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(HOIError, match=words):
        read_annotations(path, images=folder / "images")


def test_open_images_needs_its_photos_and_may_be_saved_by_a_spreadsheet(folder):
    path = write_open_images(folder)
    clean = list(map(contents, read_annotations(path).records))
    path.write_text("Sheet 1\n" + path.read_text().replace(",", ";").replace(".", ","), "utf-8-sig")
    assert list(map(contents, read_annotations(path).records)) == clean
    with pytest.raises(HOIError, match="--images"):
        read_annotations(path, images={})


def test_boxes_that_are_named_for_activities_become_actions(folder):
    annotations = boxes_as_activities(read_annotations(write_coco(folder)), ["all"])
    assert contents(annotations.records[0]) == (
        [("person", [10, 20, 50, 90]), ("person", [40, 0, 200, 100])],
        [(1, NAMES[2], None)],
    )
    path = write_coco(folder)
    path.write_text(path.read_text().replace("[20, 10, 10, 10]", "[110, 20, 10, 10]"))
    on_person = boxes_as_activities(read_annotations(path), ["NO"]).records[1]
    assert (len(on_person.boxes), contents(on_person)[1]) == (2, [(1, "no", None)])
    with pytest.raises(HOIError, match="'yes' is no activity"):
        boxes_as_activities(read_annotations(path), ["yes"])


def test_sorted_folders(tmp_path, caplog):
    shades = {"run/1.png": 1, "run/deep/2.png": 2, "Wave/2.png": 2, "Other/3.png": 3, "4.png": 4}
    for name, shade in (shades | {"run/.hidden/5.png": 5}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", SIZE, shade).save(tmp_path / name)
    (tmp_path / "run/broken.jpg").write_text("text")
    records = read_annotations(tmp_path, need_boxes=False).records
    assert {r.file_name: [verb for _, verb, _ in contents(r)[1]] for r in records} == {
        "Other/3.png": [],
        "Wave/2.png": ["Wave", "run"],
        "run/1.png": ["run"],
    }
    assert "4.png" in caplog.text and "broken.jpg" in caplog.text
    with pytest.raises(HOIError, match="no boxes"):
        read_annotations(tmp_path)


def test_the_splits_of_a_data_set_are_not_taken_for_activities(folder):
    with pytest.raises(HOIError, match="found only images"):
        read_annotations(folder, need_boxes=False)
