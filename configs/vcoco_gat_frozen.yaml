# The paper's head on frozen VGG16 features and DETR's boxes. It trains from the cache, on a CPU.
_BASE_: vcoco_gat.yaml
MODEL:
  META_ARCHITECTURE: HOIRCNN
  HOI:
    BOXES:
      NAME: TransformersDetector
      SOURCE: facebook/detr-resnet-50
      SCORE_THRESH: 0.9  # chosen on held-out training photos, as KEEP_RATIO was
    SCORER:
      KEEP_RATIO: 0.0
    FEATURES:
      NAME: PretrainedFeatures
      SOURCE: timm/vgg16.tv_in1k
      SIZE: 224  # gives the 14x14x512 map that the paper names
    # The masks of every pair are most of the work on a CPU.
    GRAPH:
      PERSON_OBJECTS: False  # the literal paper
    APPEARANCE:
      PATTERN_SIZE: 32
INPUT:
  RANDOM_FLIP: none
  MIN_SIZE_TRAIN: [480]
  MAX_SIZE_TRAIN: 800
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 800
DATALOADER:
  NUM_WORKERS: 0
OUTPUT_DIR: output/vcoco_gat_frozen
