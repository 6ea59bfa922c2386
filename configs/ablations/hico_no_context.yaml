# Nodes hold appearance alone.
_BASE_: ../hico_gat.yaml
MODEL:
  HOI:
    APPEARANCE: {HUMAN_CONTEXT: False, PAIR_CONTEXT: none}
OUTPUT_DIR: output/hico_no_context
