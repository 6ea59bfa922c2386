"""Human-object interaction detection for Detectron2.

Names load on first use, so that scoring and `--help` do not wait for torch.
"""

from importlib import import_module
from typing import Any

from hoi_d2.environment import prepare_process, require_detectron2

__version__ = "0.2.0"

prepare_process()

_NEEDS_DETECTRON2 = {
    "add_hoi_config": "hoi_d2.config",
    "register_hoi_dataset": "hoi_d2.data.catalog",
    "to_record": "hoi_d2.structures.interactions",
    "HOIEvaluator": "hoi_d2.evaluation.evaluator",
    "HOIMapper": "hoi_d2.data.mapper",
    "HOIPredictor": "hoi_d2.inference.predictor",
    "HOITrainer": "hoi_d2.engine.trainer",
    "HOIVisualizer": "hoi_d2.vis.visualizer",
}
_MODULES = {
    **_NEEDS_DETECTRON2,
    "record_of_boxes": "hoi_d2.data.given_boxes",
    "HOIError": "hoi_d2.errors",
    "HOIRecord": "hoi_d2.structures",
    "Vocabulary": "hoi_d2.structures",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _NEEDS_DETECTRON2:
        require_detectron2()
    return getattr(import_module(_MODULES[name]), name)
