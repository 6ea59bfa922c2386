"""The paper's head on Detectron2's ResNet-50-FPN, for Detectron2's lazyconfig_train_net.py."""

from importlib.resources import files

import torch
from detectron2.config import LazyCall as L
from detectron2.config import LazyConfig
from detectron2.data import (
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from detectron2.solver import get_default_optimizer_params
from fvcore.common.param_scheduler import StepParamScheduler
from omegaconf import OmegaConf

import hoi_d2.config  # noqa: F401  (It registers the data sets.)
from hoi_d2 import HOIEvaluator, HOIMapper
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.data.preprocessing import Preprocessing
from hoi_d2.modeling import HOIROIHeads
from hoi_d2.modeling.boxes.detections import BoxSelector
from hoi_d2.modeling.graph import GraphBuilder
from hoi_d2.modeling.head.encoders import AppearanceEncoder
from hoi_d2.modeling.head.graph_networks import GAT
from hoi_d2.modeling.head.losses import NodeSoftMargin
from hoi_d2.modeling.head.scorers import NodeProduct

# Detectron2 0.6's `model_zoo` cannot be imported, because it needs pkg_resources.
common = files("detectron2") / "model_zoo/configs/common"
vocabulary = L(hico_vocabulary)()

model = LazyConfig.load(f"{common}/models/mask_rcnn_fpn.py", "model")
for key in ("num_classes", "mask_in_features", "mask_pooler", "mask_head"):
    del model.roi_heads[key]
model.roi_heads.box_predictor.num_classes = 80
model.roi_heads.update(
    _target_=HOIROIHeads,
    vocabulary=vocabulary,
    level=("p4", 16),
    select_boxes=L(BoxSelector)(person=0),
    build_graph=L(GraphBuilder)(vocabulary=vocabulary, object_copies=True),
    encoders=[["AppearanceEncoder", L(AppearanceEncoder)(channels=256, layout_norm=True)]],
    graph_network=L(GAT)(inputs=256, width=1024, num_layers=2, num_actions=117, skip=True),
    scorer=L(NodeProduct)(vocabulary=vocabulary, keep_ratio=0.0),
    loss=L(NodeSoftMargin)(),
)

resize = L(Preprocessing)(short_sides=(800,), long_side=1333, input_format="BGR")
dataloader = OmegaConf.create()
dataloader.train = L(build_detection_train_loader)(
    dataset=L(get_detection_dataset_dicts)(names="hico_train"),
    mapper=L(HOIMapper)(is_train=True, vocabulary=vocabulary, preprocessing=resize, flip=True),
    total_batch_size=10,
    num_workers=4,
)
dataloader.test = L(build_detection_test_loader)(
    dataset=L(get_detection_dataset_dicts)(names="hico_test", filter_empty=False),
    mapper=L(HOIMapper)(is_train=False, vocabulary=vocabulary, preprocessing=resize),
    num_workers=4,
)
dataloader.evaluator = L(HOIEvaluator)(dataset_name="${..test.dataset.names}")

train = LazyConfig.load(f"{common}/train.py", "train")
train.init_checkpoint = (
    "detectron2://COCO-Detection/faster_rcnn_R_50_FPN_3x/137849458/model_final_280758.pkl"
)
train.max_iter = 90_000  # 24 epochs
train.output_dir = "output/lazy_hico_gat"

# The paper's rate of 0.001 would ruin the pre-trained detector, which shares it here.
optimizer = L(torch.optim.Adam)(params=L(get_default_optimizer_params)(), lr=0.0001)
lr_multiplier = L(StepParamScheduler)(
    num_updates=train.max_iter, values=[0.7**step for step in range(4)]
)
