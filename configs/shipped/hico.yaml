# Last step to the hico model. V-COCO's labels are translated, and teach only the verbs that both
# data sets have. HICO-DET's boxes stay in the mix, so that the other verbs are not forgotten.
_BASE_: vcoco.yaml
MODEL:
  HOI:
    VOCABULARY: hico
DATASETS:
  TRAIN: [people_photos, vcoco_photos, vcoco_boxes, hico_boxes]
  TRAIN_REPEATS: [1.0, 2.0, 0.4, 0.04]
SOLVER:
  EPOCHS: 5
