# Second step of that small recipe: the listed V-COCO photos, mixed with boxes alone.
_BASE_: boxes.yaml
DATASETS:
  TRAIN: [vcoco_photos, vcoco_boxes]
  TRAIN_REPEATS: [1.0, 0.1]
SOLVER:
  IMS_PER_BATCH: 48
  BASE_LR: 0.001
  LR_FACTORS:
    - [roi_heads.scorer.human_evidence, 0.15]
    - [roi_heads.scorer.object_evidence, 0.15]
    - [roi_heads.scorer.human_evidence.bias, 30.0]
    - [roi_heads.scorer.object_evidence.bias, 30.0]
  WARMUP_ITERS: 10
  EPOCHS: 10
