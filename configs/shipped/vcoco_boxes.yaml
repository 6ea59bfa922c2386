# Second step to the vcoco model: carry the HICO-DET layout model over to V-COCO's boxes.
_BASE_: hico_boxes.yaml
MODEL:
  HOI:
    VOCABULARY: vcoco_pairs
DATASETS:
  TRAIN: [vcoco_boxes]
SOLVER:
  BASE_LR: 0.002
  WARMUP_ITERS: 50
  EPOCHS: 15
