# Last step to the hico model. V-COCO's labels are translated, and teach only the verbs that both
# data sets have. HICO-DET's boxes stay in the mix, so that the other verbs are not forgotten.
_BASE_: vcoco.yaml
MODEL:
  HOI:
    VOCABULARY: hico
DATASETS:
  TRAIN: [vcoco_photos, vcoco_boxes, hico_boxes]
  TRAIN_REPEATS: [1.0, 0.7, 0.15]
SOLVER:
  IMS_PER_BATCH: 256
