"""Running a model over the test sets of a config."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from detectron2.config import CfgNode
from detectron2.evaluation import inference_on_dataset
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from torch import nn

from hoi_d2.data.catalog import get_annotations
from hoi_d2.distributed import in_main_process
from hoi_d2.evaluation import main_metric
from hoi_d2.inference.output_folder import OutputFolder

Results = dict[str, Any]

_HOI_FILES = "predictions.jsonl", "per_class.json"
_COCO_FILES = "instances_predictions.pth", "coco_instances_results.json"


def inference_folder(cfg: CfgNode, dataset_name: str) -> Path:
    return Path(cfg.OUTPUT_DIR, "inference", dataset_name)


@dataclass
class TestSet:
    """One data set, prepared once and evaluated any number of times."""

    name: str
    loader: Any
    evaluator: Any
    folder: OutputFolder
    results: Results = field(default_factory=dict)

    @classmethod
    def build(cls, trainer_class: Any, cfg: CfgNode, name: str) -> Self:
        path = inference_folder(cfg, name)
        # Release 0.1 kept no ledger, and always wrote one of these pairs whole.
        pairs = [p for p in (_HOI_FILES, _COCO_FILES) if all((path / f).exists() for f in p)]
        folder = OutputFolder(path, "test", [file for pair in pairs for file in pair])
        in_main_process(lambda: folder.check(_HOI_FILES + _COCO_FILES))
        loader = trainer_class.build_test_loader(cfg, name)
        return cls(name, loader, trainer_class.build_evaluator(cfg, name), folder)

    def evaluate(self, model: nn.Module) -> Results:
        """`{task: {metric: points}}` in the main process, and nothing in the others."""
        is_main = comm.is_main_process()
        with self.folder.writing(_HOI_FILES + _COCO_FILES) if is_main else nullcontext():
            self.results = inference_on_dataset(model, self.loader, self.evaluator)
        return self.results

    def main_score(self) -> float:
        metric = "bbox/AP" if "bbox" in self.results else main_metric(get_annotations(self.name))
        return float(flatten_results_dict(self.results)[metric])


def evaluate_all(model: nn.Module, test_sets: Sequence[TestSet]) -> Results:
    """As in Detectron2, results stand under their data set's name only if there are several."""
    results = OrderedDict((test_set.name, test_set.evaluate(model)) for test_set in test_sets)
    return next(iter(results.values())) if len(results) == 1 else results
