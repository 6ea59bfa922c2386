"""
The files of pretrained networks. A `repo` is a local folder, or a Hugging Face hub repository as
"owner/name" or "owner/name@revision".
"""

import json
from pathlib import Path
from typing import Any

import msgspec
import torch
from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from safetensors import SafetensorError, safe_open
from torch import nn

from hoi_d2.errors import HOIError
from hoi_d2.files import file_digest

WEIGHTS_FILE = "model.safetensors"
_LONGEST_WAIT = 24 * 3600

# What these names mean without a revision. Version 1 model folders rely on it, so never edit one.
DEFAULT_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def fetch(repo: str, file_name: str) -> Path:
    """The local path of a file. Once it is downloaded whole, it needs no network again."""
    if Path(repo).is_dir():
        if not (path := Path(repo, file_name)).is_file():
            raise HOIError(f"The folder {repo} has no {file_name}.")
        return path
    name, _, stated = repo.partition("@")
    revision = stated or DEFAULT_REVISIONS.get(name)
    # People set a huge number to mean no limit, and the hub's client overflows at 25 days.
    timeout = constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        cached = try_to_load_from_cache(name, file_name, revision=revision)
        if isinstance(cached, str) and _is_whole(cached):
            return Path(cached)
        # Without a network this fails at once, whereas the download retries for half a minute.
        get_hf_file_metadata(hf_hub_url(name, file_name, revision=revision), timeout=timeout)
        damaged = isinstance(cached, str)
        return Path(hf_hub_download(name, file_name, revision=revision, force_download=damaged))
    # The client lets through the errors of its HTTP library, and an ImportError for SOCKS proxies.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise HOIError(
            f"{repo!r} is not a folder, and its {file_name} could not be downloaded from the "
            f"Hugging Face hub ({reason}). Check the name, and any proxy settings. The first use "
            "needs a network connection; later runs work offline."
        ) from error


def _is_whole(path: str) -> bool:
    try:
        if path.endswith(".safetensors"):
            safe_open(path, "np")
        elif path.endswith("tokenizer.json"):
            # Building its 256,000 entries would take a second.
            msgspec.json.decode(Path(path).read_bytes(), type=msgspec.Raw)
        elif path.endswith(".json"):
            json.loads(Path(path).read_bytes())
    except (SafetensorError, ValueError, msgspec.DecodeError):
        return False
    return True


def pinned(repo: str) -> str:
    """A name for today's files that no new upload, and no change of directory, can affect."""
    if Path(repo).is_dir():
        return str(Path(repo).resolve())
    # The hub's cache keeps each revision in a folder that is named after its commit.
    return f"{repo.partition('@')[0]}@{fetch(repo, 'config.json').parent.name}"


def fetch_json(repo: str, file_name: str) -> dict[str, Any]:
    return json.loads(fetch(repo, file_name).read_bytes())


def fetch_folder(repo: str, *file_names: str) -> str:
    """A local folder with the weights, their config and `file_names`, for `from_pretrained`."""
    for file_name in ("config.json", *file_names):
        fetch(repo, file_name)
    return str(fetch(repo, WEIGHTS_FILE).parent)


def weights_digest(repo: str) -> str:
    """The SHA-256 of a network's weights."""
    path = fetch(repo, WEIGHTS_FILE)
    # The hub's cache links to a blob that is named by this digest, which saves reading gigabytes.
    blob = path.readlink() if path.is_symlink() else path
    return blob.name if blob.parent.name == "blobs" else file_digest(path)


def load_transformers(class_name: str, repo: str) -> nn.Module:
    """Load a transformers model in float32, and refuse one that would have random layers."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, class_name).from_pretrained(
        fetch_folder(repo), dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(report["missing_keys"]):
        raise HOIError(f"{repo} is no {class_name}: it lacks weights such as {missing[0]}.")
    return model.eval().requires_grad_(False)
