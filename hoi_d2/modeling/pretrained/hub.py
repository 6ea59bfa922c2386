"""The files of pretrained networks, from a folder or the Hugging Face hub."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn

from hoi_d2.errors import HOIError
from hoi_d2.files import file_digest

WEIGHTS_FILE = "model.safetensors"


def fetch(source: str, file_name: str) -> Path:
    """A file of a local folder or a hub repository. A downloaded file needs no network again."""
    if Path(source).is_dir():
        if not (path := Path(source, file_name)).is_file():
            raise HOIError(f"The folder {source} has no {file_name}.")
        return path
    # Without a network, the client would log each of its retries before our one message.
    retries = logging.getLogger("huggingface_hub.utils._http")
    level = retries.level
    retries.setLevel(logging.ERROR)
    try:
        cached = try_to_load_from_cache(source, file_name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, file_name))
    except (OSError, ValueError) as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise HOIError(
            f"{source!r} is not a folder, and its {file_name} could not be downloaded from the "
            f"Hugging Face hub ({reason}). Check the name. The first use needs a network "
            "connection; later runs work offline."
        ) from error
    finally:
        retries.setLevel(level)


def fetch_json(source: str, file_name: str) -> dict[str, Any]:
    return json.loads(fetch(source, file_name).read_bytes())


def fetch_folder(source: str, *file_names: str) -> str:
    """A local folder with the weights, their config and `file_names`, for `from_pretrained`."""
    for file_name in ("config.json", *file_names):
        fetch(source, file_name)
    return str(fetch(source, WEIGHTS_FILE).parent)


def weights_digest(source: str) -> str:
    """The SHA-256 of a source's weights."""
    path = fetch(source, WEIGHTS_FILE).resolve()
    # The hub's cache names each file by this very digest, which saves reading gigabytes.
    return path.name if path.parent.name == "blobs" else file_digest(path)


def load_transformers(class_name: str, source: str) -> nn.Module:
    """Load a transformers model in float32, and refuse one that would have random layers."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, class_name).from_pretrained(
        fetch_folder(source), dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(report["missing_keys"]):
        raise HOIError(f"{source} is no {class_name}: it lacks weights such as {missing[0]}.")
    return model.eval().requires_grad_(False)
