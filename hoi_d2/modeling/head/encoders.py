"""Node and edge encoders. Each maps (graph, feature maps) to a `GraphState` of its `widths`."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.modeling import geometry
from hoi_d2.modeling.graph import Graph, GraphState, Nodes, Widths, gather_rows, segment_sum
from hoi_d2.modeling.head.feature_maps import FeatureMaps, multiply_per_image
from hoi_d2.modeling.head.graph_networks import NodeBatchNorm
from hoi_d2.modeling.registry import ENCODER_REGISTRY
from hoi_d2.structures import NO_OBJECT, Vocabulary


class SceneAttention(nn.Module):
    """The human node's context (paper, 3.2): a person's appearance attends to the whole map."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, width)  # This 1x1 convolution gives keys and values.

    def forward(self, queries: Tensor, humans: Nodes, maps: FeatureMaps) -> tuple[Tensor, Tensor]:
        """Gives the (H, width) context and the (H, h * w) attention."""
        # Projecting the queries and the result equals projecting every cell, for far less work.
        keys = maps.tokens.transpose(1, 2)
        logits = multiply_per_image(queries @ self.project.weight, humans, keys)
        logits = logits.float() / self.project.out_features**0.5
        attention = logits.masked_fill(maps.is_padding[humans.image], -torch.inf).softmax(dim=1)
        return self.project(multiply_per_image(attention, humans, maps.tokens)), attention


