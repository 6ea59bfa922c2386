"""Graph networks. Each maps (graph, `GraphState`) to a `GraphState` of its `widths`."""

from itertools import pairwise
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.modeling.graph import (
    Graph,
    GraphState,
    Widths,
    gather_rows,
    segment_softmax,
    segment_sum,
)
from hoi_d2.modeling.registry import GRAPH_NETWORK_REGISTRY
from hoi_d2.structures import Vocabulary


class NodeBatchNorm(nn.BatchNorm1d):
    """Over all nodes of a batch. With fewer than two it uses the running statistics."""

    def forward(self, nodes: Tensor) -> Tensor:
        if self.training and len(nodes) > 1:
            return super().forward(nodes)
        assert self.running_mean is not None and self.running_var is not None
        nodes = (nodes - self.running_mean) / (self.running_var + self.eps).sqrt()
        return nodes * self.weight + self.bias if self.affine else nodes


class GATLayer(nn.Module):
    """
    The paper's equations 3 to 6, without the final activation.

    Args:
        skip: add a projection of each node's own input. This attention cannot favour a node's
            own features, so without it linked nodes get nearly the same output.
    """

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, skip: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = NodeBatchNorm(outputs) if batch_norm else nn.Identity()
        self.score = nn.Linear(outputs, 2, bias=False)  # the receiver's and the sender's halves
        self.skip = nn.Linear(inputs, outputs, bias=False) if skip else None

    def forward(self, nodes: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
        """Takes (N, C) nodes and (L,) directed links; gives the nodes and (L,) attention."""
        own = self.skip(nodes) if self.skip else 0
        nodes = self.norm(self.linear(nodes))
        as_receiver, as_sender = self.score(nodes).split(1, dim=1)
        logits = F.relu(gather_rows(as_receiver, receivers) + gather_rows(as_sender, senders))
        attention = segment_softmax(logits, receivers, nodes.shape[0])
        messages = attention * gather_rows(nodes, senders)
        return segment_sum(messages, receivers, nodes.shape[0]) + own, attention[:, 0]


@GRAPH_NETWORK_REGISTRY.register()
class GAT(nn.Module):
    """The paper's network. Its last layer gives the action logits of each node."""

    @configurable
    def __init__(
        self, *, inputs: int, width: int, num_layers: int, num_actions: int, skip: bool = False
    ) -> None:
        super().__init__()
        sizes = [inputs, *[width] * (num_layers - 1), num_actions]
        self.layers = nn.ModuleList(
            GATLayer(before, after, batch_norm=depth < num_layers - 1, skip=skip)
            for depth, (before, after) in enumerate(pairwise(sizes))
        )
        self.widths = Widths(num_actions, num_actions, 0)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> dict[str, Any]:
        return {
            "inputs": inputs.humans,
            "width": cfg.MODEL.HOI.GRAPH_NETWORK.WIDTH,
            "num_layers": cfg.MODEL.HOI.GRAPH_NETWORK.NUM_LAYERS,
            "num_actions": len(vocabulary.actions),
            "skip": cfg.MODEL.HOI.GRAPH_NETWORK.SKIP,
        }

    def forward(self, graph: Graph, state: GraphState) -> GraphState:
        nodes = torch.cat([state.humans, state.objects])
        humans, objects = graph.edge_human, graph.edge_object + graph.humans.count
        loops = torch.arange(nodes.shape[0], device=nodes.device)
        senders = torch.cat([objects, humans, loops])
        receivers = torch.cat([humans, objects, loops])
        for depth, layer in enumerate(self.layers):
            nodes, attention = layer(F.elu(nodes) if depth else nodes, senders, receivers)
        split = graph.humans.count
        edges = state.edges[:, :0]
        return GraphState(nodes[:split], nodes[split:], edges, attention[: humans.shape[0]])


@GRAPH_NETWORK_REGISTRY.register()
class ThreeStreams(nn.Module):
    """The paper's ablation without a graph: logits from person, object and union separately."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> None:
        super().__init__()
        width, actions = cfg.MODEL.HOI.GRAPH_NETWORK.WIDTH, len(vocabulary.actions)
        self.streams = nn.ModuleList(
            nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, actions))
            for size in inputs
        )
        self.widths = Widths(actions, actions, actions)

    def forward(self, graph: Graph, state: GraphState) -> GraphState:
        human, thing, union = self.streams
        return GraphState(human(state.humans), thing(state.objects), union(state.edges))


class PairMixer(nn.Module):
    """A linear layer over [human, object, edge] that projects each node once, not once per edge."""

    def __init__(self, inputs: Widths, outputs: int) -> None:
        super().__init__()
        self.human = nn.Linear(inputs.humans, outputs, bias=False)
        self.object = nn.Linear(inputs.objects, outputs, bias=False)
        self.edge = nn.Linear(inputs.edges, outputs)

    def forward(self, graph: Graph, state: GraphState) -> Tensor:
        humans = gather_rows(self.human(state.humans), graph.edge_human)
        objects = gather_rows(self.object(state.objects), graph.edge_object)
        return F.gelu(humans + objects + self.edge(state.edges))


class EdgeAttention(nn.Module):
    """
    One direction of message passing. The non-linearity comes before the scoring vector (GATv2)
    and sees the edge, so each person can prefer another object.
    """

    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.messages = PairMixer(Widths(width, width, width), width)
        self.score = nn.Linear(width, num_heads, bias=False)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(
        self, graph: Graph, state: GraphState, nodes: Tensor, receivers: Tensor
    ) -> tuple[Tensor, Tensor]:
        messages = self.messages(graph, state)
        attention = segment_softmax(self.score(messages), receivers, nodes.shape[0])
        heads = self.score.out_features
        head_width = self.score.in_features // heads
        weighted = (messages.view(-1, heads, head_width) * attention[:, :, None]).flatten(1)
        received = segment_sum(weighted, receivers, nodes.shape[0])
        return self.norm(nodes + self.output(received)), attention.mean(dim=1)


class EdgeGATLayer(nn.Module):
    """Updates humans and objects from their edges, and then edges from their updated ends."""

    def __init__(self, width: int, num_heads: int, attend: bool) -> None:
        super().__init__()
        self.to_humans = EdgeAttention(width, num_heads) if attend else None
        self.to_objects = EdgeAttention(width, num_heads) if attend else None
        self.to_edges = PairMixer(Widths(width, width, width), width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, graph: Graph, state: GraphState) -> GraphState:
        if self.to_humans and self.to_objects:
            humans, attention = self.to_humans(graph, state, state.humans, graph.edge_human)
            objects, _ = self.to_objects(graph, state, state.objects, graph.edge_object)
            state = GraphState(humans, objects, state.edges, attention)
        edges = self.norm(state.edges + self.output(self.to_edges(graph, state)))
        return GraphState(state.humans, state.objects, edges, state.attention)


@GRAPH_NETWORK_REGISTRY.register()
class EdgeGAT(nn.Module):
    """
    Dynamic graph attention with a state on each edge.

    Args:
        num_heads: 0 turns attention off, so that each pair is judged alone.
    """

    @configurable
    def __init__(self, *, inputs: Widths, width: int, num_layers: int, num_heads: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(
            nn.Sequential(nn.Linear(size, width), nn.LayerNorm(width)) for size in inputs
        )
        self.layers = nn.ModuleList(
            EdgeGATLayer(width, num_heads, attend=num_heads > 0) for _ in range(num_layers)
        )
        self.widths = Widths(width, width, width)

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary, inputs: Widths) -> dict[str, Any]:
        settings = cfg.MODEL.HOI.GRAPH_NETWORK
        return {
            "inputs": inputs,
            "width": settings.WIDTH,
            "num_layers": settings.NUM_LAYERS,
            "num_heads": settings.NUM_HEADS,
        }

    def forward(self, graph: Graph, state: GraphState) -> GraphState:
        human, thing, edge = self.inputs
        state = GraphState(human(state.humans), thing(state.objects), edge(state.edges))
        for layer in self.layers:
            state = layer(graph, state)
        return state
