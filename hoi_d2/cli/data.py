"""`hoi-d2 data`: convert, check and draw annotation files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hoi_d2.cli.file_options import (
    EXISTING_FOLDER,
    FILE_OR_FOLDER,
    activity_boxes_option,
    check_output,
    coco_instances_option,
    echo,
    images_option,
    overwrite_option,
    split_option,
    writing_into,
)
from hoi_d2.errors import HOIError

if TYPE_CHECKING:
    from hoi_d2.data.annotations import Annotations
    from hoi_d2.structures import HOIRecord


@click.group()
def data() -> None:
    """Convert, check and draw annotations."""


@data.command()
@click.argument("source", metavar="INPUT", type=FILE_OR_FOLDER)
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--to",
    type=click.Choice(["jsonl", "ppdm", "label-studio"]),
    help="The format to write.  [default: jsonl for a .jsonl name]",
)
@click.option("--images", type=EXISTING_FOLDER, help="The photos: gives sizes that INPUT lacks.")
@click.option("--threshold", type=float, help="Of predictions, keep those that score this much.")
@click.option(
    "--url-prefix",
    help="Label Studio: what comes before a file name in a photo's address.  "
    "[default: local files, in a folder named like --images]",
)
@click.option("--verb", "verbs", multiple=True, help="Label Studio: a further verb to offer.")
@click.option("--object", "objects", multiple=True, help="Label Studio: a further object to offer.")
@activity_boxes_option
@coco_instances_option
@split_option
@overwrite_option
def convert(
    source: Path,
    output: Path,
    to: str | None,
    images: Path | None,
    threshold: float | None,
    url_prefix: str | None,
    verbs: tuple[str, ...],
    objects: tuple[str, ...],
    activity_boxes: tuple[str, ...] | None,
    coco_instances: Path | None,
    split: str,
    overwrite: bool,
) -> None:
    """
    Write annotations or predictions in another format. That of INPUT is recognised.

    For Label Studio, predictions become pre-annotations, and the labelling config is written
    beside OUTPUT, ending in .xml.
    """
    from hoi_d2.data.activity_boxes import boxes_as_activities
    from hoi_d2.data.formats import read_annotations, write_jsonl, write_label_studio, write_ppdm
    from hoi_d2.data.formats.label_studio_writer import local_files_prefix

    if to is None and not output.name.lower().endswith((".jsonl", ".jsonl.gz")):
        raise click.UsageError(f"Say with --to which format {output.name} should have.")
    outputs = [output, output.with_suffix(".xml")] if to == "label-studio" else [output]
    if len(set(outputs)) < len(outputs):
        raise click.UsageError("The tasks are JSON. Give OUTPUT a name that ends in .json.")
    check_output(output, [source, coco_instances], overwrite)

    annotations = read_annotations(
        source, coco_instances, split=split, keep_scores=True, images=images
    )
    if activity_boxes:
        annotations = boxes_as_activities(annotations, activity_boxes)
    images = images or annotations.photos
    records = annotations.records
    if threshold is not None:
        records = [record.above(threshold) for record in records]
    if images:
        records = [_with_size(record, images, annotations.exif) for record in records]
    annotations = annotations.replace(records=records)
    if to == "label-studio":
        prefix = local_files_prefix(images) if url_prefix is None else url_prefix
        with writing_into(output.parent, [outputs[1].name], [source], overwrite):
            write_label_studio(
                output, outputs[1], annotations, prefix, objects=objects, verbs=verbs
            )
    elif to == "ppdm":
        write_ppdm(output, annotations)
    else:
        write_jsonl(output, records)
    echo(f"Wrote {' and '.join(map(str, outputs))}: {_totals(annotations)}")


def _with_size(record: "HOIRecord", images: Path, exif: bool) -> "HOIRecord":
    from hoi_d2.data.annotations import photo_path
    from hoi_d2.data.images import photo_size

    if record.width and record.height:
        return record
    width, height = photo_size(photo_path(images, record.file_name), exif=exif)
    return record.replace(width=width, height=height)


def _totals(annotations: "Annotations") -> str:
    records = annotations.records
    boxes, negatives = sum(len(r.boxes) for r in records), sum(not len(r) for r in records)
    return (
        f"{len(records):,} photos ({negatives:,} without interactions), {boxes:,} boxes, "
        f"{sum(map(len, records)):,} interactions"
    )


@data.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE_OR_FOLDER)
@click.option(
    "--images",
    multiple=True,
    type=EXISTING_FOLDER,
    help="The photos: one folder for all files, or one for each.",
)
@coco_instances_option
@split_option
def check(
    files: tuple[Path, ...], images: tuple[Path, ...], coco_instances: Path | None, split: str
) -> None:
    """
    Count the classes of annotation files, and list what is wrong with them.

    Give all splits at once, to find photos that they share. The exit status is 1 after an error.
    """
    from tabulate import tabulate

    from hoi_d2.data.check import check_dataset, class_counts

    if len(images) not in (0, 1, len(files)):
        raise click.UsageError("Give --images once, or once for each FILE.")
    folders = images * len(files) if len(images) == 1 else images
    findings = check_dataset(files, folders, coco_instances, split)

    for annotations in findings.splits:
        echo(f"{annotations.source}: {_totals(annotations)}")
    sources = [annotations.source for annotations in findings.splits]
    by_kind = zip(*map(class_counts, findings.splits), strict=True)
    for title, counts in zip(("Boxes", "Interactions"), by_kind, strict=False):
        names = sorted(set().union(*counts), key=lambda name: (-counts[0][name], name))
        if rows := [[name, *(count[name] for count in counts)] for name in names]:
            echo("\n" + tabulate(rows, [title, *sources], disable_numparse=[0]))
    echo("")
    for kind, messages in (("Warning", findings.warnings), ("Error", findings.errors)):
        for message in messages:
            echo(f"{kind}: {message}")
    is_checked = images or all(annotations.photos for annotations in findings.splits)
    unchecked = "" if is_checked else " The photos were not checked: add --images."
    echo(f"Errors: {len(findings.errors):,}. Warnings: {len(findings.warnings):,}.{unchecked}")
    sys.exit(bool(findings.errors))


@data.command()
@click.argument("file", type=FILE_OR_FOLDER)
@images_option
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="output/show",
    show_default=True,
    help="Where to write the pictures.",
)
@click.option("--verb", help="Only photos with this verb.")
@click.option("--object", "thing", help="Only photos with a box of this class.")
@click.option("--photo", metavar="PATTERN", default="*", help="Only such file names: 'day1/*'.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="The most photos to draw; 0 for all.",
)
@coco_instances_option
@split_option
@overwrite_option
def show(
    file: Path,
    images: Path | None,
    output: Path,
    verb: str | None,
    thing: str | None,
    photo: str,
    limit: int,
    coco_instances: Path | None,
    split: str,
    overwrite: bool,
) -> None:
    """Draw annotations or predictions on their photos."""
    from hoi_d2.data.annotations import photo_path
    from hoi_d2.data.formats import read_annotations
    from hoi_d2.inference.output_folder import picture_names
    from hoi_d2.vis.browsing import matches, save_picture

    annotations = read_annotations(
        file, coco_instances, split=split, keep_scores=True, images=images, need_boxes=False
    )
    images = images or annotations.find_photos()
    matching = [record for record in annotations.records if matches(record, verb, thing, photo)]
    if not matching:
        raise HOIError(f"No photo of {file} fits. `hoi-d2 data check` lists its classes.")
    records = matching[: limit or None]
    pictures = picture_names((record.file_name, ".jpg") for record in records)
    photos = [photo_path(images, record.file_name) for record in annotations.records]

    drawn = 0
    with writing_into(output, pictures, [file, *photos], overwrite):
        for record, picture in zip(records, pictures, strict=True):
            original = photo_path(images, record.file_name)
            try:
                save_picture(output / picture, original, record, annotations.exif)
                drawn += 1
            except HOIError as problem:
                echo(f"Error: {problem}", err=True)
    echo(f"Drew {drawn:,} of {len(matching):,} photos in {output}")
    sys.exit(drawn < len(records))
