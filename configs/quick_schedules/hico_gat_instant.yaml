# A few steps on small images, to see that HICO-DET is found and everything runs.
_BASE_: ../hico_gat.yaml
INPUT:
  MIN_SIZE_TRAIN: [160]
  MIN_SIZE_TEST: 160
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 4
OUTPUT_DIR: output/hico_gat_instant
