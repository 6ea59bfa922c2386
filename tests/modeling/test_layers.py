"""Each layer against an independent implementation, or against values worked out by hand."""

import pytest
import torch
import transformers
from detectron2.layers import ROIAlign
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import GATConv
from torchvision.ops import batched_nms

from hoi_d2.modeling import geometry
from hoi_d2.modeling.boxes.detections import BoxSelector, Detections
from hoi_d2.modeling.graph import Nodes
from hoi_d2.modeling.head.encoders import SceneAttention
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.modeling.head.graph_networks import GATLayer
from hoi_d2.modeling.head.losses import soft_margin
from hoi_d2.modeling.head.regions import RegionEmbedder

CPU = torch.device("cpu")
seeds = st.integers(0, 10_000)


def random_boxes(count, side=80.0):
    corners = torch.rand(count, 2, 2) * side
    return torch.cat([corners.amin(1), corners.amax(1) + 1], dim=1)


def nodes_of(boxes, image, sizes):
    count = len(boxes)
    image = torch.tensor(image)
    return Nodes(image, torch.arange(count), boxes, image, torch.ones(count), sizes[image])


def maps_of(*maps):
    outputs = [{"map": m, "extent": torch.tensor([m.shape[1], m.shape[0]])} for m in maps]
    return FeatureMaps.stack(outputs, CPU)


@given(seeds, st.booleans())
def test_gat_layer_matches_pytorch_geometric(seed, skip):
    torch.manual_seed(seed)
    layer = GATLayer(6, 5, batch_norm=False, skip=skip)
    oracle = GATConv(6, 5, negative_slope=0.0, bias=False, add_self_loops=False, residual=skip)
    with torch.no_grad():
        oracle.lin.weight.copy_(layer.linear.weight)
        oracle.att_dst.copy_(layer.score.weight[0])
        oracle.att_src.copy_(layer.score.weight[1])
        if skip:
            oracle.res.weight.copy_(layer.skip.weight)
    nodes = 3 * torch.randn(7, 6)
    links = ((torch.rand(7, 7) < 0.4) | torch.eye(7, dtype=torch.bool)).nonzero().T
    expected, (_, attention) = oracle(nodes, links, return_attention_weights=True)
    torch.testing.assert_close(layer(nodes, *links), (expected, attention[:, 0]))


@given(seeds)
def test_pooling_equals_the_mean_of_roi_align_whatever_the_padding(seed):
    torch.manual_seed(seed)
    small, large = torch.randn(6, 7, 3), torch.randn(9, 8, 3)
    boxes = random_boxes(5, side=95.0)
    nodes = nodes_of(boxes, [0, 0, 0, 1, 1], 16 * torch.tensor([[7.0, 6], [8, 9]]))
    align = ROIAlign(7, 1 / 16, sampling_ratio=2, aligned=True)
    rois = torch.cat([torch.zeros(5, 1), boxes], dim=1)
    crops = [
        align(small.permute(2, 0, 1)[None], rois[:3]),
        align(large.permute(2, 0, 1)[None], rois[3:]),
    ]
    pooled = maps_of(small, large).pool(nodes, boxes, 7)
    torch.testing.assert_close(pooled, torch.cat(crops).mean((2, 3)), atol=1e-5, rtol=1e-4)


def test_scene_attention_equals_the_projected_map_and_ignores_padding():
    torch.manual_seed(0)
    layer, small, queries = SceneAttention(5, 4), torch.randn(2, 3, 5), torch.randn(1, 4)
    human = nodes_of(random_boxes(1), [0], torch.ones(2, 2))
    context, _ = layer(queries, human, maps_of(small, torch.randn(4, 4, 5)))
    cells = layer.project(small.flatten(0, 1))
    torch.testing.assert_close(context, (queries @ cells.T / 2).softmax(1) @ cells)


def test_a_box_over_the_whole_photo_has_siglips_own_embedding(networks):
    tower = transformers.SiglipVisionModel.from_pretrained(networks / "siglip").eval()
    output = tower(pixel_values=torch.randn(1, 3, 32, 32))
    boxes = torch.tensor([[0.0, 0, 50, 40], [0, 0, 10, 10]])
    nodes = nodes_of(boxes, [0, 0], torch.tensor([[50.0, 40]]))
    maps = maps_of(output.last_hidden_state.view(8, 8, 32))
    whole, corner = RegionEmbedder(str(networks / "siglip"))(nodes, maps)
    expected = torch.nn.functional.normalize(output.pooler_output)[0]
    torch.testing.assert_close(whole, expected, atol=1e-5, rtol=1e-4)
    assert not torch.allclose(corner, expected, atol=1e-2)


@given(seeds)
def test_box_selection_equals_greedy_nms_with_caps(seed):
    torch.manual_seed(seed)
    boxes, classes, scores = random_boxes(60), torch.randint(3, (60,)), torch.rand(60)
    table = Detections(boxes[None], classes[None], scores[None], scores[None] > 0, torch.ones(1, 2))
    chosen = BoxSelector(0, 0.2, 0.5, max_people=4, max_objects=20)(table)
    kept = [row for row in batched_nms(boxes, scores, classes, 0.5).tolist() if scores[row] >= 0.2]
    people, things = ([r for r in kept if bool(classes[r]) == thing] for thing in (False, True))
    expected = scores[people[:4] + things[:20]].sort(descending=True).values
    assert chosen.scores[chosen.present].tolist() == expected.tolist()


def test_voting_averages_repeats_of_one_class_only():
    boxes = torch.tensor([[[0.0, 0, 100, 100], [10, 0, 110, 100], [4, 0, 104, 100]]])
    scores = torch.full((1, 3), 0.9)
    table = Detections(boxes, torch.tensor([[0, 0, 1]]), scores, scores > 0, 200 * torch.ones(1, 2))
    chosen = BoxSelector(0, 0.2, 0.5, 9, 9, voting=True)(table)
    assert sorted(chosen.boxes[chosen.present][:, 0].tolist()) == pytest.approx([4, 5])
    # A class outside the vocabulary leaves an absent row, whose class means nothing.
    table.present = torch.tensor([[True, False, True]])
    chosen = BoxSelector(0, 0.2, 0.5, 9, 9, voting=True)(table)
    assert sorted(chosen.boxes[chosen.present][:, 0].tolist()) == pytest.approx([0, 4])


def test_geometry_is_the_papers_equation():
    human, thing = torch.tensor([[0.0, 0, 10, 40]]), torch.tensor([[5.0, 30, 25, 35]])
    expected = [10 / 20, 12.5 / 20, 10 / 20, 25 / 475, 1 / 4, 4]
    assert geometry.pair_geometry(human, thing)[0].tolist() == pytest.approx(expected)


def test_pattern_keeps_the_aspect_ratio_and_gives_a_speck_one_cell():
    human, speck = torch.tensor([[0.0, 0, 320, 640]]), torch.tensor([[100.0, 600, 101, 601]])
    person_mask, speck_mask = geometry.interaction_pattern(human, speck, 64)[0]
    assert person_mask[:, 16:48].all()
    assert person_mask.sum() == 64 * 32
    assert speck_mask.nonzero().tolist() == [[60, 26]]


def test_soft_margin_is_pytorchs_loss():
    logits, targets = torch.randn(5, 7), torch.randint(2, (5, 7)).float()
    expected = torch.nn.MultiLabelSoftMarginLoss()(logits, targets)
    torch.testing.assert_close(soft_margin(logits, targets, torch.ones(5, 7)), expected)
