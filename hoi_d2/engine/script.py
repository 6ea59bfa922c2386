"""The command line of `tools/train_net.py`, for reuse in a project's own script."""

import argparse
import logging
import re
from functools import partial
from pathlib import Path

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.evaluation import print_csv_format, verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger
from torch import nn

from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.distributed import in_main_process, launch
from hoi_d2.engine.checkpoints import is_finished
from hoi_d2.engine.testing import TestSet, evaluate_all
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.environment import add_plugins
from hoi_d2.errors import HOIError, plain_errors
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.loading import load_trained_model, resolved
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Train or evaluate a model from a config.")
    add = parser.add_argument
    add("--config-file", required=True, metavar="FILE")
    add("--eval-only", action="store_true", help="of MODEL.WEIGHTS, or else of OUTPUT_DIR's model")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    add("--overwrite", action="store_true", help="replace the run in OUTPUT_DIR")
    add(
        "--dataset",
        nargs=3,
        action="append",
        default=[],
        metavar=("NAME", "ANNOTATIONS", "IMAGES"),
        help="register a data set for DATASETS.TRAIN or DATASETS.TEST",
    )
    add("--plugin", action="append", default=[], help="a module or .py file that registers parts")
    add("--num-gpus", type=int, default=1, help="processes on each machine; CPU ones without GPUs")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    return parser


def run(args: argparse.Namespace) -> None:
    """One process's part of the job."""
    cfg = load_config(args.config_file, args.opts)
    for dataset in args.dataset:
        register_hoi_dataset(*dataset)
    in_main_process(lambda: _check_log(Path(cfg.OUTPUT_DIR)))
    for name in ("detectron2", "hoi_d2"):
        setup_logger(str(Path(cfg.OUTPUT_DIR, "log.txt")), comm.get_rank(), name=name)
    logging.getLogger("hoi_d2").info("Config %s with %s", args.config_file, args.opts)

    if args.eval_only:
        if (args.resume or not cfg.MODEL.WEIGHTS) and (own := _latest_weights(cfg.OUTPUT_DIR)):
            cfg = load_config(args.config_file, [*args.opts, "MODEL.WEIGHTS", own])
        if not cfg.MODEL.WEIGHTS:
            raise HOIError(f"{cfg.OUTPUT_DIR} has no model yet. Train it, or set MODEL.WEIGHTS.")
        model = load_trained_model(cfg := resolved(cfg))
        test_sets = [TestSet.build(HOITrainer, cfg, name) for name in cfg.DATASETS.TEST]
        results = evaluate_all(model, test_sets)
    else:
        results = HOITrainer(cfg, resume=args.resume, overwrite=args.overwrite).train()
    if comm.is_main_process():
        for tasks in [results] if len(cfg.DATASETS.TEST) == 1 else results.values():
            print_csv_format(tasks)
        verify_results(cfg, results)


def _check_log(path: Path) -> None:
    """Every run appends to the log, which is ours if it begins as Detectron2's logger writes."""
    for log in path.glob("log.txt*"):
        if re.fullmatch(r"log\.txt(\.rank\d+)?", log.name):
            with log.open("rb") as file:
                if not re.match(rb"\[[\d/]+ [\d:]+\] \S+ [A-Z]+: |$", file.read(200)):
                    raise HOIError(f"{log} is not a training log. Move it, or change OUTPUT_DIR.")


def _latest_weights(folder: str) -> str:
    """The model of a finished run, or else the last checkpoint."""
    if is_finished(Path(folder)):
        return str(Path(folder, WEIGHTS_FILE))
    checkpoint = DetectionCheckpointer(nn.Module(), folder).get_checkpoint_file()
    if checkpoint:
        logging.getLogger("hoi_d2").warning("The run has not finished. Scoring %s.", checkpoint)
    return checkpoint


def main() -> None:
    args = argument_parser().parse_intermixed_args()
    add_plugins(*args.plugin)
    with plain_errors():
        launch(
            partial(run, args), args.num_gpus, args.num_machines, args.machine_rank, args.dist_url
        )
