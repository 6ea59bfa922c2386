"""Training on a user's annotations with no config: a thin layer on `HOITrainer`."""

import math
from dataclasses import dataclass
from importlib.resources import files

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.engine import CallbackHook, HookBase
from tqdm import tqdm

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.data.splitting import split_annotations
from hoi_d2.engine.calibration import calibrate
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.errors import HOIError
from hoi_d2.evaluation import Evaluation
from hoi_d2.files import PathLike
from hoi_d2.inference.model_folder import model_config
from hoi_d2.modeling.boxes.sources import TransformersDetector
from hoi_d2.modeling.settings import use_wrapper

RECIPES = files("hoi_d2") / "model_zoo/recipes"
TRAINING_SET, VALIDATION_SET = "own_training", "own_validation"
MIN_STEPS = 150  # Even a few dozen photos need this many.


@dataclass(frozen=True)
class FineTuning:
    """
    Attributes:
        model: what to start from, as for `HOIPredictor.from_pretrained`.
        detector: None for that model's; "given", "train", or a transformers detector.
        fast: train a model that always makes one pass. None does as the starting model does.
        epochs: None for the recipe's own number.
    """

    annotations: Annotations
    images: PathLike
    output: PathLike
    model: str = "hico"
    detector: str | None = None
    validation_share: float = 0.2
    epochs: int | None = None
    device: str = "auto"
    exact: bool = False
    fast: bool | None = None
    seed: int = 0

    def run(self, *, resume: bool = False, overwrite: bool = False) -> Evaluation:
        """Leave the best weights, calibrated, in `output`. Returns their held-out results."""
        parts = split_annotations(self.annotations, self.validation_share, self.seed)
        cfg = self._config(len(parts[0].records))
        self._check_objects(cfg)
        for name, part in zip((TRAINING_SET, VALIDATION_SET), parts, strict=True):
            if name in DatasetCatalog:
                DatasetCatalog.remove(name)
            register_hoi_dataset(name, part, self.images)
        trainer = HOITrainer(cfg, resume=resume, overwrite=overwrite)
        # As a hook, calibration runs while the trainer still holds the output folder.
        trainer.register_hooks([_ProgressBar(), CallbackHook(after_train=calibrate)])
        trainer.train()
        return trainer.test_sets[0].evaluator.evaluation

    def _check_objects(self, cfg: CfgNode) -> None:
        if cfg.MODEL.HOI.BOXES.NAME != "TransformersDetector":
            return
        detector = TransformersDetector(cfg, self.annotations.vocabulary, None)
        if unfindable := detector.unfindable(self.annotations.records):
            raise HOIError(
                f"The detector {cfg.MODEL.HOI.BOXES.SOURCE} cannot find: {', '.join(unfindable)}. "
                "Rename them to COCO's class names, or choose one of:\n"
                "  --detector train     learn a detector from your boxes (slow without a GPU)\n"
                "  --detector NAME|DIR  your own transformers detector\n"
                "  --detector given     no detector; you pass --boxes when you predict"
            )

    def _config(self, num_photos: int) -> CfgNode:
        cfg = model_config(self.model)
        use_wrapper(cfg)
        cfg.MODEL.HOI.FAST |= bool(self.fast)
        recipes = ["finetune"] + ["train_detector"] * (self.detector == "train")
        if self.detector == "train" and cfg.MODEL.HOI.VIEW_SIZE:
            short, long = cfg.MODEL.HOI.VIEW_SIZE
            cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN = (short,), long
            cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST = short, long
        for recipe in recipes:
            cfg.merge_from_file(str(RECIPES / f"{recipe}.yaml"), allow_unsafe=False)
        if cfg.MODEL.HOI.SCORER.NAME != "EdgeClassifier":
            rates = cfg.SOLVER.LR_FACTORS
            cfg.SOLVER.LR_FACTORS = [rate for rate in rates if rate[0] != "roi_heads.scorer.mix"]
        boxes = cfg.MODEL.HOI.BOXES
        if self.detector == "given":
            boxes.NAME = "GivenBoxes"
        elif self.detector not in (None, "train"):
            boxes.NAME, boxes.SOURCE = "TransformersDetector", self.detector
        steps = math.ceil(cfg.SOLVER.EPOCHS * num_photos / cfg.SOLVER.IMS_PER_BATCH)
        cfg.SOLVER.MAX_ITER = 0 if self.epochs else max(steps, MIN_STEPS)
        cfg.SOLVER.EPOCHS = self.epochs or cfg.SOLVER.EPOCHS
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (TRAINING_SET,), (VALIDATION_SET,)
        cfg.OUTPUT_DIR, cfg.SEED = str(self.output), self.seed
        cfg.MODEL.DEVICE, cfg.MODEL.HOI.EXACT = self.device, self.exact
        return cfg


class _ProgressBar(HookBase):
    def before_train(self) -> None:
        steps = {"total": self.trainer.max_iter, "initial": self.trainer.start_iter}
        self.bar = tqdm(desc="Training", unit="step", disable=None, **steps)

    def after_step(self) -> None:
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()
