# First step to both shipped models: learn layout from HICO-DET's boxes, with no photos.
_BASE_: ../Base-Edge-GAT.yaml
MODEL:
  HOI:
    # Small enough to ship, and to learn appearance from a few hundred photos.
    APPEARANCE: {WIDTH: 32, GATE_WIDTH: 64, DROPOUT: 0.3}
    GRAPH_NETWORK: {WIDTH: 128}
DATASETS:
  TRAIN: [hico_boxes]
  BOXES_ONLY: [hico_boxes, vcoco_boxes]
SOLVER:
  IMS_PER_BATCH: 64
  BASE_LR: 0.003
  EPOCHS: 12
DATALOADER:
  NUM_WORKERS: 0
SEED: 0
