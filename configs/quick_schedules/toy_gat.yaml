# The paper's VGG16 Faster R-CNN and head learn the generated toy data set together.
_BASE_: ../Base-GAT.yaml
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[20, 36]]
    ASPECT_RATIOS: [[1.0, 2.0]]
  RPN:
    POST_NMS_TOPK_TRAIN: 32
    POST_NMS_TOPK_TEST: 24
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 16
    POSITIVE_FRACTION: 0.5
  ROI_BOX_HEAD:
    FC_DIM: 128
    POOLER_RESOLUTION: 3
  BACKBONE:
    FREEZE_AT: 4
  HOI:
    BOXES: {SCORE_THRESH: 0.5, NMS_THRESH: 0.3, MAX_PEOPLE: 2, MAX_OBJECTS: 3}
    APPEARANCE: {PATTERN_SIZE: 32}
    SCORER: {KEEP_RATIO: 0.0}
DATASETS:
  TRAIN: [toy_train]
  TEST: [toy_val]
INPUT:
  MIN_SIZE_TRAIN: [96]
  MIN_SIZE_TEST: 96
SOLVER:
  IMS_PER_BATCH: 4
  LR_FACTORS:
    - [backbone, 0.05]
    - [proposal_generator, 0.3]
    - [roi_heads.box_head, 0.3]
    - [roi_heads.box_predictor, 0.3]
  GAMMA: 0.4
  WARMUP_ITERS: 20
  MAX_ITER: 600
TEST:
  EXPECTED_RESULTS: [[pairs, map, 90.0, 10.0]]
DATALOADER:
  NUM_WORKERS: 0
SEED: 0
OUTPUT_DIR: output/toy_gat
