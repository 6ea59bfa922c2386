# Not in the paper: one object node for each person, so that the graph can tell pairs apart.
_BASE_: ../hico_gat.yaml
MODEL:
  HOI:
    GRAPH: {OBJECT_COPIES: True}
OUTPUT_DIR: output/hico_object_copies
