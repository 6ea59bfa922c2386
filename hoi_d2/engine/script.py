"""The command line of `tools/train_net.py`, for reuse in a project's own script."""

import argparse
import logging
from pathlib import Path

from detectron2.evaluation import print_csv_format, verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from hoi_d2.data.catalog import register_hoi_dataset
from hoi_d2.distributed import launch
from hoi_d2.engine.checkpoints import last_checkpoint
from hoi_d2.engine.testing import Results, TestSet, evaluate_all
from hoi_d2.engine.trainer import HOITrainer
from hoi_d2.errors import HOIError, plain_errors
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.loading import load_trained_model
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
    add("--num-gpus", type=int, default=1, help="processes on each machine; CPU ones without GPUs")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    return parser


def run(args: argparse.Namespace) -> Results:
    """One process's part of the job."""
    cfg = load_config(args.config_file, args.opts)
    for dataset in args.dataset:
        register_hoi_dataset(*dataset)
    for name in ("detectron2", "hoi_d2"):
        setup_logger(str(Path(cfg.OUTPUT_DIR, "log.txt")), comm.get_rank(), name=name)
    logging.getLogger("hoi_d2").info("Config %s with %s", args.config_file, args.opts)

    if args.eval_only:
        finished = Path(cfg.OUTPUT_DIR, WEIGHTS_FILE)
        own = finished if finished.exists() else last_checkpoint(cfg.OUTPUT_DIR)
        if own and (args.resume or not cfg.MODEL.WEIGHTS):
            cfg.MODEL.WEIGHTS = str(own)
        elif not cfg.MODEL.WEIGHTS:
            raise HOIError(f"{cfg.OUTPUT_DIR} has no model yet. Train it, or set MODEL.WEIGHTS.")
        model = load_trained_model(cfg)
        results = evaluate_all({name: TestSet(cfg, model, name) for name in cfg.DATASETS.TEST})
    else:
        results = HOITrainer(cfg, resume=args.resume, overwrite=args.overwrite).train()
    if comm.is_main_process():
        for tasks in [results] if len(cfg.DATASETS.TEST) == 1 else results.values():
            print_csv_format(tasks)
        verify_results(cfg, results)
    return results


def main() -> None:
    args = argument_parser().parse_intermixed_args()
    with plain_errors():
        launch(
            run,
            args.num_gpus,
            num_machines=args.num_machines,
            machine_rank=args.machine_rank,
            dist_url=args.dist_url,
            args=(args,),
        )