class InteractionPattern(nn.Module):
    """Three convolution and pooling layers over the two box masks."""

    width = 256

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        layers: list[nn.Module] = []
        for inputs, outputs in ((2, 16), (16, 32), (32, 64)):
            # ReLU commutes with max pooling, and after it has a quarter of the work.
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.AvgPool2d(size // 16), nn.Flatten())

    def forward(self, humans: Tensor, objects: Tensor) -> Tensor:
        masks = geometry.interaction_pattern(humans, objects, self.size)
        return self.layers(masks.contiguous(memory_format=torch.channels_last))


class GatedUnionContext(nn.Module):
    """The object node's context (paper, 3.1): the union's channels, gated by the pair's layout."""

    def __init__(
        self, channels: int, width: int, gate_width: int, pattern_size: int, layout_norm: bool
    ) -> None:
        super().__init__()
        self.pattern = InteractionPattern(pattern_size) if pattern_size else None
        layout = (InteractionPattern.width if pattern_size else 0) + 6
        self.norm = NodeBatchNorm(layout) if layout_norm else nn.Identity()
        self.gate = nn.Sequential(
            nn.Linear(channels + layout, gate_width),
            nn.ReLU(),
            nn.Linear(gate_width, gate_width),
            nn.ReLU(),
            nn.Linear(gate_width, channels),
            nn.Sigmoid(),
        )
        self.project = nn.Linear(channels, width)

    def forward(self, unions: Tensor, humans: Tensor, objects: Tensor) -> Tensor:
        """From (E, C) pooled unions and (E, 4) boxes to (E, width)."""
        pattern = [self.pattern(humans, objects)] if self.pattern else []
        layout = self.norm(torch.cat([*pattern, geometry.pair_geometry(humans, objects)], dim=1))
        gate = self.gate(torch.cat([unions, layout], dim=1))
        # Gating channels and averaging over positions commute.
        return self.project(gate * unions)


@ENCODER_REGISTRY.register()
class AppearanceEncoder(nn.Module):
    """
    The paper's two attention encoders. A photo without pixels gives zeros.

    Args:
        pair_context: where the gated union goes: "object" (averaged over the object's people),
            "edge", "plain" (on the edge, without a gate) or "none".
        layout_norm: standardise the pattern and the geometry, which the gate's appearance input
            would otherwise outweigh.
        dropout: on the pooled features.
        zero_init: begin with a gain of zero, so that the encoder can join a head that was
            trained from boxes alone without disturbing it.
    """

    @configurable
    def __init__(
        self,
        *,
        channels: int,
        width: int = 128,
        resolution: int = 7,
        human_context: bool = True,
        pair_context: str = "object",
        gate_width: int = 512,
        pattern_size: int = 64,
        layout_norm: bool = False,
        dropout: float = 0.0,
        zero_init: bool = False,
    ) -> None:
        super().__init__()
        self.resolution, self.pair_context = resolution, pair_context
        self.human_appearance = nn.Linear(channels, width)
        self.object_appearance = nn.Linear(channels, width)
        self.scene = SceneAttention(channels, width) if human_context else None
        gated = pair_context in ("object", "edge")
        settings = channels, width, gate_width, pattern_size, layout_norm
        self.union = GatedUnionContext(*settings) if gated else None
        self.dropout = nn.Dropout(dropout)
        self.gain = nn.Parameter(torch.zeros(3)) if zero_init else None
        self.widths = Widths(
            width * (1 + human_context),
            width * (1 + (pair_context == "object")),
            {"object": 0, "edge": width, "plain": channels, "none": 0}[pair_context],
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int) -> dict[str, Any]:
        settings = {key.lower(): value for key, value in cfg.MODEL.HOI.APPEARANCE.items()}
        del settings["start_silent"]
        return settings | {"channels": channels}

    def forward(self, graph: Graph, maps: FeatureMaps | None) -> GraphState:
        state = GraphState.zeros(graph, self.widths)
        if maps is None:
            return state

        def pool(nodes: Nodes, boxes: Tensor) -> Tensor:
            return self.dropout(maps.pool(nodes, boxes, self.resolution))

        state.humans = self.human_appearance(pool(graph.humans, graph.humans.boxes))
        state.objects = self.object_appearance(pool(graph.objects, graph.objects.boxes))
        if self.scene:
            context, attention = self.scene(state.humans, graph.humans, maps)
            state.humans = torch.cat([state.humans, context], dim=1)
            state.human_maps = attention.unflatten(1, maps.values.shape[1:3])
        if self.pair_context != "none":
            humans, objects = graph.pair_humans.boxes, graph.pair_objects.boxes
            context = pool(graph.pair_humans, geometry.union_boxes(humans, objects))
            context = self.union(context, humans, objects) if self.union else context
            if self.pair_context == "object":
                total = segment_sum(context, graph.edge_object, graph.objects.count)
                ones = torch.ones_like(context[:, :1])
                people = segment_sum(ones, graph.edge_object, graph.objects.count)
                state.objects = torch.cat([state.objects, total / people], dim=1)
            else:
                state.edges = context
        if self.gain is not None:
            state.humans = state.humans * self.gain[0]
            state.objects = state.objects * self.gain[1]
            state.edges = state.edges * self.gain[2]
        return state


@ENCODER_REGISTRY.register()
class LayoutEncoder(nn.Module):
    """Box geometry, detection scores and object classes: all that can be learnt without pixels."""

    @configurable
    def __init__(self, *, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.widths = Widths(width, width, width)
        self.classes = nn.Parameter(0.3 * torch.randn(len(vocabulary.objects) + 1, width))
        self.human = nn.Linear(geometry.BOX_LAYOUT_WIDTH + 1, width)
        self.object = nn.Linear(geometry.BOX_LAYOUT_WIDTH + 1, width)
        self.pair = nn.Linear(geometry.PAIR_LAYOUT_WIDTH, width)
        self.mix = nn.Linear(width, width)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int) -> dict[str, Any]:
        return {"vocabulary": vocabulary, "width": cfg.MODEL.HOI.GRAPH_NETWORK.WIDTH}

    def forward(self, graph: Graph, maps: FeatureMaps | None) -> GraphState:
        def describe(nodes: Nodes) -> Tensor:
            layout = geometry.box_layout(nodes.boxes, nodes.sizes)
            return torch.cat([layout, 4 * nodes.scores[:, None] - 3], dim=1)

        classes = gather_rows(self.classes, graph.objects.classes % len(self.classes))
        humans, objects = graph.pair_humans, graph.pair_objects
        pairs = self.pair(geometry.pair_layout(humans.boxes, objects.boxes, humans.sizes))
        pairs = F.gelu(pairs + gather_rows(classes, graph.edge_object))
        return GraphState(
            F.gelu(self.human(describe(graph.humans))),
            F.gelu(self.object(describe(graph.objects)) + classes),
            F.gelu(self.mix(pairs)),
        )

    def inherit(self, weights: dict[str, Tensor], old: Vocabulary) -> dict[str, Tensor]:
        """Weights learnt for another vocabulary. A new class starts as the average one."""
        known = weights["classes"]
        rows = [old.find_object(name) for name in self.vocabulary.objects] + [NO_OBJECT]
        classes = [known[:-1].mean(0) if row is None else known[row] for row in rows]
        return {"classes": torch.stack(classes)}
