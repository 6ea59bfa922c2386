# Xia and Wu (2021). "Reading" marks what the paper leaves open; see docs/paper.md.
_BASE_: Base-VGG16-RCNN.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  ROI_HEADS:
    NAME: HOIROIHeads
  HOI:
    # MODEL.WEIGHTS may be a detector alone.
    NEW_PARTS: [roi_heads.encoders, roi_heads.graph_network, roi_heads.scorer, roi_heads.calibration]
    BOXES:
      NAME: FasterRCNN
    GRAPH:
      PERSON_OBJECTS: True  # departure: ten HICO-DET classes need it
      OBJECT_COPIES: True  # reading
    APPEARANCE:
      LAYOUT_NORM: True  # reading
    GRAPH_NETWORK:
      NAME: GAT
      NUM_LAYERS: 2
      WIDTH: 1024
      SKIP: True  # reading
    SCORER:
      NAME: NodeProduct
      KEEP_RATIO: 0.5  # reading
    LOSS:
      NAME: NodeSoftMargin
SOLVER:
  OPTIMIZER: ADAM
  IMS_PER_BATCH: 10
  BASE_LR: 0.001
  LR_FACTORS:  # reading
    - [backbone, 0.01]
    - [proposal_generator, 0.1]
    - [roi_heads.box_head, 0.1]
    - [roi_heads.box_predictor, 0.1]
    - [roi_heads.res5, 0.1]
  GAMMA: 0.7
  STEP_EPOCHS: 6
  EPOCHS: 24  # reading
  MAX_ITER: 0
  WARMUP_ITERS: 0
  WEIGHT_DECAY: 0.0
  CHECKPOINT_PERIOD: 1000
