# Xia and Wu (2021). "Reading" marks what the paper leaves open; see docs/paper.md.
_BASE_: Base-VGG16-RCNN.yaml
MODEL:
  META_ARCHITECTURE: HOIRCNN
  ROI_HEADS:
    NAME: HOIROIHeads
  HOI:
    NEW_PARTS: [roi_heads]  # MODEL.WEIGHTS may be a detector alone
    BOXES:
      NAME: FasterRCNN
    GRAPH:
      PERSON_OBJECTS: True  # departure: ten HICO-DET classes need it
    GRAPH_NETWORK:
      NAME: GAT
      NUM_LAYERS: 2
      WIDTH: 1024
    SCORER:
      NAME: NodeProduct
      KEEP_RATIO: 0.5  # reading
    LOSS:
      NAME: NodeSoftMargin
SOLVER:
  OPTIMIZER: ADAM
  IMS_PER_BATCH: 10
  BASE_LR: 0.001
  LR_FACTORS: [[backbone, 0.01], [box_source, 0.1]]  # reading
  GAMMA: 0.7
  STEP_EPOCHS: 6
  EPOCHS: 24  # reading
  MAX_ITER: 0
  WARMUP_ITERS: 0
  WEIGHT_DECAY: 0.0
  CHECKPOINT_PERIOD: 1000
