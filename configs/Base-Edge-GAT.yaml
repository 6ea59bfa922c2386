# The edge model, on a frozen detector and a frozen backbone. See docs/models.md.
VERSION: 2
MODEL:
  META_ARCHITECTURE: HOIRCNN
  ROI_HEADS:
    NAME: HOIROIHeads
  HOI:
    ENCODERS: [LayoutEncoder, AppearanceEncoder]
    BOXES:
      NAME: TransformersDetector
      SOURCE: facebook/detr-resnet-50
      NMS_THRESH: 0.4
      VOTING: True
      APPEND_GROUND_TRUTH: False
    FEATURES:
      NAME: PretrainedFeatures
      SOURCE: google/siglip2-base-patch16-224
      SIZE: 224
    APPEARANCE:
      WIDTH: 256
      PAIR_CONTEXT: edge
      GATE_WIDTH: 256
      PATTERN_SIZE: 0
      DROPOUT: 0.1
      ZERO_INIT: True
    GRAPH_NETWORK:
      NAME: EdgeGAT
      WIDTH: 256
    SCORER:
      NAME: EdgeClassifier
      BOX_SCORE_POWER: 2.8
    LOSS:
      NAME: EdgeFocal
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [480]
  MAX_SIZE_TRAIN: 800
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 800
SOLVER:
  OPTIMIZER: ADAMW
  IMS_PER_BATCH: 32
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.05
  MAX_GRAD_NORM: 1.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 200
  EPOCHS: 15
  MAX_ITER: 0
  CHECKPOINT_PERIOD: 1000
DATALOADER:
  NUM_WORKERS: 2
