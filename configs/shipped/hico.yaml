# Last step to the hico model. V-COCO's labels are translated, and teach only the verbs that both
# data sets have. HICO-DET's boxes stay in the mix, so that the other verbs are not forgotten.
_BASE_: vcoco.yaml
MODEL:
  HOI:
    VOCABULARY: hico
DATASETS:
  TRAIN: [vcoco_photos, vcoco_boxes, hico_boxes]
  TRAIN_REPEATS: [1.0, 0.3, 0.05]
SOLVER:
  IMS_PER_BATCH: 128
  BASE_LR: 0.0005
