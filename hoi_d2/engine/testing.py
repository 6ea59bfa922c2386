"""Running a model over the test sets of a config."""

from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetMapper, build_detection_test_loader
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm
from torch import nn
from torch.utils.data import DataLoader

from hoi_d2.data.loading import Mapped, load_detection_entries, load_entries, raise_errors
from hoi_d2.engine.caching import build_mapper
from hoi_d2.evaluation.evaluator import HOIEvaluator
from hoi_d2.modeling import HOIRCNN

Results = dict[str, Any]


class TestSet:
    """One data set, prepared once and evaluated any number of times."""

    __test__ = False

    def __init__(self, cfg: CfgNode, model: nn.Module, name: str, store: bool = False) -> None:
        """`store` caches the outputs of frozen stages."""
        self.model = model
        output_dir = Path(cfg.OUTPUT_DIR, "inference", name)
        self.evaluator: DatasetEvaluator
        if not isinstance(model, HOIRCNN):
            self.loader = build_detection_test_loader(
                load_detection_entries(name, training=False),
                mapper=DatasetMapper(cfg, False),
                num_workers=cfg.DATALOADER.NUM_WORKERS,
            )
            self.evaluator = COCOEvaluator(name, output_dir=str(output_dir))
            return
        boxes_only = name in cfg.DATASETS.BOXES_ONLY
        entries = load_entries(name, model.vocabulary, training=False, boxes_only=boxes_only)
        mapper = build_mapper(cfg, model, entries, training=False, store=store)
        mapper.given_boxes |= boxes_only
        self.loader = DataLoader(
            Mapped(entries[comm.get_rank() :: comm.get_world_size()], mapper),
            batch_size=cfg.TEST.IMS_PER_BATCH,
            collate_fn=list,
            num_workers=cfg.DATALOADER.NUM_WORKERS if mapper.needs_image and not boxes_only else 0,
            pin_memory=model.device.type == "cuda",
        )
        self.evaluator = HOIEvaluator(name, output_dir, ground_truth_boxes=mapper.given_boxes)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return map(raise_errors, self.loader)

    def evaluate(self) -> Results:
        """`{task: {metric: points}}` in the main process, and nothing in the others."""
        return inference_on_dataset(self.model, self, self.evaluator)


def evaluate_all(test_sets: dict[str, TestSet]) -> Results:
    """As in Detectron2, results stand under their data set's name only if there are several."""
    results = OrderedDict((name, test_set.evaluate()) for name, test_set in test_sets.items())
    return next(iter(results.values())) if len(results) == 1 else results
