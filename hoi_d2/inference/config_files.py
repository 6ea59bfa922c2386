"""Reading and writing configs so that no file can run code."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from hoi_d2.config import add_hoi_config
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike
from hoi_d2.modeling.settings import checked
from hoi_d2.modeling.version1 import keep_reading

_CONFIG_ERRORS = yaml.YAMLError, AssertionError, AttributeError, TypeError, ValueError

# iopath's usage counter prints a traceback of its own whenever a file is opened.
for _manager in (PathManager, g_pathmgr):
    _manager.set_logging(False)


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_hoi_config(cfg)
    return cfg


def load_config(path: PathLike, overrides: Sequence[Any] = ()) -> CfgNode:
    """A config file with its `_BASE_` files, then `overrides` as KEY, VALUE, KEY, VALUE..."""
    if not Path(path).is_file():
        raise HOIError(f"There is no config file {str(path)!r}.")
    cfg = default_config()
    try:
        cfg.merge_from_file(str(path), allow_unsafe=False)
    except RecursionError as error:
        raise HOIError(f"The _BASE_ entries of {path} form a circle.") from error
    except KeyError as error:
        raise HOIError(f"{path}: {error.args[0]}. If a plugin adds it, pass --plugin.") from error
    except _CONFIG_ERRORS as error:
        raise HOIError(f"{path} is not a usable config: {error}") from error
    try:
        cfg.merge_from_list(list(overrides))
    except _CONFIG_ERRORS as error:
        raise HOIError(
            f"Cannot apply the options {' '.join(map(str, overrides))}: {error}\n"
            "Options are KEY VALUE pairs, and a value keeps its key's type: write 0.0 for a "
            "float, False for a switch, and \"'2027'\" for text that looks like a number."
        ) from error
    # Options count for more than the settings that old weights bring.
    keep_reading(cfg, cfg.MODEL.WEIGHTS)
    cfg.merge_from_list(list(overrides))
    return checked(cfg)


def flat_config(cfg: CfgNode) -> str:
    """
    YAML without `_BASE_`. It holds all of `MODEL.HOI` but only the Detectron2 keys that were
    changed, because Detectron2's versions differ in which keys they have.
    """

    def changed(node: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        return {
            key: changed(value, defaults.get(key, {})) if isinstance(value, dict) else value
            for key, value in node.items()
            if value != defaults.get(key)
        }

    defaults = default_config()
    del defaults.MODEL["HOI"], defaults["VERSION"]
    return yaml.safe_dump(changed(cfg, defaults), default_flow_style=None, width=100)
