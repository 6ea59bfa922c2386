"""Files of predictions: our JSON Lines, and what the official evaluators take."""

from pathlib import Path

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import hoia_vocabulary
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.jsonl import read_jsonl
from hoi_d2.data.formats.reading import is_jsonl, top_keys
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.protocols.hico import HicoProtocol
from hoi_d2.evaluation.protocols.vcoco import VcocoProtocol
from hoi_d2.evaluation.results import Evaluation
from hoi_d2.evaluation.submissions.hico import read_caches, write_caches
from hoi_d2.evaluation.submissions.hoia import read_hoia, write_hoia
from hoi_d2.evaluation.submissions.plain_pickle import load_plain_pickle
from hoi_d2.evaluation.submissions.vcoco import vcoco_records, write_vcoco_pickle
from hoi_d2.files import PathLike
from hoi_d2.structures import HOIRecord

__all__ = ["read_predictions", "write_submission"]


def read_predictions(path: PathLike, annotations: Annotations) -> list[HOIRecord]:
    """
    Args:
        path: JSON Lines or the folder that holds `predictions.jsonl`; HICO-DET's `.mat` caches or
            their folder; a V-COCO pickle, or the same list as JSON; or HOI-A's JSON.
        annotations: the official files name photos by position or id, which these resolve.
    """
    path = Path(path)
    if (path / "predictions.jsonl").is_file():
        path = path / "predictions.jsonl"
    file = DataFile(path)
    if path.is_dir() or file.suffix == ".mat":
        return read_caches(path, annotations)
    if file.suffix in (".pkl", ".pickle"):
        return vcoco_records(file, load_plain_pickle(file), annotations)
    if is_jsonl(file):
        return read_jsonl(file, need_scores=True).finish()[0]
    if isinstance(file.outline, list) and (not file.outline or "image_id" in top_keys(file)):
        return vcoco_records(file, file.decode(list), annotations)
    if isinstance(file.outline, list) and "hoi_prediction" in top_keys(file):
        return read_hoia(file, annotations)
    raise file.error(
        "predictions are JSON Lines (one record a line), HICO-DET .mat caches, a V-COCO pickle "
        "or HOI-A's JSON with `hoi_prediction`"
    )


def write_submission(path: PathLike, evaluation: Evaluation) -> None:
    """Write the predictions as the benchmark's official evaluator takes them."""
    if isinstance(evaluation.protocol, HicoProtocol):
        write_caches(Path(path), evaluation.protocol)
    elif isinstance(evaluation.protocol, VcocoProtocol):
        write_vcoco_pickle(path, evaluation.protocol)
    elif evaluation.protocol.vocabulary == hoia_vocabulary():
        write_hoia(path, evaluation.alignment)
    else:
        raise HOIError("Submission files exist for HICO-DET, official V-COCO and HOI-A.")
