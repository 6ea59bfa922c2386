"""Refusing configs whose parts cannot work together, and reading those of format version 1."""

from collections.abc import Iterator

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, ROI_HEADS_REGISTRY

from hoi_d2.errors import HOIError
from hoi_d2.modeling import registry
from hoi_d2.modeling.version1 import upgrade_config

_REGISTRIES = {
    "BOXES": registry.BOX_SOURCE_REGISTRY,
    "FEATURES": registry.FEATURE_SOURCE_REGISTRY,
    "GRAPH_NETWORK": registry.GRAPH_NETWORK_REGISTRY,
    "SCORER": registry.SCORER_REGISTRY,
    "LOSS": registry.LOSS_REGISTRY,
}
# A part, the parts that it cannot work with, and what it needs from them.
_CONFLICTS = [
    ("NodeProduct", {"EdgeGAT"}, "action logits on the nodes"),
    ("NodeSoftMargin", {"EdgeGAT", "EdgeClassifier"}, "action logits on the nodes"),
    ("StreamSum", {"GAT", "EdgeGAT"}, "action logits on the nodes and the edges"),
    ("Prototypes", {"GAT", "ThreeStreams", "EdgeGAT"}, "the output of PersonEncoder"),
    ("EdgeClassifier", {"GAT"}, "features on the edges"),
    ("EdgeSoftMargin", {"NodeProduct"}, "action logits on the edges"),
]


def finds_interactions(cfg: CfgNode) -> bool:
    """False for the config of a plain detector."""
    heads = registry.get_part(ROI_HEADS_REGISTRY, cfg.MODEL.ROI_HEADS.NAME)
    return hasattr(heads, "interaction_losses")


def outside_parts(cfg: CfgNode) -> str | None:
    """The key, if any, that asks for more than a stock `GeneralizedRCNN` can do."""
    hoi = cfg.MODEL.HOI
    asked = {
        "MODEL.HOI.BOXES.NAME": hoi.BOXES.NAME != "FasterRCNN",
        "MODEL.HOI.FEATURES.NAME": hoi.FEATURES.NAME != "BackboneFeatures",
        "MODEL.HOI.BOXES.WRAPPERS": hoi.BOXES.WRAPPERS,
        "MODEL.HOI.VIEW_SIZE": hoi.VIEW_SIZE,
        "MODEL.HOI.FREEZE_DETECTOR": hoi.FREEZE_DETECTOR,
        "DATASETS.BOXES_ONLY": cfg.DATASETS.BOXES_ONLY,
    }
    return next((key for key, value in asked.items() if value), None)


def checked(cfg: CfgNode) -> CfgNode:
    """A writable copy in today's terms, with the meta-architecture that its parts need."""
    cfg = cfg.clone()
    cfg.defrost()
    upgrade_config(cfg)
    hoi = cfg.MODEL.HOI
    if hoi.FAST or hoi.BOXES.NAME == "GivenBoxes":
        wrappers = () if hoi.BOXES.NAME == "GivenBoxes" else hoi.BOXES.WRAPPERS
        parts = (registry.get_part(registry.BOX_SOURCE_REGISTRY, name) for name in wrappers)
        hoi.BOXES.WRAPPERS = tuple(filter(None, (getattr(x, "one_pass", None) for x in parts)))
        if hoi.FEATURES.NAME == "CloseFeatures":
            hoi.FEATURES.NAME = "PretrainedFeatures"
    registry.get_part(BACKBONE_REGISTRY, cfg.MODEL.BACKBONE.NAME)
    if finds_interactions(cfg):
        if problem := next(_problems(cfg), None):
            raise HOIError(f"The config cannot work: {problem}.")
        if outside_parts(cfg):
            use_wrapper(cfg)
    elif cfg.MODEL.META_ARCHITECTURE == "HOIRCNN":
        raise HOIError("HOIRCNN needs MODEL.ROI_HEADS.NAME to be HOIROIHeads, or a head like it.")
    return cfg


def use_wrapper(cfg: CfgNode) -> None:
    """`HOIRCNN` takes the same weights as the stock model. A user's own architecture stays."""
    if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
        cfg.MODEL.META_ARCHITECTURE = "HOIRCNN"


def _problems(cfg: CfgNode) -> Iterator[str]:
    hoi = cfg.MODEL.HOI
    for section, parts in _REGISTRIES.items():
        registry.get_part(parts, hoi[section].NAME)
    for name in hoi.ENCODERS:
        registry.get_part(registry.ENCODER_REGISTRY, name)
    for name in hoi.BOXES.WRAPPERS:
        registry.get_part(registry.BOX_SOURCE_REGISTRY, name)
    chosen = {hoi[section].NAME for section in _REGISTRIES}
    for part, others, need in _CONFLICTS:
        if part in chosen and (found := sorted(others & chosen)):
            yield f"{part} needs {need}, which {found[0]} does not give"

    encoder, network = hoi.APPEARANCE, hoi.GRAPH_NETWORK
    if not hoi.ENCODERS:
        yield "MODEL.HOI.ENCODERS is empty"
    if encoder.PAIR_CONTEXT not in ("object", "edge", "plain", "none"):
        yield f"PAIR_CONTEXT is {encoder.PAIR_CONTEXT!r}, not object, edge, plain or none"
    if encoder.PATTERN_SIZE % 16:
        yield "APPEARANCE.PATTERN_SIZE must be a multiple of 16"
    uneven = (encoder.PAIR_CONTEXT == "object") != encoder.HUMAN_CONTEXT
    if network.NAME == "GAT" and "AppearanceEncoder" in hoi.ENCODERS and uneven:
        yield 'GAT needs nodes of one width: HUMAN_CONTEXT with PAIR_CONTEXT "object", or neither'
    if network.NAME == "EdgeGAT" and network.WIDTH % max(network.NUM_HEADS, 1):
        yield "GRAPH_NETWORK.WIDTH must be a multiple of NUM_HEADS"
    for key in ("VIEW_SIZE", "FAST_VIEW_SIZE"):
        if len(hoi[key]) not in (0, 2):
            yield f"MODEL.HOI.{key} must be empty, or a short and a long side"
    if hoi.FAST_VIEW_SIZE and not hoi.VIEW_SIZE:
        yield "MODEL.HOI.FAST_VIEW_SIZE needs a VIEW_SIZE"
    if hoi.VIEW_SIZE and hoi.BOXES.NAME == "FasterRCNN" and not hoi.FREEZE_DETECTOR:
        yield "a FasterRCNN that trains takes its size from INPUT, so VIEW_SIZE must be empty"
    has_box_head = cfg.MODEL.ROI_BOX_HEAD.NAME or cfg.MODEL.ROI_HEADS.NAME == "HOIRes5ROIHeads"
    if hoi.BOXES.NAME == "FasterRCNN" and not has_box_head:
        yield "FasterRCNN needs the backbone and box head keys of a config like Base-VGG16-RCNN"
