"""`hoi-d2 evaluate`: score any model's predictions. Needs no model, no photos and no torch."""

import json
from pathlib import Path

import click

from hoi_d2.cli.file_options import (
    EXISTING_FOLDER,
    FILE_OR_FOLDER,
    check_output,
    coco_instances_option,
    echo,
    overwrite_option,
    split_option,
    writing_into,
)
from hoi_d2.errors import HOIError

CACHE_FILES = [f"detections_{number:02}.mat" for number in range(1, 81)]


@click.command()
@click.option("--annotations", required=True, type=FILE_OR_FOLDER, help="In any supported format.")
@click.option(
    "--predictions",
    required=True,
    type=FILE_OR_FOLDER,
    help="JSON Lines, HICO-DET .mat caches or their folder, a V-COCO pickle or HOI-A JSON.",
)
@coco_instances_option
@click.option("--json", "as_json", is_flag=True, help="Print {task: {metric: points}}.")
@click.option("--per-class", is_flag=True, help="Also give the AP and recall of every class.")
@click.option(
    "--variant",
    type=click.Choice(["official", "qpic", "ppdm", "upt"], case_sensitive=False),
    default="official",
    show_default=True,
    help="HICO-DET: score as this paper's evaluator does.",
)
@click.option(
    "--zero-shot",
    type=click.Choice(["rf_uc", "nf_uc", "uo", "uv"], case_sensitive=False),
    help="HICO-DET: also give the means over this split's unseen and seen classes.",
)
@click.option(
    "--protocol",
    type=click.Choice(["hico", "vcoco", "pairs", "hoia"]),
    help="The rules to score by.  [default: those of the annotations]",
)
@split_option
@click.option(
    "--ground-truth-boxes", is_flag=True, help="The model was given the boxes: add its accuracy."
)
@click.option(
    "--ignore-unknown", is_flag=True, help="Leave out photos and classes that are not annotated."
)
@click.option(
    "--report",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write DIR/report.html, with curves and an analysis of the mistakes.",
)
@click.option(
    "--images", type=EXISTING_FOLDER, help="The photos, for the report or for Open Images."
)
@click.option(
    "--submission",
    type=click.Path(path_type=Path),
    help="Write the official evaluator's input: a folder (HICO-DET), .pkl (V-COCO), .json (HOI-A).",
)
@overwrite_option
def evaluate(
    annotations: Path,
    predictions: Path,
    coco_instances: Path | None,
    as_json: bool,
    per_class: bool,
    variant: str,
    zero_shot: str | None,
    protocol: str | None,
    split: str,
    ground_truth_boxes: bool,
    ignore_unknown: bool,
    report: Path | None,
    images: Path | None,
    submission: Path | None,
    overwrite: bool,
) -> None:
    """Score predictions by the official protocol of their data set."""
    from hoi_d2.data.activity_boxes import no_interactions
    from hoi_d2.data.formats import read_annotations
    from hoi_d2.evaluation import (
        format_results,
        read_predictions,
        score_predictions,
        write_submission,
    )

    if images and not report and not (annotations.is_dir() or ".csv" in annotations.name.lower()):
        raise click.UsageError("--images is for the report. Add --report DIR.")
    inputs = annotations, predictions, coco_instances

    truth = read_annotations(annotations, coco_instances, split=split, images=images)
    if not truth.vocabulary.actions:
        raise HOIError(no_interactions(truth, images))
    if protocol:
        truth = truth.scored_by(protocol)
    if zero_shot:
        truth = truth.zero_shot(zero_shot)
    evaluation = score_predictions(
        truth,
        read_predictions(predictions, truth),
        variant=variant,
        ground_truth_boxes=ground_truth_boxes,
        ignore_unknown=ignore_unknown,
        source=str(predictions),
    )
    if as_json:
        click.echo(json.dumps(evaluation.metrics(per_class)))
    else:
        echo(format_results(evaluation, per_class or None, notes=False))
    for note in evaluation.notes:
        echo(f"Note: {note}", err=True)

    if submission and evaluation.protocol.annotations.protocol == "hico":
        with writing_into(submission, CACHE_FILES, inputs, overwrite):
            write_submission(submission, evaluation)
    elif submission:
        check_output(submission, inputs, overwrite)
        write_submission(submission, evaluation)
    if report:
        from hoi_d2.vis.report import write_report

        with writing_into(report, ["report.html"], inputs, overwrite):
            write_report(report := report / "report.html", evaluation, images or truth.photos)
    for path in filter(None, (submission, report)):
        echo(f"Wrote {path}", err=True)
