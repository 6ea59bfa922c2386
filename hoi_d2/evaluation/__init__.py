"""Scoring predictions against annotations. Only `evaluator` needs torch."""

from hoi_d2.evaluation.results import Evaluation
from hoi_d2.evaluation.scoring import main_metric, score_predictions
from hoi_d2.evaluation.submissions import read_predictions, write_submission
from hoi_d2.evaluation.text import format_results

__all__ = [
    "Evaluation",
    "format_results",
    "main_metric",
    "read_predictions",
    "score_predictions",
    "write_submission",
]
