DATALOADER: {NUM_WORKERS: 0}
DATASETS:
  BOXES_ONLY: [hico_boxes, vcoco_boxes]
  TRAIN: [vcoco_photos, people_photos_vcoco, vcoco_boxes]
  TRAIN_REPEATS: [1.0, 0.4, 0.1]
INPUT:
  FORMAT: RGB
  MAX_PIXELS: 13000000
  MAX_SIZE_TEST: 800
  MAX_SIZE_TRAIN: 800
  MIN_SIZE_TEST: 0
  MIN_SIZE_TRAIN: [0]
  RANDOM_FLIP: none
MODEL:
  HOI:
    APPEARANCE: {DROPOUT: 0.3, GATE_WIDTH: 64, HUMAN_CONTEXT: true, LAYOUT_NORM: false, PAIR_CONTEXT: edge,
      PATTERN_SIZE: 0, RESOLUTION: 7, WIDTH: 32, ZERO_INIT: true}
    BOXES:
      APPEND_GROUND_TRUTH: false
      MAX_OBJECTS: 1500
      MAX_PEOPLE: 500
      NAME: TransformersDetector
      NMS_THRESH: 0.4
      OWN_OBJECTS: []
      SCORE_THRESH: 0.15
      SOURCE: facebook/detr-resnet-50@1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b
      VOTING: true
      WRAPPERS: [CloseLook, Tiles]
    ENCODERS: [LayoutEncoder, AppearanceEncoder]
    EXACT: false
    FAST: false
    FAST_VIEW_SIZE: [448, 672]
    FEATURES: {CROPS: 0, FAST_SIZE: 192, LEVEL: '', NAME: CloseFeatures, SIZE: 224, SOURCE: google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2}
    FREEZE_DETECTOR: false
    GRAPH: {NEIGHBOURS: 16, OBJECT_COPIES: false, PERSON_OBJECTS: true}
    GRAPH_NETWORK: {NAME: EdgeGAT, NUM_HEADS: 4, NUM_LAYERS: 2, SKIP: false, WIDTH: 128}
    LOSS: {GAMMA: 0.1, NAME: EdgeFocal}
    NEW_PARTS: []
    OPEN_DETECTOR: google/owlvit-base-patch32
    SCORER: {BOX_SCORE_POWER: 2.8, INTERACTIVENESS: true, KEEP_RATIO: 0.5, NAME: EdgeClassifier, PHRASES: true}
    SCORE_THRESH: 0.3
    VIEW_SIZE: [480, 800]
    VOCABULARY: ''
  META_ARCHITECTURE: HOIRCNN
  ROI_HEADS: {NAME: HOIROIHeads}
SEED: 0
SOLVER:
  CHECKPOINT_PERIOD: 1000
  EPOCHS: 6
  IMS_PER_BATCH: 32
  LR_FACTORS:
  - [roi_heads.encoders.AppearanceEncoder.gain, 10.0]
  - [roi_heads.scorer.combination_bias, 10.0]
  - [roi_heads.scorer.human_evidence, 0.4]
  - [roi_heads.scorer.human_evidence.bias, 10.0]
  - [roi_heads.scorer.human_evidence.phrase_weight, 5.0]
  - [roi_heads.scorer.object_evidence, 0.4]
  - [roi_heads.scorer.object_evidence.bias, 10.0]
  - [roi_heads.scorer.object_evidence.phrase_weight, 5.0]
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_GRAD_NORM: 1.0
  MAX_ITER: 0
  OPTIMIZER: ADAMW
  WARMUP_ITERS: 10
  WEIGHT_DECAY: 0.05
VERSION: 2
