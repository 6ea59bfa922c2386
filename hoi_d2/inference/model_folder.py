"""A model as a folder: weights, a flat config, the vocabulary and a format version."""

import json
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from safetensors.torch import save
from torch import nn

from hoi_d2.data.vocabularies import MODEL_PREFIX, VOCABULARY_FILE, write_vocabulary
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, write_atomically
from hoi_d2.inference.config_files import default_config, flat_config, load_config
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE, fetch, pinned
from hoi_d2.modeling.settings import finds_interactions

FORMAT_VERSION = 2
FORMAT_FILE, CONFIG_FILE, LAST_CHECKPOINT = "format.json", "config.yaml", "last_checkpoint"
MODEL_FILES = FORMAT_FILE, CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE
MODEL_ZOO = Path(__file__).parents[1] / "model_zoo"
SHIPPED_MODELS = "hico", "vcoco"


def portable_config(cfg: CfgNode) -> CfgNode:
    """The config as a model folder keeps it: with pinned networks, and nothing of this machine."""
    cfg, defaults = cfg.clone(), default_config()
    cfg.defrost()
    cfg.OUTPUT_DIR, cfg.MODEL.DEVICE = defaults.OUTPUT_DIR, defaults.MODEL.DEVICE
    cfg.MODEL.WEIGHTS = cfg.MODEL.HOI.VOCABULARY = ""
    cfg.MODEL.HOI.NEW_PARTS, cfg.MODEL.HOI.EXACT = (), False
    for part in (cfg.MODEL.HOI.BOXES, cfg.MODEL.HOI.FEATURES):
        if (
            part.NAME in ("TransformersDetector", "PretrainedFeatures", "CloseFeatures")
            or Path(part.SOURCE).is_dir()
        ):
            part.SOURCE = pinned(part.SOURCE)
    if Path(repo := cfg.MODEL.HOI.OPEN_DETECTOR).is_dir() and repo:
        cfg.MODEL.HOI.OPEN_DETECTOR = pinned(repo)
    return cfg


def describe_model(folder: PathLike, cfg: CfgNode, model: Any, finished: bool = True) -> None:
    """Write all but the weights."""
    mark = {"version": FORMAT_VERSION, "finished": finished}
    write_atomically(Path(folder, FORMAT_FILE), json.dumps(mark) + "\n")
    write_atomically(Path(folder, CONFIG_FILE), flat_config(portable_config(cfg)))
    if finds_interactions(cfg):
        write_vocabulary(Path(folder, VOCABULARY_FILE), model.roi_heads.vocabulary)


def save_weights(folder: PathLike, model: nn.Module) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    write_atomically(Path(folder, WEIGHTS_FILE), save(tensors))


def read_format(marker: Path) -> tuple[int, bool]:
    """A folder's format version, and whether its training ran to the end."""
    try:
        mark = json.loads(marker.read_bytes())
        version = int(mark["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise HOIError(f"{marker} does not state a format version.") from error
    # Version 1 has no such flag. Its runs moved their pointer to the final checkpoint at the end.
    pointer = marker.with_name(LAST_CHECKPOINT)
    ended = not pointer.exists() or pointer.read_bytes().strip() == b"model_final.pth"
    return version, mark.get("finished", ended)


def find_model(name: PathLike) -> Path:
    """The folder of a shipped model, a finished training run or a hub repository."""
    # A shipped name wins: `hico` and `vcoco` are also what people call their data folders.
    repo = str(MODEL_ZOO / name if name in SHIPPED_MODELS else name)
    is_on_hub = repo.count("/") == 1 and not Path(repo).parent.is_dir()
    if not is_on_hub and not Path(repo, FORMAT_FILE).is_file():
        raise HOIError(
            f"There is no model {repo!r}. Give {' or '.join(SHIPPED_MODELS)}, the output folder "
            f"of a training run (it has a {FORMAT_FILE}), or a hub repository as owner/name."
        )
    marker = fetch(repo, FORMAT_FILE)
    version, finished = read_format(marker)
    if version > FORMAT_VERSION:
        raise HOIError(
            f"The model {name} has format version {version}, and this hoi_d2 reads up to "
            f"{FORMAT_VERSION}. Upgrade hoi_d2."
        )
    if not finished or not (is_on_hub or Path(repo, WEIGHTS_FILE).exists()):
        raise HOIError(f"The training of {repo} has not finished. Finish it with --resume.")
    # All files must be of one revision, even if there is an upload between the downloads.
    repo = f"{repo.partition('@')[0]}@{marker.parent.name}" if is_on_hub else repo
    for file_name in MODEL_FILES:
        fetch(repo, file_name)
    return marker.parent


def resolve_weights(name: str) -> str:
    """`MODEL.WEIGHTS` as a file. It may also be anything that `find_model` takes."""
    name = name.removeprefix(MODEL_PREFIX)
    is_file = "://" in name or Path(name).suffix in (".pth", ".pt", ".pkl", ".safetensors")
    return name if not name or is_file else str(find_model(name) / WEIGHTS_FILE)


def stored_config(folder: Path) -> CfgNode:
    path = folder / CONFIG_FILE
    try:
        spelt_out = yaml.safe_dump(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise HOIError(f"{path} is not a usable config: {error}") from error
    # A base could be any file or address, and the folder may be a stranger's.
    if "_BASE_" in spelt_out:
        raise HOIError(f"{path} must be a flat config, without _BASE_.")
    return load_config(path)


def model_config(name: PathLike) -> CfgNode:
    """The config of a model, with `MODEL.WEIGHTS` pointing into its folder."""
    folder = find_model(name)
    cfg = stored_config(folder)
    if not finds_interactions(cfg):
        raise HOIError(f"{name} is a plain detector, not an interaction model.")
    cfg.MODEL.WEIGHTS, cfg.MODEL.HOI.VOCABULARY = str(folder / WEIGHTS_FILE), ""
    return cfg
