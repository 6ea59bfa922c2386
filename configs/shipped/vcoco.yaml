# Last step to the vcoco model: real photos with the detector's real boxes.
_BASE_: vcoco_boxes.yaml
DATASETS:
  TRAIN: [vcoco_photos, vcoco_boxes]
  TRAIN_REPEATS: [1.0, 0.07]
SOLVER:
  IMS_PER_BATCH: 32
  BASE_LR: 0.0003
  LR_FACTORS:
    - [roi_heads.encoders.AppearanceEncoder, 3.0]
    - [roi_heads.scorer.human_evidence.action_probes, 0.5]
    - [roi_heads.scorer.object_evidence.action_probes, 0.5]
    - [roi_heads.scorer.human_evidence.bias, 30.0]
    - [roi_heads.scorer.object_evidence.bias, 30.0]
  WARMUP_ITERS: 10
  EPOCHS: 8
