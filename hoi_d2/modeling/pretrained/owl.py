"""OWL-ViT, the detector that takes its classes as text."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.hub import fetch_json
from hoi_d2.modeling.pretrained.networks import OwlNetwork
from hoi_d2.modeling.pretrained.phrases import embed_wordings

# This share of its own size takes 60% of the time. At two thirds, it loses a third of its accuracy.
SIDE_SHARE = 0.8


def open_network(repo: str) -> FrozenNetwork:
    vision = fetch_json(repo, "config.json")["vision_config"]
    patch = vision.get("patch_size", 32)
    side = patch * round(SIDE_SHARE * vision.get("image_size", 768) / patch)
    return FrozenNetwork(repo, OwlNetwork, (side, side))


def name_queries(repo: str, names: Sequence[str]) -> Tensor:
    """(len(names), C + 1) inputs for the classifiers of `OwlNetwork`."""
    queries = embed_wordings(repo, [(name, f"a photo of a {name}") for name in names])
    return F.pad(queries, (0, 1), value=1.0)
