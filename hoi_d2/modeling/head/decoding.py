"""From a scored batch to one record for each photo."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.roi_heads import ScoredGraph
from hoi_d2.structures import NO_OBJECT, Attention, HOIRecord, Vocabulary


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def to_records(
    detections: Detections,
    scored: ScoredGraph,
    vocabulary: Vocabulary,
    maps: FeatureMaps | None,
    with_attention: bool,
) -> list[HOIRecord]:
    """
    Interactions come by falling score. The present rows of `detections` must come first.
    Each tensor leaves the device once for the whole batch.
    """
    graph = scored.graph
    boxes, classes, box_scores, present, sizes = map(_array, vars(detections).values())
    scores, subjects = _array(scored.scores), _array(graph.pair_humans.row)
    objects = _array(graph.pair_objects.row.where(graph.pair_objects.classes >= 0, NO_OBJECT))
    bounds = np.searchsorted(_array(graph.pair_humans.image), np.arange(len(boxes) + 1))

    records = []
    for image, count in enumerate(present.sum(axis=1)):
        edges, actions = scores[bounds[image] : bounds[image + 1]].nonzero()
        edges += bounds[image]
        order = np.argsort(-scores[edges, actions], kind="stable")
        edges, actions = edges[order], actions[order]
        record = HOIRecord(
            vocabulary=vocabulary,
            width=int(sizes[image, 0]),
            height=int(sizes[image, 1]),
            boxes=boxes[image, :count],
            classes=classes[image, :count],
            box_scores=box_scores[image, :count],
            subjects=subjects[edges],
            objects=objects[edges],
            actions=actions,
            scores=scores[edges, actions],
            attention=_attention(scored, maps, image, count) if with_attention else None,
        )
        records.append(record)
    return records


def _attention(scored: ScoredGraph, maps: FeatureMaps | None, image: int, count: int) -> Attention:
    graph = scored.graph
    table = np.zeros((count, count))
    if scored.attention is not None:
        edges = (graph.pair_humans.image == image) & (graph.pair_objects.classes != NO_OBJECT)
        rows = _array(graph.pair_humans.row[edges]), _array(graph.pair_objects.row[edges])
        table[rows] = _array(scored.attention[edges].float())
    if scored.human_maps is None or maps is None:
        return Attention(table)
    # Cut or pad the batch's grid to the cells that this photo covers.
    width, height = (max(round(side), 1) for side in maps.extents[image].tolist())
    humans = graph.humans.image == image
    own = scored.human_maps[humans].float()
    own = F.pad(own, (0, width - own.shape[2], 0, height - own.shape[1]))
    views = np.zeros((count, height, width), dtype=np.float32)
    views[_array(graph.humans.row[humans])] = _array(own)
    return Attention(table, views)
