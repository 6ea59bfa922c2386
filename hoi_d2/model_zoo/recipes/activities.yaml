# For `hoi-d2 train` on actions without an object. The starting model lends only its networks.
VERSION: 2
MODEL:
  HOI:
    ENCODERS: [PersonEncoder]
    FEATURES: {NAME: CloseFeatures, CROPS: 4}
    GRAPH_NETWORK: {NAME: NoGraph}
    SCORER: {NAME: Prototypes, BOX_SCORE_POWER: 2.0}
