_BASE_: Base-Edge-GAT.yaml
DATASETS:
  TRAIN: [hico_train]
  TEST: [hico_test]
OUTPUT_DIR: output/hico_edge_gat
