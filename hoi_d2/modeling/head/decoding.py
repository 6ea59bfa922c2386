"""From a scored graph to interactions. The predictor and the ONNX export both decode here."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.graph import Graph
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.scenes import Scenes
from hoi_d2.structures import NO_OBJECT, Attention, HOIRecord, Vocabulary

BOX_COLUMNS = "boxes", "classes", "box_scores"
INTERACTION_COLUMNS = "subjects", "objects", "actions", "scores"


@dataclass
class ScoredGraph:
    """
    Attributes:
        scores: (E, A) probabilities. Zero marks what is impossible or was pruned.
        attention, human_maps: as in `GraphState`.
    """

    scenes: Scenes
    scores: Tensor
    attention: Tensor | None
    human_maps: Tensor | None

    @property
    def graph(self) -> Graph:
        return self.scenes.on_photos


def decode(table: Detections, scored: ScoredGraph) -> tuple[list[Tensor], list[Tensor]]:
    """
    The whole batch's `BOX_COLUMNS` and `INTERACTION_COLUMNS`, each followed by the image of each
    row. Interactions come by falling score. The present rows of `table` must come first.
    """
    images, rows = table.present.nonzero().unbind(1)
    boxes = [column[images, rows] for column in (table.boxes, table.classes, table.scores)]
    edges, actions = (scored.scores > 0).nonzero().unbind(1)
    scores, order = scored.scores[edges, actions].sort(descending=True)
    edges, humans, objects = edges[order], scored.graph.pair_humans, scored.graph.pair_objects
    object_rows = objects.row.masked_fill(objects.classes == NO_OBJECT, NO_OBJECT)
    interactions = [humans.row[edges], object_rows[edges], actions[order], scores]
    return [*boxes, images], [*interactions, humans.image[edges]]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def to_records(
    table: Detections,
    scored: ScoredGraph,
    vocabulary: Vocabulary,
    maps: FeatureMaps | None,
    with_attention: bool,
) -> list[HOIRecord]:
    """Each tensor leaves the device once for the whole batch."""
    parts = [list(map(_array, columns)) for columns in decode(table, scored)]
    records = []
    for image, (width, height) in enumerate(table.sizes.long().tolist()):
        own = [column[images == image] for *columns, images in parts for column in columns]
        record = HOIRecord(
            vocabulary=vocabulary,
            width=width,
            height=height,
            attention=attention_of(scored, maps, image, len(own[0])) if with_attention else None,
            **dict(zip(BOX_COLUMNS + INTERACTION_COLUMNS, own, strict=True)),
        )
        records.append(record)
    return records


def attention_of(
    scored: ScoredGraph, maps: FeatureMaps | None, image: int, count: int
) -> Attention:
    """For a record with `count` boxes, of which the table's come first."""
    graph = scored.graph
    table = np.zeros((count, count))
    if scored.attention is not None:
        edges = (graph.pair_humans.image == image) & (graph.pair_objects.classes != NO_OBJECT)
        edges &= scored.scenes.owned[:, 0]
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
