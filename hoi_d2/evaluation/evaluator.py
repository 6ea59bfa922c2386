"""The Detectron2 evaluator for every protocol."""

import json
import logging
from collections import OrderedDict
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from hoi_d2.data.catalog import get_annotations
from hoi_d2.data.formats import write_jsonl
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.protocols import build_protocol
from hoi_d2.evaluation.results import Evaluation
from hoi_d2.evaluation.scoring import score_predictions
from hoi_d2.evaluation.text import format_results
from hoi_d2.files import PathLike, write_atomically
from hoi_d2.structures import HOIRecord
from hoi_d2.structures.interactions import to_record

logger = logging.getLogger(__name__)


class HOIEvaluator(DatasetEvaluator):
    """
    Scores the interactions of each output by the protocol of a registered data set.

    Args:
        output_dir: gets `predictions.jsonl` and `per_class.json`.
        ground_truth_boxes: the model was given the boxes; adds "top_verb_accuracy".
        variant: for HICO-DET, "official" or the port "qpic", "ppdm" or "upt".
        per_class: also return each class's AP and recall.

    Attributes:
        evaluation: the last full result, in the main process.
    """

    def __init__(
        self,
        dataset_name: str,
        output_dir: PathLike | None = None,
        *,
        ground_truth_boxes: bool = False,
        variant: str = "official",
        per_class: bool = False,
    ) -> None:
        self._name = dataset_name
        self._output_dir = output_dir
        self._ground_truth_boxes = ground_truth_boxes
        self._variant = variant
        self._per_class = per_class
        self._annotations = annotations = get_annotations(dataset_name)
        build_protocol(annotations, variant)  # A wrong variant should fail before inference.
        names = (record.file_name for record in annotations.records)
        self._file_names = dict(zip(annotations.image_ids, names, strict=True))
        self.evaluation: Evaluation | None = None
        self.reset()

    def reset(self) -> None:
        self._predictions: dict[str, HOIRecord] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        """Each input has an "image_id", and each output is in the photo's own pixels."""
        for entry, output in zip(inputs, outputs, strict=True):
            if (name := self._file_names.get(entry["image_id"])) is None:
                raise HOIError(f"The data set {self._name} has no image {entry['image_id']!r}.")
            self._predictions[name] = to_record(output).replace(file_name=name, attention=None)

    def evaluate(self) -> dict[str, dict[str, float]]:
        """`{section: {metric: points}}` in the main process, and nothing in the others."""
        shares = comm.gather(self._predictions)
        if not comm.is_main_process():
            return {}
        merged = {name: record for share in shares for name, record in share.items()}
        predictions = [merged[name] for name in sorted(merged)]
        # Written first, so that a fault in scoring does not cost the inference.
        if self._output_dir is not None:
            write_jsonl(Path(self._output_dir) / "predictions.jsonl", predictions)
        self.evaluation = score_predictions(
            self._annotations,
            predictions,
            variant=self._variant,
            ground_truth_boxes=self._ground_truth_boxes,
            ignore_unknown=True,
            source="The model's output",
        )
        if self._output_dir is not None:
            per_class = json.dumps(self.evaluation.per_class(), indent=1)
            write_atomically(Path(self._output_dir) / "per_class.json", per_class)
        logger.info("%s\n%s", self._name, format_results(self.evaluation, per_class=False))
        return OrderedDict(self.evaluation.metrics(self._per_class))
