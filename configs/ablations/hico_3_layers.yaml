# Three graph attention layers.
_BASE_: ../hico_gat.yaml
MODEL:
  HOI:
    GRAPH_NETWORK: {NUM_LAYERS: 3}
OUTPUT_DIR: output/hico_3_layers
