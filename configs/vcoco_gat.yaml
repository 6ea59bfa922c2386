_BASE_: Base-GAT.yaml
DATASETS:
  TRAIN: [vcoco_trainval]
  TEST: [vcoco_test]
OUTPUT_DIR: output/vcoco_gat
