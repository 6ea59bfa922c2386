"""Starting one process for each device, on CPUs as well as GPUs."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from detectron2.utils import comm
from torch import distributed, multiprocessing

from hoi_d2.errors import HOIError, plain_errors

# One process may wait while another fills a cache or finishes its share of a large folder.
TIMEOUT = timedelta(hours=12)

warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # in Detectron2's gather


def launch(
    main: Callable[..., Any],
    num_processes: int = 1,
    *,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    args: tuple[Any, ...] = (),
) -> Any:
    """
    Detectron2's `launch`, which in release 0.6 insists on CUDA. Under torchrun it joins the group
    that torchrun describes. Returns what `main` does, unless that ran in other processes.

    Args:
        num_processes: on this machine.
    """
    under_torchrun = "LOCAL_WORLD_SIZE" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
    if under_torchrun and not distributed.is_initialized():
        local_rank, local_size = (
            int(os.environ[key]) for key in ("LOCAL_RANK", "LOCAL_WORLD_SIZE")
        )
        machine_rank = int(os.environ["RANK"]) // local_size
        num_machines = int(os.environ["WORLD_SIZE"]) // local_size
        return _work(local_rank, local_size, machine_rank, num_machines, "env://", main, args)
    num_processes = max(num_processes, 1)
    if num_processes * num_machines == 1:
        return main(*args)
    if dist_url == "auto" and num_machines > 1:
        raise HOIError("Several machines need --dist-url tcp://HOST:PORT, naming machine 0.")
    with tempfile.TemporaryDirectory() as folder:
        address = f"file://{folder}/rendezvous" if dist_url == "auto" else dist_url
        place = num_processes, machine_rank, num_machines, address
        try:
            multiprocessing.spawn(_spawned, (*place, main, args), num_processes)
        except multiprocessing.ProcessExitedException as error:
            if error.exit_code < 0:
                raise HOIError(f"Process {error.error_index} was killed: {error}") from error
            sys.exit(error.exit_code)  # That process has said why.
    return None


def in_main_process(function: Callable[[], Any]) -> Any:
    """Call `function` in the main process alone. Every process gets its result, or its error."""
    outcome = None
    if comm.is_main_process():
        try:
            outcome = function()
        except (HOIError, OSError) as error:
            outcome = error
    # Had the main process left alone, the others would fail obscurely at their next exchange.
    outcome = comm.all_gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _spawned(local_rank: int, local_size: int, *rest: Any) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(max(torch.get_num_threads() // local_size, 1))
        torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    with plain_errors():
        _work(local_rank, local_size, *rest)


def _work(
    local_rank: int,
    local_size: int,
    machine_rank: int,
    num_machines: int,
    address: str,
    main: Callable[..., Any],
    args: tuple[Any, ...],
) -> Any:
    use_gpus = torch.cuda.device_count() >= local_size
    if use_gpus:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group(
        "nccl" if use_gpus else "gloo",
        init_method=address,
        rank=machine_rank * local_size + local_rank,
        world_size=num_machines * local_size,
        timeout=TIMEOUT,
    )
    # Detectron2 would gather through a group of its own making, which gives up after 30 minutes.
    gathering = distributed.new_group(backend="gloo", timeout=TIMEOUT)
    comm._get_global_gloo_group = lambda: gathering
    for machine in range(num_machines):
        ranks = list(range(machine * local_size, (machine + 1) * local_size))
        group = distributed.new_group(ranks, timeout=TIMEOUT)
        if machine == machine_rank:
            comm._LOCAL_PROCESS_GROUP = group
    result = main(*args)
    comm.synchronize()
    distributed.destroy_process_group()
    return result
