"""Which vocabulary a model has, and the file that keeps it beside the weights."""

from pathlib import Path

import msgspec
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

from hoi_d2.data.builtin import hico_vocabulary, vcoco_pair_vocabulary, vcoco_vocabulary
from hoi_d2.data.catalog import get_annotations
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, write_atomically
from hoi_d2.structures import Vocabulary

VOCABULARY_FILE = "vocabulary.json"
DATASET_PREFIX, MODEL_PREFIX = "dataset:", "hoi://"
_BUILTIN = {
    "hico": hico_vocabulary,
    "vcoco": vcoco_vocabulary,
    "vcoco_pairs": vcoco_pair_vocabulary,
}


def write_vocabulary(path: PathLike, vocabulary: Vocabulary) -> None:
    write_atomically(path, vocabulary.to_json() + b"\n")


def read_vocabulary(path: PathLike) -> Vocabulary:
    try:
        return msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=Vocabulary)
    except (msgspec.MsgspecError, ValueError) as error:
        raise HOIError(f"{path} is not a vocabulary file: {error}") from error


def vocabulary_of_weights(weights: str) -> Vocabulary | None:
    """The vocabulary that a training run left beside a weights file."""
    local = PathManager.get_local_path(weights) if weights.startswith(MODEL_PREFIX) else weights
    path = Path(local).parent / VOCABULARY_FILE
    return read_vocabulary(path) if weights and path.is_file() else None


def configured_vocabulary(cfg: CfgNode) -> Vocabulary:
    """`MODEL.HOI.VOCABULARY`, or else that of the weights, or else that of the first data set."""
    if (name := cfg.MODEL.HOI.VOCABULARY).startswith(DATASET_PREFIX):
        return get_annotations(name.removeprefix(DATASET_PREFIX)).vocabulary
    if name:
        return _BUILTIN[name]() if name in _BUILTIN else read_vocabulary(name)
    if stored := vocabulary_of_weights(cfg.MODEL.WEIGHTS):
        return stored
    datasets = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    if not datasets:
        raise HOIError("The config has no vocabulary: set MODEL.HOI.VOCABULARY or DATASETS.TRAIN.")
    try:
        return get_annotations(datasets[0]).vocabulary
    except HOIError:
        # A public data set's classes are known without its files.
        if (family := datasets[0].partition("_")[0]) not in _BUILTIN:
            raise
        return _BUILTIN[family]()
