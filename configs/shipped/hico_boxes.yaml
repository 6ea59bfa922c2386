# First step to both shipped models: learn layout from HICO-DET's boxes, with no photos.
_BASE_: ../Base-Edge-GAT.yaml
MODEL:
  HOI:
    VIEW_SIZE: [480, 800]
    FAST_VIEW_SIZE: [448, 672]
    OPEN_DETECTOR: google/owlvit-base-patch32
    BOXES:
      WRAPPERS: [CloseLook, Tiles]
      SCORE_THRESH: 0.15
      MAX_PEOPLE: 500
      MAX_OBJECTS: 1500
    FEATURES: {NAME: CloseFeatures, FAST_SIZE: 192}
    GRAPH: {NEIGHBOURS: 16}
    # Small enough to ship, and to learn appearance from a few hundred photos.
    APPEARANCE: {WIDTH: 32, GATE_WIDTH: 64, DROPOUT: 0.3}
    GRAPH_NETWORK: {WIDTH: 128}
INPUT:
  # The model gets the photo itself, so that it can look closely.
  MIN_SIZE_TRAIN: [0]
  MIN_SIZE_TEST: 0
  MAX_PIXELS: 13000000
  RANDOM_FLIP: none  # Mirrored copies would double the time spent on features.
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
