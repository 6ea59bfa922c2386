"""Boxes for things that the model's own detector has no class for."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.modeling.geometry import box_gap, box_iou, covered_share
from hoi_d2.modeling.graph import Nodes
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.hub import fetch_json
from hoi_d2.modeling.pretrained.networks import OwlNetwork
from hoi_d2.modeling.pretrained.phrases import embed_wordings
from hoi_d2.modeling.stage import Photos, Stage, crop, size_of

REACH = 0.1  # A box counts for less as its gap to the person nears this share of their size.
SAME_BOX_IOU = 0.75


def open_network(repo: str) -> FrozenNetwork:
    # At any size but its own, OWL-ViT loses a third of its accuracy.
    side = fetch_json(repo, "config.json")["vision_config"].get("image_size", 768)
    return FrozenNetwork(repo, OwlNetwork, (side, side))


class OpenDetector(Stage):
    """OWL-ViT. Its raw scores are low and uneven, so it is asked only for the best box in reach."""

    network: FrozenNetwork
    queries: Tensor

    def __init__(self, repo: str, names: Sequence[str]) -> None:
        super().__init__()
        self.network = open_network(repo)
        queries = embed_wordings(repo, [(name, f"a photo of a {name}") for name in names])
        queries = F.pad(queries, (0, 1), value=1.0)
        self.register_buffer("queries", queries, persistent=False)

    def forward(self, photos: Photos, maps: FeatureMaps, humans: Nodes) -> tuple[Tensor, Tensor]:
        """
        For one photo, and people in the pixels of their windows. Gives the (H, names) score of
        each person's best box, and those (H, names, 4) boxes in the same pixels.
        """
        pictures = [photos.originals[0]]
        if maps.windows is not None:
            scale = torch.tensor(size_of(pictures[0])).repeat(2)
            pictures = [crop(pictures[0], window * scale) for window in maps.windows.cpu()]
        outputs = self.network([photos.as_rgb(picture) for picture in pictures])
        classifiers, boxes = (torch.stack(parts) for parts in zip(*outputs, strict=True))
        scores = (classifiers @ self.queries.T).sigmoid()
        boxes = boxes.clamp(0, 1)[humans.image] * humans.sizes.repeat(1, 2)[:, None]

        people = humans.boxes[:, None]
        sizes = (people[..., 2:] - people[..., :2]).amax(dim=2).clamp(min=1)
        weights = (1 - box_gap(people, boxes) / (REACH * sizes)).clamp(min=0)
        # OWL-ViT gives the name of a worn or held thing to its owner's box too.
        weights = weights * (box_iou(people, boxes) < SAME_BOX_IOU)
        # Of two guitars in reach, a person plays the one that is more in front of them.
        shared = covered_share(boxes, people).maximum(covered_share(people, boxes))
        best, columns = (scores[humans.image] * (weights * (1 + shared) / 2)[..., None]).max(dim=1)
        return best, boxes.gather(1, columns[..., None].expand(-1, -1, 4))
