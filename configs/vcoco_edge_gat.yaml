_BASE_: Base-Edge-GAT.yaml
DATASETS:
  TRAIN: [vcoco_trainval]
  TEST: [vcoco_test]
OUTPUT_DIR: output/vcoco_edge_gat
