"""The model and its parts. Importing this package registers them all."""

from hoi_d2.environment import require_detectron2

require_detectron2()

from hoi_d2.modeling.boxes import own_objects, wrappers  # noqa: F401
from hoi_d2.modeling.graph import Graph, GraphState, Widths
from hoi_d2.modeling.head import activities, edge_classifier, encoders, graph_networks  # noqa: F401
from hoi_d2.modeling.meta_arch import HOIRCNN
from hoi_d2.modeling.registry import (
    BOX_SOURCE_REGISTRY,
    ENCODER_REGISTRY,
    FEATURE_SOURCE_REGISTRY,
    GRAPH_NETWORK_REGISTRY,
    LOSS_REGISTRY,
    SCORER_REGISTRY,
)
from hoi_d2.modeling.roi_heads import HOIROIHeads, InteractionBranch

__all__ = [
    "BOX_SOURCE_REGISTRY",
    "ENCODER_REGISTRY",
    "FEATURE_SOURCE_REGISTRY",
    "GRAPH_NETWORK_REGISTRY",
    "HOIRCNN",
    "LOSS_REGISTRY",
    "SCORER_REGISTRY",
    "Graph",
    "GraphState",
    "HOIROIHeads",
    "InteractionBranch",
    "Widths",
]
