# The paper read literally: one node for each object, and nothing that the text does not name.
_BASE_: hico_gat.yaml
MODEL:
  HOI:
    GRAPH: {OBJECT_COPIES: False}
    APPEARANCE: {LAYOUT_NORM: False}
    GRAPH_NETWORK: {SKIP: False}
OUTPUT_DIR: output/hico_gat_literal
