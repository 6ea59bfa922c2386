"""Training on a user's annotations with no config."""

import logging
import math
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.engine import CallbackHook, HookBase

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.data.splitting import split_annotations
from hoi_d2.data.vocabularies import DATASET_PREFIX
from hoi_d2.engine import activities
from hoi_d2.engine.caching import fill_caches
from hoi_d2.engine.calibration import calibrate
from hoi_d2.engine.own_objects import fit_own_objects
from hoi_d2.engine.report import REPORT, Report, activity_gallery, activity_report, pair_report
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, write_atomically
from hoi_d2.inference.loading import build_fast_model, resolved
from hoi_d2.inference.model_folder import MODEL_FILES, describe_model, model_config, save_weights
from hoi_d2.inference.output_folder import OutputFolder
from hoi_d2.modeling.boxes.sources import TransformersDetector
from hoi_d2.modeling.settings import use_wrapper
from hoi_d2.progress import progress_bar
from hoi_d2.structures import NO_OBJECT, name_key
from hoi_d2.vis.report import write_report

logger = logging.getLogger(__name__)

RECIPES = files("hoi_d2") / "model_zoo/recipes"
TRAINING_SET, VALIDATION_SET = "own_training", "own_validation"
MIN_STEPS = 150  # Even a few dozen photos need this many.
# Detectors that keep COCO's 91 ids name these too, though COCO has no box of them.
_NEVER_BOXED = "blender desk door eye_glasses hair_brush hat mirror plate shoe street_sign window"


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

    def run(self, *, resume: bool = False, overwrite: bool = False) -> Report:
        """Leave a calibrated model in `output`, with a page of its mistakes."""
        cfg = self._starting_config()
        hoi, records = cfg.MODEL.HOI, self.annotations.records
        is_person_only = all((record.objects == NO_OBJECT).all() for record in records)
        can_crop = hoi.OPEN_DETECTOR and hoi.BOXES.NAME == "TransformersDetector"
        if is_person_only and can_crop and self.detector != "train":
            return self._learn_activities(cfg, overwrite)
        if not self.annotations.has_boxes or hoi.SCORER.NAME == "Prototypes":
            raise HOIError(
                "Sorted folders have no boxes, and a model that learnt from them knows no objects. "
                "Leave out --model and --detector."
            )
        return self._learn_pairs(cfg, resume, overwrite)

    def _starting_config(self) -> CfgNode:
        cfg = model_config(self.model)
        use_wrapper(cfg)
        cfg.MODEL.HOI.FAST |= bool(self.fast)
        boxes = cfg.MODEL.HOI.BOXES
        boxes.WRAPPERS = [name for name in boxes.WRAPPERS if name != "OwnObjects"]
        boxes.OWN_OBJECTS = []
        if self.detector == "given":
            boxes.NAME = "GivenBoxes"
        elif self.detector not in (None, "train"):
            boxes.NAME, boxes.SOURCE = "TransformersDetector", self.detector
            _without_close_look(cfg)
        _add_recipe(cfg, "finetune")
        cfg.OUTPUT_DIR, cfg.SEED = str(self.output), self.seed
        cfg.MODEL.DEVICE, cfg.MODEL.HOI.EXACT = self.device, self.exact
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (TRAINING_SET,), (VALIDATION_SET,)
        return cfg

    def _register(self, name: str, annotations: Annotations) -> None:
        if name in DatasetCatalog:
            DatasetCatalog.remove(name)
        register_hoi_dataset(name, annotations, self.images)

    def _learn_activities(self, cfg: CfgNode, overwrite: bool) -> Report:
        """There is nothing to resume: all but a moment of it is features, and they are stored."""
        _add_recipe(cfg, "activities")
        _without_close_look(cfg)
        cfg.MODEL.HOI.VOCABULARY = DATASET_PREFIX + TRAINING_SET
        self._register(TRAINING_SET, annotations := self.annotations)
        cfg, folder = resolved(cfg), OutputFolder(self.output, "train")
        pages = self._pages()
        if folder.check(MODEL_FILES) and not overwrite:
            raise HOIError(f"{self.output} already holds a model. Add --overwrite to replace it.")
        model: Any = build_fast_model(cfg).eval()
        loader = HOITrainer.build_test_loader(cfg, TRAINING_SET)
        fill_caches(cfg, model, loader)
        examples: list[activities.Example] = []
        for entry, sample in zip(loader.entries, chain.from_iterable(loader), strict=True):
            model.run_stages([sample])
            people = activities.people_in(model, sample)
            examples += activities.examples_of(annotations, entry["hoi"], people)
        if not any(example.does.any() and len(example.people.boxes) for example in examples):
            raise HOIError(f"Nobody was found in the examples of {annotations.source}.")
        scorer, repo = model.roi_heads.scorer.cpu(), cfg.MODEL.HOI.FEATURES.SOURCE
        verdicts = activities.fit_activities(scorer, examples, repo)
        names = list(map(str, annotations.vocabulary.actions))
        report = activity_report(names, examples, verdicts, cfg.MODEL.HOI.SCORE_THRESH)
        page = activity_gallery(examples, verdicts, report, self.images, annotations.exif)
        with folder.locked(), folder.writing(MODEL_FILES, overwrite=overwrite):
            folder.remove(set(folder.own_files()) - set(MODEL_FILES))
            describe_model(self.output, cfg, model, finished=False)
            save_weights(self.output, model)
            describe_model(self.output, cfg, model)
        with pages.writing([REPORT]):
            write_atomically(Path(self.output, REPORT), page.encode(errors="replace"))
        return report

    def _learn_pairs(self, cfg: CfgNode, resume: bool, overwrite: bool) -> Report:
        parts = split_annotations(self.annotations, self.validation_share, self.seed)
        self._schedule(cfg, len(parts[0].records))
        self._add_own_objects(cfg)
        for name, part in zip((TRAINING_SET, VALIDATION_SET), parts, strict=True):
            self._register(name, part)
        trainer, pages = HOITrainer(cfg, resume=resume, overwrite=overwrite), self._pages()
        if names := cfg.MODEL.HOI.BOXES.OWN_OBJECTS:
            trainer.checkpointer.check(resume, overwrite)
            logger.info("New objects, which are learnt from their boxes: %s", ", ".join(names))
            fit_own_objects(trainer.model, trainer.data_loader, fit=not trainer.start_iter)
        # As a hook, calibration runs while the trainer still holds the output folder.
        trainer.register_hooks([_ProgressBar(), CallbackHook(after_train=calibrate)])
        trainer.train()
        evaluation = trainer.test_sets[0].evaluator.evaluation
        with pages.writing([REPORT]):
            write_report(Path(self.output, REPORT), evaluation, self.images)
        return pair_report(evaluation, self.annotations, cfg.MODEL.HOI.SCORE_THRESH)

    def _pages(self) -> OutputFolder:
        """Where the report goes. A file that is in its way raises now, before the work."""
        folder = OutputFolder(self.output, "report")
        folder.check([REPORT])
        return folder

    def _add_own_objects(self, cfg: CfgNode) -> None:
        boxes, vocabulary = cfg.MODEL.HOI.BOXES, self.annotations.vocabulary
        if boxes.NAME != "TransformersDetector":
            return
        detector = TransformersDetector(cfg, vocabulary, None)
        classes = {index for r in self.annotations.records for index in r.object_classes.tolist()}
        used = [name for index, name in enumerate(vocabulary.objects) if index in classes]
        never = _NEVER_BOXED.split() * (len(detector.labels) == 91)
        own = [name for name in used if name in detector.unknown_objects or name_key(name) in never]
        if not own:
            return
        if not cfg.MODEL.HOI.OPEN_DETECTOR:
            raise HOIError(
                f"The detector {boxes.SOURCE} cannot find: {', '.join(own)}. The models hico and "
                "vcoco learn new objects. Start from one of them, or choose one of:\n"
                "  --detector train     learn a detector from your boxes (slow without a GPU)\n"
                "  --detector NAME|DIR  your own transformers detector\n"
                "  --detector given     no detector; you pass --boxes when you predict"
            )
        if set(used) <= {*own, vocabulary.objects[vocabulary.person]}:
            _without_close_look(cfg)
        # Tiles stay outermost, so that each window of a large scene is searched.
        boxes.WRAPPERS = sorted([*boxes.WRAPPERS, "OwnObjects"], key=lambda name: name == "Tiles")
        boxes.OWN_OBJECTS = own

    def _schedule(self, cfg: CfgNode, num_photos: int) -> None:
        if self.detector == "train":
            if cfg.MODEL.HOI.VIEW_SIZE:
                short, long = cfg.MODEL.HOI.VIEW_SIZE
                cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN = (short,), long
                cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST = short, long
            _add_recipe(cfg, "train_detector")
        if cfg.MODEL.HOI.SCORER.NAME != "EdgeClassifier":
            rates = cfg.SOLVER.LR_FACTORS
            cfg.SOLVER.LR_FACTORS = [rate for rate in rates if rate[0] != "roi_heads.scorer.mix"]
        steps = math.ceil(cfg.SOLVER.EPOCHS * num_photos / cfg.SOLVER.IMS_PER_BATCH)
        cfg.SOLVER.MAX_ITER = 0 if self.epochs else max(steps, MIN_STEPS)
        cfg.SOLVER.EPOCHS = self.epochs or cfg.SOLVER.EPOCHS


def _add_recipe(cfg: CfgNode, name: str) -> None:
    cfg.merge_from_file(str(RECIPES / f"{name}.yaml"), allow_unsafe=False)


def _without_close_look(cfg: CfgNode) -> None:
    """It takes over half of the time, and was fitted to DETR and its objects."""
    boxes = cfg.MODEL.HOI.BOXES
    boxes.WRAPPERS = [name for name in boxes.WRAPPERS if name != "CloseLook"]


class _ProgressBar(HookBase):
    def before_train(self) -> None:
        trainer = self.trainer
        self.bar = progress_bar(
            None, "Training", trainer.max_iter, initial=trainer.start_iter, unit="step"
        )

    def after_step(self) -> None:
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()
