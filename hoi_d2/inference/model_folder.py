"""A model as a folder: weights, a flat config, the vocabulary and a format version."""

import json
from pathlib import Path

import yaml
from detectron2.config import CfgNode
from safetensors.torch import save
from torch import nn

from hoi_d2.data.vocabularies import VOCABULARY_FILE, write_vocabulary
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, atomic_path
from hoi_d2.inference.config_files import default_config, flat_config, load_config
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE, fetch

FORMAT_VERSION = 1
FORMAT_FILE, CONFIG_FILE = "format.json", "config.yaml"
MODEL_FILES = FORMAT_FILE, CONFIG_FILE, VOCABULARY_FILE, WEIGHTS_FILE
MODEL_ZOO = Path(__file__).parents[1] / "model_zoo"
SHIPPED_MODELS = "hico", "vcoco"


def describe_model(folder: PathLike, cfg: CfgNode, model: nn.Module) -> None:
    """Write all but the weights."""
    cfg, defaults = cfg.clone(), default_config()
    cfg.defrost()
    # Where and from what it was trained is no part of a model.
    cfg.OUTPUT_DIR, cfg.MODEL.DEVICE = defaults.OUTPUT_DIR, defaults.MODEL.DEVICE
    cfg.MODEL.WEIGHTS = cfg.MODEL.HOI.VOCABULARY = ""
    cfg.MODEL.HOI.NEW_PARTS, cfg.MODEL.HOI.EXACT = (), False
    for part in (cfg.MODEL.HOI.BOXES, cfg.MODEL.HOI.FEATURES):
        if Path(part.SOURCE).is_dir():
            part.SOURCE = str(Path(part.SOURCE).resolve())
    # The mark comes first: without it, a resumed run would take the config for the user's own.
    texts = {FORMAT_FILE: json.dumps({"version": FORMAT_VERSION}), CONFIG_FILE: flat_config(cfg)}
    for name, text in texts.items():
        with atomic_path(Path(folder, name)) as path:
            path.write_text(text.rstrip() + "\n", "utf-8")
    if isinstance(model, HOIRCNN):
        write_vocabulary(Path(folder, VOCABULARY_FILE), model.vocabulary)


def save_weights(folder: PathLike, model: nn.Module) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with atomic_path(Path(folder, WEIGHTS_FILE)) as path:
        path.write_bytes(save(tensors))


def find_model(name: PathLike) -> Path:
    """The folder of a shipped model, a training run or a hub repository."""
    # A shipped name wins: `hico` and `vcoco` are also what people call their data folders.
    source = str(MODEL_ZOO / name if name in SHIPPED_MODELS else name)
    is_on_hub = source.count("/") == 1 and not Path(source).parent.is_dir()
    if not is_on_hub and not Path(source, FORMAT_FILE).is_file():
        raise HOIError(
            f"There is no model {source!r}. Give {' or '.join(SHIPPED_MODELS)}, the output folder "
            f"of a training run (it has a {FORMAT_FILE}), or a hub repository as owner/name."
        )
    if not is_on_hub and not Path(source, WEIGHTS_FILE).exists():
        raise HOIError(f"{source} has no {WEIGHTS_FILE}. Finish its training with --resume.")
    marker = fetch(source, FORMAT_FILE)
    try:
        version = int(json.loads(marker.read_bytes())["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise HOIError(f"{marker} does not state a format version.") from error
    if version > FORMAT_VERSION:
        raise HOIError(
            f"The model {name} has format version {version}, and this hoi_d2 reads up to "
            f"{FORMAT_VERSION}. Upgrade hoi_d2."
        )
    for file_name in MODEL_FILES:
        fetch(source, file_name)
    return marker.parent


def resolve_weights(name: str) -> str:
    """`MODEL.WEIGHTS` as a file. It may also be anything that `find_model` takes."""
    is_file = "://" in name or Path(name).suffix in (".pth", ".pt", ".pkl", ".safetensors")
    return name if not name or is_file else str(find_model(name) / WEIGHTS_FILE)


def model_config(name: PathLike) -> CfgNode:
    """The config of a model, with `MODEL.WEIGHTS` pointing into its folder."""
    folder = find_model(name)
    path = folder / CONFIG_FILE
    try:
        spelt_out = yaml.safe_dump(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise HOIError(f"{path} is not a usable config: {error}") from error
    # A base could be any file or address, and the folder may be a stranger's.
    if "_BASE_" in spelt_out:
        raise HOIError(f"{path} must be a flat config, without _BASE_.")
    cfg = load_config(path)
    if cfg.MODEL.META_ARCHITECTURE != "HOIRCNN":
        raise HOIError(f"{name} is a {cfg.MODEL.META_ARCHITECTURE}, not an interaction model.")
    cfg.MODEL.WEIGHTS, cfg.MODEL.HOI.VOCABULARY = str(folder / WEIGHTS_FILE), ""
    return cfg
