"""The head's view of a large scene, in which each window stands in for a photo."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.boxes.windows import misfit
from hoi_d2.modeling.geometry import covered_share
from hoi_d2.modeling.graph import Graph, GraphBuilder, Nodes
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.structures import NO_OBJECT

VISIBLE_SHARE = 0.3  # A window has the boxes of which it shows at least this much.


@dataclass
class Scenes:
    """
    Attributes:
        graph: what the head reads. Its images are windows, and its boxes are in their pixels.
        on_photos: the same nodes and edges, by the images, rows and pixels of the photos' table.
        owners: (H,) True in the one window that answers for a person. The person's other windows
            have them as context.
        owned: (E, 1) the edges that count. Those are the edges of the `owners`, and those that
            join a person in the whole picture to a thing outside their own window.
        edge_owner: (E,) the node among the `owners` for each edge's person.
    """

    graph: Graph
    on_photos: Graph
    owners: Tensor
    owned: Tensor
    edge_owner: Tensor

    @classmethod
    def build(cls, table: Detections, maps: FeatureMaps | None, build: GraphBuilder) -> "Scenes":
        if maps is None or maps.windows is None:
            graph = build(table)
            everybody, edges = graph.humans.image >= 0, graph.edge_human
            return cls(graph, graph, everybody, everybody[edges, None], edges)
        assert maps.photos is not None
        photos = maps.photos
        windows = (maps.windows * table.sizes[photos].repeat(1, 2))[:, None]
        boxes, sizes = table.boxes[photos], (windows[..., 2:] - windows[..., :2])[:, 0]
        counts = torch.bincount(photos)
        costs = misfit(boxes, windows).split(counts.tolist())
        own_windows = torch.stack([part.argmin(dim=0) for part in costs])
        own_windows += (counts.cumsum(0) - counts)[:, None]
        visible = covered_share(boxes, windows) >= VISIBLE_SHARE
        boxes = (boxes - windows[..., :2].repeat(1, 1, 2)).clamp(min=0)
        local = Detections(
            boxes.minimum(sizes.repeat(1, 2)[:, None]),
            table.classes[photos],
            table.scores[photos],
            table.present[photos] & visible,
            sizes,
        )
        # Each window keeps only its own rows, so that pairing costs no more in a larger scene.
        rows = local.present_first()
        graph = build(local.reordered(rows))

        def on_photo(nodes: Nodes) -> Nodes:
            # The null object lies past the last row, and nothing reads its place.
            row = rows[nodes.image, nodes.row.masked_fill(nodes.classes == NO_OBJECT, 0)]
            placed = Nodes.from_table(table, photos[nodes.image], row)
            return replace(placed, classes=nodes.classes, scores=nodes.scores)

        humans, objects = on_photo(graph.humans), on_photo(graph.objects)
        on_photos = Graph(humans, objects, graph.edge_human, graph.edge_object)
        own_window, edges = own_windows[humans.image, humans.row], graph.edge_human
        owners = own_window == graph.humans.image
        nodes = torch.zeros_like(own_windows)
        nodes[humans.image[owners], humans.row[owners]] = owners.nonzero()[:, 0]

        things = on_photos.pair_objects
        is_whole = (maps.windows[:, 2:] - maps.windows[:, :2] == 1).all(dim=1)
        is_far = is_whole[graph.pair_humans.image] & ~visible[own_window[edges], things.row]
        is_far &= (things.classes != NO_OBJECT) & (things.classes != humans.classes[edges])
        owned = (owners[edges] | is_far)[:, None]
        return cls(graph, on_photos, owners, owned, nodes[humans.image, humans.row][edges])
