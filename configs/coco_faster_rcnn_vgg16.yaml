# Pre-trains the paper's detector. Pass its model_final.pth to a paper config as MODEL.WEIGHTS.
_BASE_: Base-VGG16-RCNN.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
DATASETS:
  # train2017 holds most of V-COCO's test photos. Use coco_2014_train for V-COCO.
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  MAX_GRAD_NORM: 10.0
  MAX_ITER: 90000
  STEP_EPOCHS: 0
  STEPS: [60000, 80000]
OUTPUT_DIR: output/coco_faster_rcnn_vgg16
