"""The trainer. A step depends only on the weights, the optimiser, the seed and its number."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.engine import TrainerBase, default_writers, hooks
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from hoi_d2.data.catalog import get_annotations
from hoi_d2.data.loading import (
    TrainingStream,
    batch_positions,
    load_detection_entries,
    load_entries,
    raise_errors,
)
from hoi_d2.data.mapper import Sample
from hoi_d2.distributed import in_main_process
from hoi_d2.engine.caching import build_mapper
from hoi_d2.engine.checkpoints import CheckpointHook
from hoi_d2.engine.fingerprint import run_fingerprint
from hoi_d2.engine.run_folder import RunFolder
from hoi_d2.engine.solver import Schedule, build_optimizer
from hoi_d2.engine.testing import Results, TestSet, evaluate_all
from hoi_d2.errors import HOIError
from hoi_d2.evaluation import main_metric
from hoi_d2.inference.loading import build_fresh_model, resolved
from hoi_d2.inference.model_folder import describe_model, save_weights
from hoi_d2.inference.weights import assign_weights, load_weights, read_checkpoint
from hoi_d2.modeling import HOIRCNN

logger = logging.getLogger(__name__)

LOG_PERIOD = 20


class HOITrainer(TrainerBase):
    """
    `HOITrainer(cfg).train()` leaves a model folder in `cfg.OUTPUT_DIR`. It also trains plain
    Detectron2 detectors, for pre-training.

    Args:
        resume: continue from the folder's last checkpoint, if it has one.
        overwrite: replace an earlier run in the folder.
    """

    def __init__(self, cfg: CfgNode, *, resume: bool = False, overwrite: bool = False) -> None:
        super().__init__()
        self.cfg = cfg = resolved(cfg)
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.best_score = -math.inf
        self.results: Results = {}
        self.folder = RunFolder(
            cfg.OUTPUT_DIR, cfg.MODEL.WEIGHTS, resume=resume, overwrite=overwrite
        )
        if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
            raise HOIError("SOLVER.IMS_PER_BATCH must be a multiple of the number of processes.")
        if not cfg.DATASETS.TRAIN or (cfg.TEST.KEEP_BEST and not cfg.DATASETS.TEST):
            raise HOIError("Training needs DATASETS.TRAIN, and TEST.KEEP_BEST needs DATASETS.TEST.")

        self.seed = cfg.SEED if cfg.SEED >= 0 else comm.all_gather(secrets.randbits(31))[0]
        torch.manual_seed(self.seed)
        # This stops MKL from choosing its own thread counts. Filling the cache does so too, and a
        # resumed run, which finds the cache full, must add up in the same order.
        torch.set_num_threads(torch.get_num_threads())
        self.model = build_fresh_model(cfg, training=True)
        self.optimizer = build_optimizer(cfg, self.model)
        self.fingerprint: dict[str, str] = {}
        if self.folder.checkpoint:
            self.load_state_dict(read_checkpoint(str(self.folder.checkpoint)))
        elif cfg.MODEL.WEIGHTS:
            load_weights(self.model, cfg.MODEL.WEIGHTS, cfg.MODEL.HOI.NEW_PARTS)
        elif cfg.MODEL.HOI.FREEZE_DETECTOR and cfg.MODEL.HOI.BOXES.NAME == "FasterRCNN":
            raise HOIError("MODEL.HOI.FREEZE_DETECTOR needs a trained detector in MODEL.WEIGHTS.")
        if len(set(comm.all_gather(self.start_iter))) > 1:
            raise HOIError(f"To resume, every machine must see the same {cfg.OUTPUT_DIR}.")

        self.stream = self.build_stream()
        earlier, self.fingerprint = self.fingerprint, run_fingerprint(cfg, self.stream.datasets)
        if changed := [name for name in earlier if earlier[name] != self.fingerprint[name]]:
            raise HOIError(
                f"The run in {cfg.OUTPUT_DIR} had other {changed[0]}, so it cannot resume. "
                "Choose another output folder."
            )
        self.test_sets = {
            name: TestSet(cfg, self.model, name, store=cfg.DATALOADER.CACHE_FROZEN)
            for name in cfg.DATASETS.TEST
        }
        self.schedule = Schedule.from_config(cfg, self.stream.epoch_length)
        self.max_iter = self.schedule.length
        for module in self.model.modules():
            if prepare := getattr(module, "prepare_training", None):
                prepare()
        self.register_hooks(self.build_hooks())

    def build_stream(self) -> TrainingStream:
        cfg, model = self.cfg, self.model
        names = cfg.DATASETS.TRAIN
        repeats = cfg.DATASETS.TRAIN_REPEATS or [1] * len(names)
        if len(repeats) != len(names):
            raise HOIError("DATASETS.TRAIN_REPEATS needs one number for each of DATASETS.TRAIN.")
        if not isinstance(model, HOIRCNN):
            datasets = [load_detection_entries(name, training=True) for name in names]
            return TrainingStream(datasets, repeats, DatasetMapper(cfg, True), self.seed)
        datasets = [
            load_entries(
                name, model.vocabulary, training=True, boxes_only=name in cfg.DATASETS.BOXES_ONLY
            )
            for name in names
        ]
        entries = [entry for dataset in datasets for entry in dataset]
        if unfindable := model.box_source.unfindable([entry["hoi"] for entry in entries]):
            raise HOIError(
                f"The detector does not know {', '.join(unfindable)}, so the model could "
                "never find them. Choose another MODEL.HOI.BOXES.SOURCE, or set "
                "MODEL.HOI.BOXES.NAME to FasterRCNN to train a detector or to GivenBoxes."
            )
        mapper = build_mapper(cfg, model, entries, training=True, store=cfg.DATALOADER.CACHE_FROZEN)
        return TrainingStream(datasets, repeats, mapper, self.seed)

    def build_hooks(self) -> list[Any]:
        cfg = self.cfg
        period = cfg.TEST.EVAL_PERIOD or math.ceil(
            cfg.TEST.EVAL_EPOCHS * self.schedule.epoch_length
        )
        built = [hooks.IterationTimer(), hooks.EvalHook(period, self.evaluate)]
        if comm.is_main_process():
            built.append(CheckpointHook(cfg.OUTPUT_DIR, cfg.SOLVER.CHECKPOINT_PERIOD))
        return built

    def batches(self) -> Iterator[list[Sample]]:
        """This process's batches, from `start_iter` on."""
        iterations = range(self.start_iter, self.max_iter)
        share = self.cfg.SOLVER.IMS_PER_BATCH, comm.get_rank(), comm.get_world_size()
        # Workers would only copy stored features between processes, on the cores that train.
        cached = self.device.type == "cpu" and not getattr(self.stream.mapper, "needs_image", True)
        loader = DataLoader(
            self.stream,
            batch_sampler=batch_positions(iterations, *share),
            collate_fn=list,
            num_workers=0 if cached else self.cfg.DATALOADER.NUM_WORKERS,
            pin_memory=self.device.type == "cuda",
        )
        return map(raise_errors, loader)

    def train(self) -> Results:
        """Returns the last evaluation."""
        with ExitStack() as stack:
            in_main_process(lambda: stack.enter_context(self.folder.opened()))
            if comm.is_main_process():
                describe_model(self.cfg.OUTPUT_DIR, self.cfg, self.model)
                writers = default_writers(self.cfg.OUTPUT_DIR, self.max_iter)
                period = max(LOG_PERIOD, self.max_iter // 500)
                self.register_hooks([hooks.PeriodicWriter(writers, period)])
            self._run_steps()
        return self.results

    def _run_steps(self) -> None:
        self._batches = self.batches()
        self._forward: Callable[..., Any] = self.model.train()
        if comm.get_world_size() > 1:
            # A batch of boxes without pixels leaves the appearance layers unused.
            self._forward = DistributedDataParallel(
                self.model,
                device_ids=[self.device.index] if self.device.type == "cuda" else None,
                find_unused_parameters=True,
            )
        logger.info("Training from iteration %d to %d", self.start_iter, self.max_iter)
        self.iter = self.start_iter
        # Not TrainerBase's loop: after an error, that one still evaluates and keeps the weights.
        with EventStorage(self.start_iter) as self.storage:
            self.before_train()
            for self.iter in range(self.start_iter, self.max_iter):  # noqa: B020
                self.before_step()
                self.run_step()
                self.after_step()
            self.iter = max(self.max_iter, self.start_iter)
            if comm.is_main_process() and not self.cfg.TEST.KEEP_BEST:
                save_weights(self.cfg.OUTPUT_DIR, self.model)
            self.after_train()

    def run_step(self) -> None:
        solver = self.cfg.SOLVER
        started = time.perf_counter()
        batch = next(self._batches)
        data_time = time.perf_counter() - started
        entropy = np.random.SeedSequence([self.seed, self.iter, comm.get_rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        rate = self.schedule(self.iter)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_factor"]

        with torch.autocast(self.device.type, torch.bfloat16, enabled=solver.AMP.ENABLED):
            losses = self._forward(batch)
        total = torch.stack(list(losses.values())).sum()
        self.optimizer.zero_grad()
        total.backward()
        if solver.MAX_GRAD_NORM:
            nn.utils.clip_grad_norm_(self.model.parameters(), solver.MAX_GRAD_NORM, foreach=True)
        values = torch.stack([total, *losses.values()]).detach().tolist()
        if not math.isfinite(values[0]):
            raise HOIError(
                f"The loss is {values[0]} at iteration {self.iter}. Lower SOLVER.BASE_LR or set "
                "SOLVER.MAX_GRAD_NORM, and resume from the last checkpoint."
            )
        self.optimizer.step()
        self.storage.put_scalars(**dict(zip(["total_loss", *losses], values, strict=True)))
        self.storage.put_scalar("data_time", data_time)
        self.storage.put_scalar("lr", rate, smoothing_hint=False)

    def evaluate(self) -> Results:
        if comm.get_world_size() > 1:
            # Each process has its own BatchNorm statistics, and the main one's are what is saved.
            for buffer in self.model.buffers():
                if buffer.is_floating_point():
                    torch.distributed.broadcast(buffer, src=0)
        self.results = evaluate_all(self.test_sets)
        if self.cfg.TEST.KEEP_BEST and comm.is_main_process():
            first = self.cfg.DATASETS.TEST[0]
            results = self.results if len(self.test_sets) == 1 else self.results[first]
            is_hoi = isinstance(self.model, HOIRCNN)
            metric = main_metric(get_annotations(first)) if is_hoi else "bbox/AP"
            if (score := float(flatten_results_dict(results)[metric])) > self.best_score:
                self.best_score = score
                save_weights(self.cfg.OUTPUT_DIR, self.model)
        return self.results

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "seed": self.seed,
            "best_score": self.best_score,
            "fingerprint": self.fingerprint,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        assign_weights(self.model, state_dict["model"], "The last checkpoint")
        self.optimizer.load_state_dict(state_dict["optimizer"])
        self.seed, self.best_score = state_dict["seed"], state_dict["best_score"]
        self.fingerprint = state_dict["fingerprint"]
        self.start_iter = state_dict["iteration"] + 1
