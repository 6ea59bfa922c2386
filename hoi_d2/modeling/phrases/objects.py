"""Boxes for things that the model's own detector has no class for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hoi_d2.modeling.geometry import box_gap, box_iou, covered_share
from hoi_d2.modeling.phrases.observation import Observation
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.owl import name_queries, open_network
from hoi_d2.modeling.stage import Stage, crop, size_of

REACH = 0.1  # A box counts for less as its gap to the person nears this share of their size.
SAME_BOX_IOU = 0.75


class OpenDetector(Stage):
    """OWL-ViT. Its raw scores are low and uneven, so it is asked only for the best box in reach."""

    network: FrozenNetwork
    queries: Tensor

    def __init__(self, repo: str, names: Sequence[str]) -> None:
        super().__init__()
        self.network = open_network(repo)
        self.register_buffer("queries", name_queries(repo, names), persistent=False)

    def forward(self, image: Tensor, seen: Observation) -> tuple[Tensor, Tensor]:
        """
        For one (3, H, W) RGB photo. Gives the (H, names) score of each person's best box, and
        those (H, names, 4) boxes in the photo's pixels.
        """
        windows, humans, pictures = seen.views.boxes, seen.people, [image]
        shares = windows[:, 2:] - windows[:, :2]
        if (shares < 1).any():
            scale = torch.tensor(size_of(image)).repeat(2)
            pictures = [crop(image, window * scale) for window in windows.cpu()]
        outputs = self.network(pictures)
        classifiers, boxes = (torch.stack(parts) for parts in zip(*outputs, strict=True))
        scores = (classifiers @ self.queries.T).sigmoid()
        boxes = boxes.clamp(0, 1)[humans.view] * humans.sizes.repeat(1, 2)[:, None]

        people = humans.boxes[:, None]
        sizes = (people[..., 2:] - people[..., :2]).amax(dim=2).clamp(min=1)
        weights = (1 - box_gap(people, boxes) / (REACH * sizes)).clamp(min=0)
        # OWL-ViT gives the name of a worn or held thing to its owner's box too.
        weights = weights * (box_iou(people, boxes) < SAME_BOX_IOU)
        # Of two guitars in reach, a person plays the one that is more in front of them.
        shared = covered_share(boxes, people).maximum(covered_share(people, boxes))
        best, columns = (scores[humans.view] * (weights * (1 + shared) / 2)[..., None]).max(dim=1)
        corners = (windows[:, :2] / shares)[humans.view] * humans.sizes
        boxes = boxes.gather(1, columns[..., None].expand(-1, -1, 4))
        return best, boxes + corners.repeat(1, 2)[:, None]
