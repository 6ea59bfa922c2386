# For `hoi-d2 train --detector train`: a small Faster R-CNN learns the user's objects jointly.
VERSION: 2
MODEL:
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_timm_backbone, FREEZE_AT: 2}
  TIMM: {ARCHITECTURE: resnet18, WEIGHTS: timm/resnet18.a1_in1k}
  RPN: {IN_FEATURES: [stride16], POST_NMS_TOPK_TRAIN: 300, POST_NMS_TOPK_TEST: 150}
  ROI_HEADS: {IN_FEATURES: [stride16], BATCH_SIZE_PER_IMAGE: 64}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, FC_DIM: 512, POOLER_RESOLUTION: 5}
  HOI:
    FREEZE_DETECTOR: False
    NEW_PARTS: [backbone, proposal_generator, roi_heads.box_head, roi_heads.box_predictor,
      roi_heads.graph_network]
    VIEW_SIZE: []
    FAST_VIEW_SIZE: []
    FAST: True
    BOXES: {NAME: FasterRCNN, WRAPPERS: [], APPEND_GROUND_TRUTH: True}
    SCORER: {BOX_SCORE_POWER: 1.0}
INPUT:
  FORMAT: RGB
SOLVER:
  IMS_PER_BATCH: 4
  LR_FACTORS: [[backbone, 0.3], [roi_heads.scorer, 10.0], [roi_heads.scorer.mix, 1.0]]
  WARMUP_ITERS: 50
  EPOCHS: 24
