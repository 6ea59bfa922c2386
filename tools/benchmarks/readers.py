"""Reading other tools' boxes through `data convert`, at a usual size and at ten times that."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.measuring import Row, row, run_command

SIZES, BOXES = (2_000, 20_000), 8
NAMES = "person", "cup"
CORNERS = "<xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax>"


def write_files(folder: Path, count: int) -> dict[str, Path]:
    """The same boxes in each format."""
    for name in "images", "labels", "voc":
        (folder / name).mkdir()
    Image.new("RGB", (64, 64)).save(photo := folder / "photo.jpg")
    (folder / "labels/classes.txt").write_text("\n".join(NAMES))
    labels, photos = [row % len(NAMES) for row in range(BOXES)], range(count)
    things = "".join(
        f"<object><name>{NAMES[n]}</name><bndbox>{CORNERS}</bndbox></object>" for n in labels
    )
    for number in photos:
        (folder / f"images/{number}.jpg").hardlink_to(photo)
        (folder / f"labels/{number}.txt").write_text("".join(f"{n} .5 .5 .2 .2\n" for n in labels))
        head = f"<filename>{number}.jpg</filename><size><width>64</width><height>64</height></size>"
        (folder / f"voc/{number}.xml").write_text(f"<annotation>{head}{things}</annotation>")
    coco = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 64} for n in photos],
        "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
        "annotations": [
            {"id": n * BOXES + row, "image_id": n, "category_id": label, "bbox": [1, 2, 30, 40]}
            for n in photos
            for row, label in enumerate(labels)
        ],
    }
    (folder / "coco.json").write_text(json.dumps(coco))
    boxes = "".join(f'<box label="{NAMES[n]}" xtl="1" ytl="2" xbr="30" ybr="40"/>' for n in labels)
    images = "".join(
        f'<image name="{n}.jpg" width="64" height="64">{boxes}</image>' for n in photos
    )
    (folder / "cvat.xml").write_text(f"<annotations><version>1.1</version>{images}</annotations>")
    paths = {"COCO": "coco.json", "Pascal VOC": "voc", "YOLO": "labels", "CVAT": "cvat.xml"}
    return {name: folder / path for name, path in paths.items()}


def run(_: Path) -> Iterator[Row]:
    for count in SIZES:
        with TemporaryDirectory() as folder:
            for name, path in write_files(Path(folder), count).items():
                options = "--images", Path(folder, "images"), "--overwrite"
                elapsed, _peak = run_command(
                    "data", "convert", path, f"{folder}/out.jsonl", *options
                )
                yield row(f"Converting {count:,} photos' boxes from {name}", elapsed, "s", "linear")
