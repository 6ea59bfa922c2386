# What `hoi-d2 train` lays over the config of the model that it starts from.
VERSION: 2
MODEL:
  HOI:
    # The box source's parts are those of OwnObjects.
    NEW_PARTS: [roi_heads.box_predictor, roi_heads.graph_network,
      box_source.queries, box_source.aliases, box_source.weights]
    # A user's classes may depend on more detail than the shipped ones do.
    FEATURES: {FAST_SIZE: 0}
DATASETS:
  BOXES_ONLY: []
  TRAIN_REPEATS: []
INPUT:
  RANDOM_FLIP: none  # Mirrored copies would double the time spent on features.
SOLVER:
  OPTIMIZER: ADAMW
  IMS_PER_BATCH: 16
  BASE_LR: 0.0003
  # New verbs have everything to learn, and the rest little.
  LR_FACTORS: [[roi_heads.scorer, 10.0], [roi_heads.scorer.mix, 1.0]]
  LR_SCHEDULER_NAME: WarmupCosineLR
  WEIGHT_DECAY: 0.05
  MAX_GRAD_NORM: 1.0
  WARMUP_ITERS: 10
  EPOCHS: 12
  CHECKPOINT_PERIOD: 100
TEST:
  EVAL_PERIOD: 0
  EVAL_EPOCHS: 3
  KEEP_BEST: True
  EXPECTED_RESULTS: []
DATALOADER:
  NUM_WORKERS: 0
