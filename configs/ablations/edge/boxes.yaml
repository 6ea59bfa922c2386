# First step of the small recipe on which tools/study.py ablates the edge model's head.
_BASE_: ../../Base-Edge-GAT.yaml
MODEL:
  HOI:
    VOCABULARY: vcoco_pairs
    APPEARANCE: {WIDTH: 32, GATE_WIDTH: 64, DROPOUT: 0.3}
    GRAPH_NETWORK: {WIDTH: 128}
DATASETS:
  TRAIN: [vcoco_boxes]
  BOXES_ONLY: [vcoco_boxes]
SOLVER:
  IMS_PER_BATCH: 64
  BASE_LR: 0.002
  WARMUP_ITERS: 50
  EPOCHS: 15
DATALOADER:
  NUM_WORKERS: 0
SEED: 0
