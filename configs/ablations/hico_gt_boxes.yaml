# Ground-truth boxes in training and testing. Adds top_verb_accuracy to the results.
_BASE_: ../hico_gat.yaml
MODEL:
  META_ARCHITECTURE: HOIRCNN
  HOI:
    BOXES: {NAME: GivenBoxes}
    SCORER: {KEEP_RATIO: 0.0}  # every annotated pair needs an answer
OUTPUT_DIR: output/hico_gt_boxes
