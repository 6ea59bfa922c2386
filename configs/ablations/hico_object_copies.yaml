# The literal reading, but with one object node for each person.
_BASE_: ../hico_gat_literal.yaml
MODEL:
  HOI:
    GRAPH: {OBJECT_COPIES: True}
OUTPUT_DIR: output/hico_object_copies
