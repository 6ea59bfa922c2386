"""The person-object graphs of a batch, held as one graph with flat node and edge tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.geometry import box_gap
from hoi_d2.structures import NO_OBJECT, Vocabulary


@dataclass
class Nodes:
    """
    N boxes, ordered by image.

    Attributes:
        image: (N,) position in the batch.
        row: (N,) row in that image's `Detections`.
        boxes: (N, 4) continuous x1, y1, x2, y2, in the pixels of `sizes`.
        classes, scores: (N,). The null object has the class `NO_OBJECT` and covers its photo.
        sizes: (N, 2) width and height of each node's photo.
    """

    image: Tensor
    row: Tensor
    boxes: Tensor
    classes: Tensor
    scores: Tensor
    sizes: Tensor

    @classmethod
    def from_table(cls, table: Detections, image: Tensor, row: Tensor) -> "Nodes":
        columns = table.boxes, table.classes, table.scores
        boxes, classes, scores = (column[image, row] for column in columns)
        return cls(image, row, boxes, classes, scores, table.sizes[image])

    def __getitem__(self, index: Tensor) -> "Nodes":
        return Nodes(**{name: values[index] for name, values in vars(self).items()})

    @property
    def count(self) -> int:
        # Unlike len(), this stays symbolic in an exported graph.
        return self.image.shape[0]


@dataclass
class Graph:
    """
    H human nodes, O object nodes and E edges, ordered by image. A person who can be the object of
    an action has one node of each kind, and the two are not linked.

    Attributes:
        edge_human, edge_object: (E,) indices of `humans` and `objects`.
    """

    humans: Nodes
    objects: Nodes
    edge_human: Tensor
    edge_object: Tensor

    @cached_property
    def pair_humans(self) -> Nodes:
        """The human of each edge."""
        return self.humans[self.edge_human]

    @cached_property
    def pair_objects(self) -> Nodes:
        """The object of each edge."""
        return self.objects[self.edge_object]


class Widths(NamedTuple):
    """The channels of a `GraphState`."""

    humans: int
    objects: int
    edges: int


@dataclass
class GraphState:
    """
    Attributes:
        humans, objects, edges: (H, C), (O, C) and (E, C) features. A width may be zero.
        attention: (E,) weight that each edge's human gave its object.
        human_maps: (H, h, w) attention of each human over the feature map.
    """

    humans: Tensor
    objects: Tensor
    edges: Tensor
    attention: Tensor | None = None
    human_maps: Tensor | None = None

    @classmethod
    def zeros(cls, graph: Graph, widths: Widths) -> "GraphState":
        like = graph.humans.boxes
        return cls(
            like.new_zeros((graph.humans.count, widths.humans)),
            like.new_zeros((graph.objects.count, widths.objects)),
            like.new_zeros((graph.edge_human.shape[0], widths.edges)),
        )


class GraphBuilder:
    """
    Links each person to each object. If some action needs no visible object, each person is also
    linked to a null object.

    Args:
        person_objects: also link people to each other, if some action has a person as its object.
        object_copies: give an object one node per person, in place of one that they share.
        neighbours: link a person to only this many of the nearest objects, and to half as many
            people. 0 links all.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        person_objects: bool = True,
        object_copies: bool = False,
        neighbours: int = 0,
    ) -> None:
        self.person, self.object_copies = vocabulary.person, object_copies
        self.neighbours = neighbours
        self.person_objects = person_objects and bool(vocabulary.valid[:, self.person].any())
        self.null_object = bool(vocabulary.valid[:, NO_OBJECT].any())

    def __call__(self, table: Detections) -> Graph:
        if self.null_object:
            whole = torch.cat([torch.zeros_like(table.sizes), table.sizes], dim=1)[:, None]
            ones = torch.ones_like(whole[..., 0])
            table = table.joined(
                Detections(whole, ones.long() * NO_OBJECT, ones, ones > 0, table.sizes)
            )
        is_human = table.present & (table.classes == self.person)
        can_be_object = table.present if self.person_objects else table.present & ~is_human
        rows = torch.arange(is_human.shape[1], device=is_human.device)
        linked = is_human[:, :, None] & can_be_object[:, None] & (rows[:, None] != rows)
        if self.neighbours:
            distances = _distances(table)
            things = _nearest(distances, linked & ~is_human[:, None], self.neighbours)
            linked = things | _nearest(distances, linked & is_human[:, None], self.neighbours // 2)

        image, human_row, object_row = linked.nonzero().unbind(1)
        humans, human_ids = _nodes_where(table, is_human)
        if self.object_copies:
            objects = Nodes.from_table(table, image, object_row)
            edge_object = torch.arange(image.shape[0], device=image.device)
        else:
            objects, object_ids = _nodes_where(table, linked.any(dim=1))
            edge_object = object_ids[image, object_row]
        return Graph(humans, objects, human_ids[image, human_row], edge_object)


def _distances(table: Detections) -> Tensor:
    """(B, K, K) gaps between boxes. Among boxes that touch, the more certain counts as nearer."""
    gaps = box_gap(table.boxes[:, :, None], table.boxes[:, None])
    return gaps - table.scores[:, None] - (table.classes == NO_OBJECT)[:, None].float()


def _nearest(distances: Tensor, candidates: Tensor, count: int) -> Tensor:
    ranks = distances.masked_fill(~candidates, 1e9).argsort(dim=2).argsort(dim=2)
    return candidates & (ranks < count)


def _nodes_where(table: Detections, mask: Tensor) -> tuple[Nodes, Tensor]:
    """The nodes under a (B, K) mask, and the (B, K) index of each among them."""
    ids = mask.flatten().long().cumsum(0).view_as(mask) - 1
    return Nodes.from_table(table, *mask.nonzero().unbind(1)), ids


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, but with a gradient that is summed in a fixed order on the CPU."""
    return values.index_select(0, index)


def segment_sum(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """Sum (E, C) values by their (E,) segment, into (count, C)."""
    index = segment[:, None].expand_as(values)
    return values.new_zeros((count, values.shape[1])).scatter_add(0, index, values)


def segment_max(values: Tensor, segment: Tensor, count: int) -> Tensor:
    """The greatest of (E, C) values in each segment, as (count, C)."""
    # Flat, because the ONNX exporter records a wrong shape for more dimensions.
    width = values.shape[1]
    index = (segment[:, None] * width + torch.arange(width, device=segment.device)).flatten()
    lowest = values.new_full((count * width,), -1e30)
    return lowest.scatter_reduce(0, index, values.flatten(), "amax").view(-1, width)


def segment_softmax(logits: Tensor, segment: Tensor, count: int) -> Tensor:
    """Softmax of (E, C) logits over the rows of each segment."""
    logits = logits.float()
    weights = (logits - segment_max(logits.detach(), segment, count)[segment]).exp()
    return weights / gather_rows(segment_sum(weights, segment, count), segment)
