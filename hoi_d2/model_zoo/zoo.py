"""`get_config`, and the hoi:// addresses through which Detectron2's checkpointer loads a model."""

import shutil
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathHandler, PathManager

from hoi_d2.data.vocabularies import MODEL_PREFIX, VOCABULARY_FILE
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, atomic_path, cache_dir, file_digest
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.model_folder import MODEL_ZOO, find_model, model_config
from hoi_d2.inference.weights import read_checkpoint
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE


def get_config_file(name: str) -> str:
    """The path of a file of configs/, such as "hico_gat.yaml", in the installed package."""
    return str(MODEL_ZOO / "configs" / name)


def get_config(name: PathLike, trained: bool = False) -> CfgNode:
    """
    Args:
        name: a file of configs/, or a model: "hico", "vcoco", a folder or a hub repository.
        trained: point `MODEL.WEIGHTS` to the model's weights.
    """
    if str(name).endswith(".yaml"):
        if trained:
            raise HOIError(f"{name} has no trained weights. Choose hico, vcoco or a model folder.")
        return load_config(get_config_file(str(name)))
    cfg, folder = model_config(name), find_model(name).resolve()
    cfg.MODEL.WEIGHTS = f"{MODEL_PREFIX}{folder}" if trained else ""
    cfg.MODEL.HOI.VOCABULARY = "" if trained else str(folder / VOCABULARY_FILE)
    # The data sets that it was trained on are not registered here.
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ()
    cfg.DATASETS.TRAIN_REPEATS = cfg.DATASETS.BOXES_ONLY = ()
    return cfg


class ModelHandler(PathHandler):
    """Detectron2 cannot read safetensors, so it gets a .pth copy, with the vocabulary beside it."""

    def _get_supported_prefixes(self) -> list[str]:
        return [MODEL_PREFIX]

    def _get_local_path(self, path: str, **_: Any) -> str:
        folder = find_model(path.removeprefix(MODEL_PREFIX))
        copy = cache_dir() / "models" / file_digest(folder / WEIGHTS_FILE)[:24]
        with atomic_path(copy / VOCABULARY_FILE) as temporary:
            shutil.copyfile(folder / VOCABULARY_FILE, temporary)
        with atomic_path(copy / "model.pth") as temporary, temporary.open("wb") as file:
            torch.save(read_checkpoint(str(folder / WEIGHTS_FILE)), file)
        return str(copy / "model.pth")


PathManager.register_handler(ModelHandler())
