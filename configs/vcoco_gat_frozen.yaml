# The paper's head on frozen VGG16 features and DETR's boxes. It trains from the cache, on a CPU.
# The box, scorer and dropout settings were chosen by cross-validation on the training photos.
_BASE_: vcoco_gat.yaml
MODEL:
  META_ARCHITECTURE: HOIRCNN
  HOI:
    BOXES:
      NAME: TransformersDetector
      SOURCE: facebook/detr-resnet-50
      SCORE_THRESH: 0.7
      NMS_THRESH: 0.4
      VOTING: True
    SCORER:
      KEEP_RATIO: 0.0  # keeps every edge; docs/paper.md has what pruning costs
      BOX_SCORE_POWER: 12.0  # DETR's scores crowd near 1
    FEATURES:
      NAME: PretrainedFeatures
      SOURCE: timm/vgg16.tv_in1k
      SIZE: 224  # gives the 14x14x512 map that the paper names
    GRAPH:
      PERSON_OBJECTS: False  # the literal paper
    APPEARANCE:
      PATTERN_SIZE: 16  # Larger masks are most of the work on a CPU.
      DROPOUT: 0.3
INPUT:
  RANDOM_FLIP: none  # Mirrored copies would double the time spent on features.
  MIN_SIZE_TRAIN: [480]
  MAX_SIZE_TRAIN: 800
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 800
DATALOADER:
  NUM_WORKERS: 0
SEED: 0
OUTPUT_DIR: output/vcoco_gat_frozen
