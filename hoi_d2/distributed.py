"""Several processes, on CPUs as well as GPUs. Detectron2 0.6's own `launch` insists on CUDA."""

import os
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, multiprocessing

from hoi_d2.errors import HOIError, plain_errors

# One process may wait while another fills a cache or finishes its share of a large folder.
TIMEOUT = timedelta(hours=12)

_local = [0, 1]


def world_place() -> tuple[int, int]:
    """This process's rank among all, and their number."""
    if not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def local_place() -> tuple[int, int]:
    """This process's rank on its machine, and the number of processes there."""
    return _local[0], _local[1]


def launch(
    main: Callable[[], Any],
    num_processes: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> None:
    """Run `main` in `num_processes` on each machine. Under torchrun, join torchrun's group."""
    if "LOCAL_WORLD_SIZE" in os.environ and int(os.environ["WORLD_SIZE"]) > 1:
        _work(int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"]), main)
    elif (num_processes := max(num_processes, 1)) * num_machines == 1:
        main()
    elif dist_url == "auto" and num_machines > 1:
        raise HOIError("Several machines need --dist-url tcp://HOST:PORT, naming machine 0.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            address = f"file://{folder}/rendezvous" if dist_url == "auto" else dist_url
            arguments = num_processes, num_machines, machine_rank, address, main
            try:
                multiprocessing.spawn(_spawned, arguments, num_processes)
            except multiprocessing.ProcessExitedException as error:
                if error.exit_code < 0:
                    raise HOIError(f"Process {error.error_index} was killed: {error}") from error
                sys.exit(error.exit_code)  # That process has said why.


def _spawned(rank: int, size: int, machines: int, machine: int, address: str, main: Any) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // size, 1))
    place = {"rank": machine * size + rank, "world_size": machines * size}
    with plain_errors():
        _work(rank, size, main, init_method=address, **place)


def _work(local_rank: int, local_size: int, main: Callable[[], Any], **group: Any) -> None:
    from detectron2.utils import comm

    _local[:] = local_rank, local_size
    if use_gpus := torch.cuda.device_count() >= local_size:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if use_gpus else "gloo", timeout=TIMEOUT, **group)
    if hasattr(comm, "create_local_process_group"):  # Detectron2 0.6 has no public way to do this.
        comm.create_local_process_group(local_size)
    main()
    comm.synchronize()
    distributed.destroy_process_group()


def all_gather[Item](item: Item) -> list[Item]:
    """Every process's item. With GPUs, Detectron2's `comm` would wait for 30 minutes at most."""
    items: list[Any] = [item] * world_place()[1]
    if len(items) > 1:
        distributed.all_gather_object(items, item)
    return items


def in_main_process(function: Callable[[], Any]) -> Any:
    """Call `function` in the main process alone. Every process gets its result, or its error."""
    try:
        outcome = function() if world_place()[0] == 0 else None
    except (HOIError, OSError) as error:
        outcome = error
    # If the main process stopped alone, the others would fail obscurely at their next exchange.
    if isinstance(outcome := all_gather(outcome)[0], Exception):
        raise outcome
    return outcome
