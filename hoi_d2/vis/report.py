"""An evaluation as one self-contained HTML page."""

from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from hoi_d2.data.annotations import photo_path
from hoi_d2.data.images import fitted_size, read_photo
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.analysis import Analysis, Cause, Mistake
from hoi_d2.evaluation.precision import Curve
from hoi_d2.evaluation.results import Evaluation
from hoi_d2.evaluation.text import summary_rows
from hoi_d2.files import PathLike, atomic_path
from hoi_d2.structures import NO_OBJECT, HOIRecord, box_iou
from hoi_d2.vis.gallery import picture_url, template

_FIGURES_PER_CAUSE = 4
_MAX_MISTAKES_TRIED = 20_000
_PICTURE_SIDE = 480

_CAUSES = {
    Cause.PERSON_BOX: ("Person box", "The object is annotated, but the person's box fits nobody."),
    Cause.OBJECT_BOX: ("Object box", "The person is annotated, but the object is not."),
    Cause.BOTH_BOXES: ("Both boxes", "Neither box fits an annotated one."),
    Cause.PAIRING: ("Pairing", "Both boxes are annotated, but do not go together in this way."),
    Cause.VERB: ("Verb", "The pair is annotated, with other verbs."),
    Cause.DUPLICATE: ("Duplicate", "A better-scoring detection found this interaction already."),
    Cause.MISSED: ("Missed", "No detection finds the annotated pair, at any score."),
    Cause.NOT_ANNOTATED: ("Class absent", "The class has no annotated pair, and counts as AP 0."),
}


def write_report(path: PathLike, evaluation: Evaluation, images: PathLike | None = None) -> None:
    """With `images`, the folder of the annotated photos, the worst mistakes are drawn too."""
    analysis, main = Analysis(evaluation), evaluation.main
    losses, margins = analysis.losses(), analysis.margins()
    lost = {cause: next(iter(main.means(losses[:, cause]).values())) for cause in _CAUSES}
    if not lost[Cause.NOT_ANNOTATED]:
        del lost[Cause.NOT_ANNOTATED]

    summary = summary_rows(evaluation)
    for row in summary[: len(margins)]:
        row["margin"] = margins[row["Metric"]]
    tables = []
    for result in evaluation.tasks.values():
        rows = result.rows()
        for label, (row, curve) in enumerate(zip(rows, result.curves, strict=True)):
            row["curve"] = _outline(curve)
            if result is main and curve.positives and losses[label].max() > 1e-9:
                row["cause"] = _CAUSES[Cause(int(losses[label].argmax()))][0]
        tables.append({"title": result.task.title, "rows": rows})

    notes = list(evaluation.notes)
    gallery = {} if images is None else _gallery(evaluation, analysis, images, notes)
    page = template("report.html").render(
        title=evaluation.protocol.title,
        annotations=evaluation.protocol.annotations.source,
        predictions=evaluation.alignment.source,
        photos=len(evaluation.alignment.truth),
        pairs=int(main.positives.sum()),
        summary=summary,
        extras=evaluation.extras,
        notes=notes,
        causes=_CAUSES,
        lost=sorted(lost.items(), key=lambda item: -item[1]),
        tables=tables,
        gallery=gallery,
        has_photos=images is not None,
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, "utf-8", errors="replace")


def _outline(curve: Curve) -> str:
    """The area under the interpolated curve, as an SVG path in a 100 x 100 box."""
    if not len(curve.hits):
        return ""
    right = np.rint(100 * curve.hits / curve.positives).astype(int)
    top = np.rint(100 - 100 * curve.envelope).astype(int)
    ends = np.flatnonzero(np.diff(top, append=-1))
    return "M0 100" + "".join(f"V{top[end]}H{right[end]}" for end in ends) + "V100Z"


def _gallery(
    evaluation: Evaluation, analysis: Analysis, images: PathLike, notes: list[str]
) -> dict[Cause, list[dict[str, Any]]]:
    """Draw each cause's worst mistakes, at most one a photo. Unreadable photos add to `notes`."""
    truth = evaluation.alignment.truth
    gallery: dict[Cause, list[dict[str, Any]]] = {}
    used: set[int] = set()
    unreadable = []
    for cause in map(Cause, range(Cause.MISSED + 1)):
        for mistake in islice(analysis.worst(cause), _MAX_MISTAKES_TRIED):
            if len(gallery.get(cause, ())) == _FIGURES_PER_CAUSE:
                break
            if mistake.photo in used:
                continue
            path = photo_path(images, truth[mistake.photo].file_name)
            used.add(mistake.photo)
            try:
                pixels = read_photo(path, exif=evaluation.protocol.annotations.exif)
            except HOIError as problem:
                unreadable.append(problem)
                continue
            gallery.setdefault(cause, []).append(_figure(evaluation, mistake, pixels))
    if unreadable:
        notes.append(f"Mistakes on {len(unreadable):,} photos are not drawn. {unreadable[0]}")
    return gallery


def _figure(evaluation: Evaluation, mistake: Mistake, pixels: np.ndarray) -> dict[str, Any]:
    truth = evaluation.alignment.truth[mistake.photo]
    found = evaluation.alignment.found[mistake.photo]
    row = np.array([mistake.row])
    if mistake.cause == Cause.MISSED:
        truth = truth.select_interactions(row)
        found = _nearest(found, truth, 2)
    else:
        found = found.select_interactions(row)
        truth = _nearest(truth, found, 4)
    return {
        "photo": truth.file_name,
        "name": evaluation.main.task.classes[mistake.label],
        "predicted": _picture(pixels, found),
        "annotated": _picture(pixels, truth),
    }


def _nearest(record: HOIRecord, focus: HOIRecord, count: int) -> HOIRecord:
    """The `count` interactions of `record` that are most like the single one in `focus`."""
    people = box_iou(record.boxes[record.subjects], focus.boxes[focus.subjects])
    things = box_iou(record.boxes[record.objects], focus.boxes[focus.objects])
    things[(record.objects == NO_OBJECT) | (focus.objects == NO_OBJECT)] = 0
    same_verb = record.vocabulary.ids_in(focus.vocabulary)[1][record.actions] == focus.actions
    scores = 0 if record.scores is None else record.scores
    closeness = people + things + same_verb / 2 + scores / 4
    return record.select_interactions(np.argsort(-closeness, kind="stable")[:count])


def _picture(pixels: np.ndarray, record: HOIRecord) -> str:
    photo = Image.fromarray(pixels)
    record = record.replace(width=photo.width, height=photo.height)
    return picture_url(photo.resize(fitted_size(*photo.size, _PICTURE_SIDE)), record)
