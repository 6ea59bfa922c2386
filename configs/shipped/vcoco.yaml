# Last step to the vcoco model: real photos with the detector's real boxes. The model-labelled ones
# teach the verbs that HICO-DET shares. Boxes without photos stay in the mix, or so few photos would
# be learnt by heart.
_BASE_: vcoco_boxes.yaml
DATASETS:
  TRAIN: [vcoco_photos, people_photos_vcoco, vcoco_boxes]
  TRAIN_REPEATS: [1.0, 0.4, 0.1]
SOLVER:
  IMS_PER_BATCH: 32
  BASE_LR: 0.001
  LR_FACTORS:
    - [roi_heads.encoders.AppearanceEncoder.gain, 10.0]
    - [roi_heads.scorer.combination_bias, 10.0]
    - [roi_heads.scorer.human_evidence, 0.4]
    - [roi_heads.scorer.human_evidence.bias, 10.0]
    - [roi_heads.scorer.human_evidence.phrase_weight, 5.0]
    - [roi_heads.scorer.object_evidence, 0.4]
    - [roi_heads.scorer.object_evidence.bias, 10.0]
    - [roi_heads.scorer.object_evidence.phrase_weight, 5.0]
  WARMUP_ITERS: 10
  EPOCHS: 6
