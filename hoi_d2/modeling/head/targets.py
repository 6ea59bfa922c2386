"""Training labels for the edges of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from hoi_d2.errors import HOIError
from hoi_d2.modeling.boxes.detections import MATCH_IOU, Detections, stack_padded
from hoi_d2.modeling.geometry import box_iou
from hoi_d2.modeling.graph import Graph, Nodes
from hoi_d2.structures import NO_OBJECT, HOIRecord
from hoi_d2.structures.interactions import to_record


@dataclass
class Labels:
    """
    Attributes:
        actions: (E, A) 1 where the pair does the action.
        annotated: (E, A) False where the data set cannot say, so that 0 is no negative.
        human_annotated: (H,) False for people whose actions nobody annotated.
        possible: (E, A) the actions that can go with each edge's object.
    """

    actions: Tensor
    annotated: Tensor
    human_annotated: Tensor
    possible: Tensor


def read_targets(targets: Sequence[Instances | None]) -> tuple[list[HOIRecord], np.ndarray]:
    """The records in a batch's `Instances`, and what each annotates, as for `label_graph`."""
    fields = [t.gt_interactions for t in targets if t is not None and t.has("gt_interactions")]
    if len(fields) < len(targets):
        raise HOIError(
            "The training samples have no `gt_interactions`, which Detectron2's DatasetMapper does "
            "not supply. Build the loader with `mapper=hoi_d2.HOIMapper(cfg, True)`."
        )
    shape = fields[0].vocabulary.combination_ids.shape
    known = [np.broadcast_to(f.known_actions.reshape(shape[0], -1), shape) for f in fields]
    return list(map(to_record, targets)), np.stack(known)


def label_graph(
    graph: Graph, targets: Sequence[HOIRecord], known_actions: np.ndarray, possible: Tensor
) -> Labels:
    """
    An edge takes the actions of each annotated pair whose two boxes it matches in class and place.

    Args:
        known_actions: (B, A, classes + 1) the combinations that each image's data set annotates.
    """
    device = possible.device
    truth = Detections.from_records(targets, device)

    def column(name: str, fill: int) -> Tensor:
        return stack_padded([getattr(t, name) for t in targets], np.int64, fill).to(device)

    def matches(nodes: Nodes) -> Tensor:
        """(N, G + 1) against each image's annotated boxes. The last column is the null object."""
        overlaps = box_iou(nodes.boxes[:, None], truth.boxes[nodes.image]) >= MATCH_IOU
        same = truth.present[nodes.image] & (truth.classes[nodes.image] == nodes.classes[:, None])
        return torch.cat([overlaps & same, (nodes.classes == NO_OBJECT)[:, None]], dim=1)

    image = graph.pair_humans.image
    human_matches, object_matches = matches(graph.humans), matches(graph.objects)
    actions = column("actions", -1)[image]
    object_rows = column("objects", 0)[image] % object_matches.shape[1]
    hits = human_matches[graph.edge_human].gather(1, column("subjects", 0)[image])
    hits = hits & object_matches[graph.edge_object].gather(1, object_rows) & (actions >= 0)
    positive = torch.zeros(possible.shape, device=device)
    positive.scatter_add_(1, actions.clamp(min=0), hits.float())

    flags = [np.zeros(len(t.boxes)) if t.unlabelled is None else t.unlabelled for t in targets]
    unlabelled = stack_padded(flags, np.bool_).to(device)

    def is_annotated(on_box: Tensor, nodes: Nodes) -> Tensor:
        """False for a node that matches only boxes which are marked as unlabelled."""
        on_box, marked = on_box[:, :-1], unlabelled[nodes.image]
        return ~(on_box & marked).any(dim=1) | (on_box & ~marked).any(dim=1)

    human_annotated = is_annotated(human_matches, graph.humans)
    # On a person, the mark is about what they do, not about what others do to them.
    object_annotated = is_annotated(object_matches, graph.objects)
    object_annotated |= graph.objects.classes == targets[0].vocabulary.person
    annotated = torch.from_numpy(known_actions).to(device)[image, :, graph.pair_objects.classes]
    annotated = annotated & human_annotated[graph.edge_human, None]
    annotated = annotated & (object_annotated[graph.edge_object, None] | (positive > 0))
    return Labels(positive.clamp(max=1), annotated, human_annotated, possible)
