"""The trainer. A step depends only on the weights, the optimiser, the seed and its number."""

import logging
import math
import secrets
import time
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.engine import DefaultTrainer, SimpleTrainer, TrainerBase, hooks
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from hoi_d2.data.loading import Loader, TrainingLoader, load_entries
from hoi_d2.data.mapper import HOIMapper
from hoi_d2.data.vocabularies import DATASET_PREFIX
from hoi_d2.distributed import all_gather, in_main_process
from hoi_d2.engine import solver
from hoi_d2.engine.caching import fill_caches
from hoi_d2.engine.checkpoints import RunCheckpointer
from hoi_d2.engine.testing import Results, TestSet, evaluate_all, inference_folder
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.evaluator import HOIEvaluator
from hoi_d2.inference.loading import build_fast_model, resolved
from hoi_d2.inference.model_folder import describe_model, save_weights
from hoi_d2.inference.weights import load_weights
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.settings import finds_interactions
from hoi_d2.modeling.version1 import keep_reading

# Detectron2's loop logs a traceback for any error. A user's mistake needs only its message.
logging.getLogger("detectron2.engine.train_loop").addFilter(
    lambda entry: not (entry.exc_info and isinstance(entry.exc_info[1], HOIError | OSError))
)


class HOITrainer(DefaultTrainer):
    """
    `HOITrainer(cfg).train()` leaves a model folder in `cfg.OUTPUT_DIR`. It also trains plain
    Detectron2 detectors, for pre-training. Creating one writes nothing.

    Args:
        resume: continue from the folder's last checkpoint, as `resume_or_load(True)` does.
        overwrite: replace an earlier run in the folder, once the first step has succeeded.
    """

    iter: int
    start_iter: int

    def __init__(self, cfg: CfgNode, *, resume: bool = False, overwrite: bool = False) -> None:
        # DefaultTrainer's constructor cannot distribute a model on CPUs, and opens the logs early.
        TrainerBase.__init__(self)
        self.given_cfg = cfg = resolved(self.auto_scale_workers(cfg, comm.get_world_size()))
        if resume:
            keep_reading(cfg, cfg.OUTPUT_DIR)
        if not cfg.DATASETS.TRAIN or (cfg.TEST.KEEP_BEST and not cfg.DATASETS.TEST):
            raise HOIError("Training needs DATASETS.TRAIN, and TEST.KEEP_BEST needs DATASETS.TEST.")
        cfg.MODEL.HOI.VOCABULARY = (
            cfg.MODEL.HOI.VOCABULARY or DATASET_PREFIX + cfg.DATASETS.TRAIN[0]
        )
        loader = self.build_train_loader(cfg)
        self.cfg = cfg = solver.in_iterations(cfg, float(np.sum(getattr(loader, "repeats", 0))))
        self.max_iter, self.overwrite = cfg.SOLVER.MAX_ITER, overwrite
        self.best_score, self.has_begun = -math.inf, False
        self.results: Results = {}

        self.seed = cfg.SEED if cfg.SEED >= 0 else all_gather(secrets.randbits(31))[0]
        torch.manual_seed(self.seed)
        # This stops MKL from choosing its own thread counts. Filling the cache does so too, and a
        # resumed run, which finds the cache full, must add up in the same order.
        torch.set_num_threads(torch.get_num_threads())
        model = self.build_model(cfg)
        self._trainer = SimpleTrainer(model, loader, self.build_optimizer(cfg, model))
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        self.checkpointer = RunCheckpointer(self)
        self.register_hooks(self.build_hooks())
        self.resume_or_load(resume)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        return build_fast_model(resolved(cfg))

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_mapper(cls, cfg: CfgNode, is_train: bool) -> Any:
        return (HOIMapper if finds_interactions(cfg) else DatasetMapper)(cfg, is_train)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        return TrainingLoader(cfg, cls.build_mapper(cfg, True))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        mapper = cls.build_mapper(cfg, False)
        # A stock model pads its batches, so a photo's results would depend on the others.
        size = cfg.TEST.IMS_PER_BATCH if cfg.MODEL.META_ARCHITECTURE == "HOIRCNN" else 1
        return Loader(cfg, load_entries(cfg, dataset_name, mapper), mapper, size)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = str(inference_folder(cfg, dataset_name))
        if not finds_interactions(cfg):
            return COCOEvaluator(dataset_name, output_dir=folder)
        given = cfg.MODEL.HOI.BOXES.NAME == "GivenBoxes" or dataset_name in cfg.DATASETS.BOXES_ONLY
        return HOIEvaluator(dataset_name, folder, ground_truth_boxes=given)

    def build_hooks(self) -> list[Any]:
        """Checkpoints follow evaluation, so that they include the best score so far."""
        period = self.cfg.SOLVER.CHECKPOINT_PERIOD or self.max_iter
        return [
            hooks.IterationTimer(),
            hooks.LRScheduler(),
            hooks.EvalHook(self.cfg.TEST.EVAL_PERIOD, self.evaluate),
            hooks.PeriodicCheckpointer(self.checkpointer, period),
            hooks.CallbackHook(after_train=lambda trainer: trainer.checkpointer.save_final()),
        ]

    def resume_or_load(self, resume: bool = True) -> None:
        self.wants_resume = resume
        if resume and self.checkpointer.has_checkpoint():
            self.checkpointer.resume()
        elif self.cfg.MODEL.WEIGHTS:
            load_weights(self.model, self.cfg.MODEL.WEIGHTS, self.cfg.MODEL.HOI.NEW_PARTS)
        if len(set(all_gather(self.start_iter))) > 1:
            raise HOIError(f"To resume, every machine must see the same {self.cfg.OUTPUT_DIR}.")

    def train(self) -> Results:
        """Returns the last evaluation."""
        cfg, model, loader = self.cfg, self.model, self.data_loader
        self._check_detector()
        with ExitStack() as stack:
            in_main_process(lambda: stack.enter_context(self.checkpointer.folder.locked()))
            in_main_process(lambda: self.checkpointer.check(self.wants_resume, self.overwrite))
            self.test_sets = [TestSet.build(type(self), cfg, name) for name in cfg.DATASETS.TEST]
            for each in (loader, *(test_set.loader for test_set in self.test_sets)):
                fill_caches(cfg, model, each)
            if isinstance(loader, TrainingLoader):
                loader.seed, loader.start = self.seed, self.start_iter
            self._batches, self._forward = iter(loader), model.train()
            if comm.get_world_size() > 1:
                # A batch of boxes without pixels leaves the appearance layers unused.
                self._forward = DistributedDataParallel(model, find_unused_parameters=True)
            TrainerBase.train(self, self.start_iter, self.max_iter)
        return self.results

    def _check_detector(self) -> None:
        hoi, is_fresh = self.cfg.MODEL.HOI, not (self.cfg.MODEL.WEIGHTS or self.start_iter)
        if hoi.FREEZE_DETECTOR and hoi.BOXES.NAME == "FasterRCNN" and is_fresh:
            raise HOIError("MODEL.HOI.FREEZE_DETECTOR needs a trained detector in MODEL.WEIGHTS.")
        if isinstance(self.model, HOIRCNN):
            records = [entry["hoi"] for entry in getattr(self.data_loader, "entries", [])]
            if unfindable := self.model.box_source.unfindable(records):
                raise HOIError(
                    f"The detector does not know {', '.join(unfindable)}, so the model could "
                    "never find them. Choose another MODEL.HOI.BOXES.SOURCE, or set "
                    "MODEL.HOI.BOXES.NAME to FasterRCNN to train a detector or to GivenBoxes."
                )

    def run_step(self) -> None:
        """Detectron2's step has mixed precision only on CUDA, and no seed of its own."""
        started = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - started
        entropy = np.random.SeedSequence([self.seed, self.iter, comm.get_rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        with torch.autocast(self.model.device.type, torch.bfloat16, self.cfg.SOLVER.AMP.ENABLED):
            losses = self._forward(batch)
        total = torch.stack(list(losses.values())).sum()
        self.optimizer.zero_grad()
        total.backward()
        values = torch.stack([total, *losses.values()]).detach().tolist()
        if not math.isfinite(values[0]):
            raise HOIError(
                f"The loss is {values[0]} at iteration {self.iter}. Lower SOLVER.BASE_LR or set "
                "SOLVER.MAX_GRAD_NORM, and resume from the last checkpoint."
            )
        self.optimizer.step()
        self.storage.put_scalars(**dict(zip(["total_loss", *losses], values, strict=True)))
        self.storage.put_scalar("data_time", data_time)
        self._begin_writing()

    def _begin_writing(self) -> None:
        if not self.has_begun and comm.is_main_process():
            self.checkpointer.take_over()
            describe_model(self.cfg.OUTPUT_DIR, self.given_cfg, self.model, finished=False)
            period = max(20, self.max_iter // 500)
            self.register_hooks([hooks.PeriodicWriter(self.build_writers(), period)])
        self.has_begun = True

    def after_train(self) -> None:
        # Detectron2 also calls this after an error. The run must then stay unfinished.
        if self.iter < self.max_iter:
            return
        self.iter = max(self.start_iter, self.max_iter)
        self._begin_writing()
        if comm.is_main_process() and not self.cfg.TEST.KEEP_BEST:
            save_weights(self.cfg.OUTPUT_DIR, self.model)
        super().after_train()
        if comm.is_main_process():
            describe_model(self.cfg.OUTPUT_DIR, self.given_cfg, self.model)

    def evaluate(self) -> Results:
        if comm.get_world_size() > 1:
            # Each process has its own BatchNorm statistics, and the main one's are what is saved.
            for buffer in filter(torch.is_floating_point, self.model.buffers()):
                torch.distributed.broadcast(buffer, src=0)
        self.results = evaluate_all(self.model, self.test_sets)
        compares = self.cfg.TEST.KEEP_BEST and comm.is_main_process()
        if compares and (score := self.test_sets[0].main_score()) > self.best_score:
            self.best_score = score
            save_weights(self.cfg.OUTPUT_DIR, self.model)
        return self.results

    def state_dict(self) -> dict[str, Any]:
        """Detectron2 0.6 leaves out the optimiser."""
        state = TrainerBase.state_dict(self) | {"optimizer": self.optimizer.state_dict()}
        state.get("hooks", {}).pop("LRScheduler", None)
        return state | {"seed": self.seed, "best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state_dict)
        self.optimizer.load_state_dict(state_dict["optimizer"])
        self.seed, self.best_score = state_dict["seed"], state_dict["best_score"]
        self.start_iter = self.iter + 1
        # The rate follows today's config, so that a run can resume with a lower one.
        self.scheduler.last_epoch = min(self.start_iter, self.max_iter)
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate
