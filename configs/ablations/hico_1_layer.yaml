# One graph attention layer.
_BASE_: ../hico_gat.yaml
MODEL:
  HOI:
    GRAPH_NETWORK: {NUM_LAYERS: 1}
OUTPUT_DIR: output/hico_1_layer
