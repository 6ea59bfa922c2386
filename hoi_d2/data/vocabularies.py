"""Which vocabulary a model has, and the file that keeps it beside the weights."""

from pathlib import Path

import msgspec
from detectron2.config import CfgNode

from hoi_d2.data.builtin import hico_vocabulary, vcoco_pair_vocabulary, vcoco_vocabulary
from hoi_d2.data.catalog import get_annotations
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, atomic_path
from hoi_d2.structures import Vocabulary

VOCABULARY_FILE = "vocabulary.json"
_BUILTIN = {
    "hico": hico_vocabulary,
    "vcoco": vcoco_vocabulary,
    "vcoco_pairs": vcoco_pair_vocabulary,
}


def write_vocabulary(path: PathLike, vocabulary: Vocabulary) -> None:
    fields = {name: getattr(vocabulary, name) for name in ("objects", "actions", "combinations")}
    with atomic_path(path) as temporary:
        temporary.write_bytes(msgspec.json.encode(fields) + b"\n")


def read_vocabulary(path: PathLike) -> Vocabulary:
    try:
        return msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=Vocabulary)
    except (msgspec.MsgspecError, ValueError) as error:
        raise HOIError(f"{path} is not a vocabulary file: {error}") from error


def vocabulary_of_weights(weights: str) -> Vocabulary | None:
    """The vocabulary that a training run left beside a weights file."""
    path = Path(weights).parent / VOCABULARY_FILE
    return read_vocabulary(path) if weights and path.is_file() else None


def configured_vocabulary(cfg: CfgNode, training: bool = False) -> Vocabulary:
    """
    `MODEL.HOI.VOCABULARY` if it is set. Otherwise a model to be trained follows its first data
    set, and any other follows its weights.
    """
    if name := cfg.MODEL.HOI.VOCABULARY:
        return _BUILTIN[name]() if name in _BUILTIN else read_vocabulary(name)
    if not training and (stored := vocabulary_of_weights(cfg.MODEL.WEIGHTS)):
        return stored
    datasets = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
    if not datasets:
        raise HOIError("The config has no vocabulary: set MODEL.HOI.VOCABULARY or DATASETS.TRAIN.")
    try:
        return get_annotations(datasets[0]).vocabulary
    except HOIError:
        # A public data set's classes are known without its files.
        family = datasets[0].partition("_")[0]
        if training or family not in _BUILTIN:
            raise
        return _BUILTIN[family]()
