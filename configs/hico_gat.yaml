_BASE_: Base-GAT.yaml
DATASETS:
  TRAIN: [hico_train]
  TEST: [hico_test]
OUTPUT_DIR: output/hico_gat
