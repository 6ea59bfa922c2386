"""Every config key that hoi_d2 adds. Importing this module registers its models and data sets."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch
from detectron2.config import CfgNode as CN

import hoi_d2.modeling  # noqa: F401
from hoi_d2.data.catalog import register_builtin_datasets
from hoi_d2.data.toy import register_toy_datasets
from hoi_d2.environment import plugins
from hoi_d2.errors import HOIError

register_builtin_datasets()
register_toy_datasets()


def add_hoi_config(cfg: CN) -> None:
    """Add hoi_d2's keys to a Detectron2 config. Their defaults are the paper, read literally."""
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

    cfg.MODEL.TIMM = CN()
    # For build_timm_backbone. build_vgg16_backbone needs only the weights.
    cfg.MODEL.TIMM.ARCHITECTURE = "vgg16"
    # ImageNet weights, as a hub repository or a folder. Empty for random ones.
    cfg.MODEL.TIMM.WEIGHTS = "timm/vgg16.tv_in1k"

    hoi = cfg.MODEL.HOI = CN()
    # "hico", "vcoco", "vcoco_pairs", "dataset:NAME" or a vocabulary.json. When empty, HOITrainer
    # takes that of its first data set, and everything else that of MODEL.WEIGHTS, if it has one.
    hoi.VOCABULARY = ""
    # Module paths that may start fresh when MODEL.WEIGHTS does not fit them. Training only.
    hoi.NEW_PARTS = ()
    # Train neither the Detectron2 backbone nor the detector on it.
    hoi.FREEZE_DETECTOR = False
    # Run frozen pretrained networks as plain float32 PyTorch, not through the fast runtime.
    hoi.EXACT = False
    # Look once: OneLook replaces CloseLook, and there are no tiles, windows or crops.
    hoi.FAST = False
    # The short side, and the longest long side, to which the model brings a photo. With
    # INPUT.MIN_SIZE_TEST 0, it then has the full detail too. Empty leaves resizing to INPUT.
    hoi.VIEW_SIZE = ()
    # What replaces it under FAST, if anything.
    hoi.FAST_VIEW_SIZE = ()
    # The predictor's default threshold on interaction scores.
    hoi.SCORE_THRESH = 0.3
    # An OWL-ViT, such as google/owlvit-base-patch32. With it and SigLIP's features, a predictor
    # takes any phrase. Without it, a phrase must be a verb and one of the detector's objects.
    hoi.OPEN_DETECTOR = ""
    # Names in ENCODER_REGISTRY. Their outputs are concatenated.
    hoi.ENCODERS = ("AppearanceEncoder",)

    hoi.BOXES = CN()
    # "FasterRCNN", "TransformersDetector" or "GivenBoxes" (the ground truth, or the user's).
    hoi.BOXES.NAME = "FasterRCNN"
    # TransformersDetector's folder, or its hub repository as owner/name or owner/name@revision.
    hoi.BOXES.SOURCE = "facebook/detr-resnet-50"
    # Box sources that each improve on the one before: CloseLook, OneLook, OwnObjects and Tiles.
    hoi.BOXES.WRAPPERS = ()
    # The classes that OwnObjects finds. `hoi-d2 train` sets them, and fits that part.
    hoi.BOXES.OWN_OBJECTS = ()
    # Which detections become nodes. Given boxes all do.
    hoi.BOXES.SCORE_THRESH = 0.2
    hoi.BOXES.NMS_THRESH = 0.5
    hoi.BOXES.MAX_PEOPLE = 15
    hoi.BOXES.MAX_OBJECTS = 15
    # Average each box with those that overlap it. DETR often finds one thing several times.
    hoi.BOXES.VOTING = False
    # Add the annotated boxes that the detector missed to the training graph.
    hoi.BOXES.APPEND_GROUND_TRUTH = True

    hoi.FEATURES = CN()
    # "BackboneFeatures" (MODEL.BACKBONE), "PretrainedFeatures" (a frozen network by name) or
    # "CloseFeatures" (SigLIP, also on people's crops and on the windows of a large scene).
    hoi.FEATURES.NAME = "BackboneFeatures"
    # BackboneFeatures' level. Empty for the one nearest to stride 16.
    hoi.FEATURES.LEVEL = ""
    # PretrainedFeatures' hub repository or folder: a timm network, SigLIP or DINOv2.
    hoi.FEATURES.SOURCE = "google/siglip2-base-patch16-224"
    # The side of the square that it sees. 0 gives a timm network the detector's image.
    hoi.FEATURES.SIZE = 224
    # What replaces it under FAST, unless this is 0 or phrases are asked.
    hoi.FEATURES.FAST_SIZE = 0
    # How many of a photo's largest people CloseFeatures crops. PersonEncoder and phrases read the
    # crops. A predictor that is asked for phrases crops everybody.
    hoi.FEATURES.CROPS = 0

    hoi.GRAPH = CN()
    # Let people be objects too, if the vocabulary has such actions. False is the literal paper.
    hoi.GRAPH.PERSON_OBJECTS = True
    # One node per object and person, in place of one per object with its people averaged.
    hoi.GRAPH.OBJECT_COPIES = False
    # Pair a person with only this many of the nearest objects, and half as many people. 0 for all.
    hoi.GRAPH.NEIGHBOURS = 0

    hoi.APPEARANCE = CN()
    # The width of each appearance vector and each context vector.
    hoi.APPEARANCE.WIDTH = 128
    # Side of the ROIAlign crop that is averaged.
    hoi.APPEARANCE.RESOLUTION = 7
    # The human node's attention over the whole map.
    hoi.APPEARANCE.HUMAN_CONTEXT = True
    # Where the gated union goes: "object", "edge", "plain" (on the edge, ungated) or "none".
    hoi.APPEARANCE.PAIR_CONTEXT = "object"
    hoi.APPEARANCE.GATE_WIDTH = 512
    # Side of the interaction pattern's masks, a multiple of 16. 0 leaves the pattern out.
    hoi.APPEARANCE.PATTERN_SIZE = 64
    # BatchNorm on the pattern and the geometry, before the gate.
    hoi.APPEARANCE.LAYOUT_NORM = False
    # Dropout on the pooled features.
    hoi.APPEARANCE.DROPOUT = 0.0
    # Start at a gain of zero, so as not to disturb a head that was trained from boxes alone.
    hoi.APPEARANCE.ZERO_INIT = False

    hoi.GRAPH_NETWORK = CN()
    # "GAT" (the paper), "ThreeStreams" (its ablation), "EdgeGAT" or "NoGraph".
    hoi.GRAPH_NETWORK.NAME = "GAT"
    hoi.GRAPH_NETWORK.NUM_LAYERS = 2
    hoi.GRAPH_NETWORK.WIDTH = 1024
    # GAT: a skip connection around each layer.
    hoi.GRAPH_NETWORK.SKIP = False
    # EdgeGAT's attention heads. 0 turns its attention off.
    hoi.GRAPH_NETWORK.NUM_HEADS = 4

    hoi.SCORER = CN()
    # "NodeProduct" (the paper), "StreamSum" (its ablation), "EdgeClassifier" or "Prototypes".
    hoi.SCORER.NAME = "NodeProduct"
    # NodeProduct keeps an edge with this share of its person's greatest attention. 0 keeps all.
    hoi.SCORER.KEEP_RATIO = 0.5
    # The exponent on the two detection scores at inference.
    hoi.SCORER.BOX_SCORE_POWER = 1.0
    # EdgeClassifier: a supervised probability that the pair interacts at all.
    hoi.SCORER.INTERACTIVENESS = True
    # EdgeClassifier: compare boxes with phrases, if the features come from SigLIP.
    hoi.SCORER.PHRASES = True

    hoi.LOSS = CN()
    # "NodeSoftMargin" (the paper), "EdgeSoftMargin" (its ablation) or "EdgeFocal".
    hoi.LOSS.NAME = "NodeSoftMargin"
    # EdgeFocal's focusing exponent.
    hoi.LOSS.GAMMA = 0.1

    # Shrink a photo that would have more pixels than this. 0 for no limit.
    cfg.INPUT.MAX_PIXELS = 0

    # Data sets whose photos are not used. Training simulates a detector on their boxes, and
    # evaluation hands the annotated boxes to the model.
    cfg.DATASETS.BOXES_ONLY = ()
    # How often an epoch goes through each of DATASETS.TRAIN. Empty for once each.
    cfg.DATASETS.TRAIN_REPEATS = ()
    # Store the outputs of frozen stages, under $HOI_D2_CACHE or the user's cache folder.
    cfg.DATALOADER.CACHE_FROZEN = True

    # "ADAM", "ADAMW" or "SGD".
    cfg.SOLVER.OPTIMIZER = "ADAM"
    # The length of training while SOLVER.MAX_ITER is 0. Otherwise the epochs stretch to fit it.
    cfg.SOLVER.EPOCHS = 24
    # WarmupMultiStepLR multiplies by SOLVER.GAMMA this often. 0 uses SOLVER.STEPS.
    cfg.SOLVER.STEP_EPOCHS = 6
    # Pairs of module path and factor on the learning rate. The longest matching path counts.
    cfg.SOLVER.LR_FACTORS = ()
    # Limit on the norm of all gradients together. 0 for none.
    cfg.SOLVER.MAX_GRAD_NORM = 0.0

    cfg.TEST.IMS_PER_BATCH = 8
    # Evaluate this often, in epochs, while TEST.EVAL_PERIOD is 0. 0 evaluates only at the end.
    cfg.TEST.EVAL_EPOCHS = 0
    # Keep the weights that score best on the first of DATASETS.TEST, not the last. That is
    # tuning, so the set must be a validation set.
    cfg.TEST.KEEP_BEST = False

    # Model folders of format version 1 have these keys. They now are APPEARANCE.ZERO_INIT and
    # MODEL.ROI_HEADS.NAME.
    hoi.APPEARANCE.START_SILENT = hoi.BOXES.ROI_HEADS = None

    for plugin in map(_import_plugin, plugins()):
        if add_config := getattr(plugin, "add_config", None):
            add_config(cfg)


def _import_plugin(name: str) -> ModuleType:
    """A module by its name, or by the path of its file."""
    if name.endswith(".py") and str(Path(name).parent) not in sys.path:
        sys.path.append(str(Path(name).parent))
    try:
        return import_module(Path(name).stem if name.endswith(".py") else name)
    except ModuleNotFoundError as error:
        raise HOIError(
            f"Cannot load the plugin {name}: {error}. Give a module or a .py file."
        ) from error
