"""Results as tables for a terminal."""

from typing import Any

from tabulate import tabulate

from hoi_d2.evaluation.results import Evaluation

_MAX_CLASSES_BY_DEFAULT = 40


def summary_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """A row for each reported mean, in points."""
    return [
        {
            "Setting": result.task.title,
            "Metric": name,
            "mAP": value,
            "Recall": result.means(result.recall)[name],
            "Classes": len(result.groups[name]),
        }
        for result in evaluation.tasks.values()
        for name, value in result.means(result.ap).items()
    ]


def format_results(
    evaluation: Evaluation, per_class: bool | None = None, notes: bool = True
) -> str:
    """The means and, if `per_class`, each class. By default, classes are listed if they are few."""
    main = evaluation.main
    photos, pairs = len(evaluation.alignment.truth), main.positives.sum()
    parts = [f"{evaluation.protocol.title}: {photos:,} photos, {pairs:,} annotated pairs"]
    if per_class or (per_class is None and len(main.curves) <= _MAX_CLASSES_BY_DEFAULT):
        headers = ["Class", "AP", "Recall", "Annotated", "Predicted"]
        rows = [dict(zip(headers, row.values(), strict=True)) for row in main.rows()]
        if len(evaluation.tasks) > 1:
            parts.append(f"{main.task.title}, by class:")
        parts.append(_table(rows))
    parts.append(_table(summary_rows(evaluation)))
    parts.extend(f"{name}: {value:.2f}" for name, value in evaluation.extras.items())
    parts.extend(f"Note: {note}" for note in evaluation.notes if notes)
    return "\n\n".join(parts)


def _table(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "No classes."
    # The first column holds names, which must not be read as numbers.
    return tabulate(rows, "keys", floatfmt=".2f", missingval="-", disable_numparse=[0])
