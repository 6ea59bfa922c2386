"""An evaluation as one self-contained HTML page."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from hoi_d2.evaluation.analysis import Analysis, Cause
from hoi_d2.evaluation.precision import Curve
from hoi_d2.evaluation.results import Evaluation
from hoi_d2.evaluation.text import summary_rows
from hoi_d2.files import PathLike, atomic_path
from hoi_d2.vis.report_gallery import draw_mistakes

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
    gallery: dict[Cause, list[dict[str, Any]]] = {}
    if images is not None:
        gallery = draw_mistakes(evaluation, analysis, Path(images), notes)
    template = (files("hoi_d2.vis") / "report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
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
    if not len(curve.found):
        return ""
    right = np.rint(100 * curve.found / curve.positives).astype(int)
    top = np.rint(100 - 100 * curve.envelope).astype(int)
    ends = np.flatnonzero(np.diff(top, append=-1))
    return "M0 100" + "".join(f"V{top[end]}H{right[end]}" for end in ends) + "V100Z"
