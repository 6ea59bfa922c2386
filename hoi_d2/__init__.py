"""Human-object interaction detection for Detectron2.

Names load on first use, so that scoring and `--help` do not wait for torch.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

# PyTorch's idle OpenMP threads would otherwise spin for 200 ms on cores that the runtime needs.
os.environ.setdefault("KMP_BLOCKTIME", "1")

_NEEDS_DETECTRON2 = {
    "add_hoi_config": "hoi_d2.config",
    "register_hoi_dataset": "hoi_d2.data.catalog",
    "HOIEvaluator": "hoi_d2.evaluation.evaluator",
    "HOIPredictor": "hoi_d2.engine.predictor",
    "HOITrainer": "hoi_d2.engine.trainer",
    "HOIVisualizer": "hoi_d2.vis.visualizer",
}
_HOMES = {
    **_NEEDS_DETECTRON2,
    "HOIError": "hoi_d2.errors",
    "HOIRecord": "hoi_d2.structures",
    "Vocabulary": "hoi_d2.structures",
}
__all__ = list(_HOMES)

DETECTRON2_ADVICE = (
    "hoi_d2 needs Detectron2, which has no official PyPI release. Install it with "
    "`conda install -c conda-forge detectron2`, or build it as described at "
    "https://detectron2.readthedocs.io/tutorials/install.html"
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _NEEDS_DETECTRON2 and find_spec("detectron2") is None:
        raise ModuleNotFoundError(DETECTRON2_ADVICE, name="detectron2")
    return getattr(import_module(_HOMES[name]), name)
