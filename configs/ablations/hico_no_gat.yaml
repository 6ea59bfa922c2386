# No graph: person, object and union streams, with their logits summed.
_BASE_: ../hico_gat_literal.yaml
MODEL:
  HOI:
    APPEARANCE: {HUMAN_CONTEXT: False, PAIR_CONTEXT: plain}
    GRAPH_NETWORK: {NAME: ThreeStreams}
    SCORER: {NAME: StreamSum}
    LOSS: {NAME: EdgeSoftMargin}
OUTPUT_DIR: output/hico_no_gat
