"""Running a model on several batches at once."""

import math
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

from hoi_d2.streams import ordered_map

WORKERS = 2
GPU_BATCH_SIZE = 16

_this_thread = threading.local()
_setting_threads = threading.Lock()


def default_batch_size(device: torch.device) -> int:
    """A CPU gains nothing from batches."""
    return GPU_BATCH_SIZE if device.type == "cuda" else 1


def worker_count(device: torch.device) -> int:
    return WORKERS if device.type == "cuda" else min(WORKERS, torch.get_num_threads())


def workers_running() -> int:
    """How many threads run the model at once, this one included."""
    return getattr(_this_thread, "workers", 1)


def worker_pool(workers: int) -> ThreadPoolExecutor:
    """
    Workers that divide PyTorch's threads among them. That is faster than giving each all the
    cores, since no thread waits for another at the end of a layer.
    """
    share = math.ceil(torch.get_num_threads() / workers)
    everybody = threading.Barrier(workers)

    def start(_: int) -> None:
        everybody.wait()
        _this_thread.workers = workers
        _limit_this_thread(share)

    # Setting up a worker briefly changes a default, which must be over before the caller goes on.
    list((pool := ThreadPoolExecutor(workers)).map(start, range(workers)))
    return pool


def side_by_side[Item, Result](
    function: Callable[[Item], Result], batches: Iterable[Item], workers: int
) -> Generator[Result]:
    return ordered_map(function, batches, workers, worker_pool)


def _limit_this_thread(count: int) -> None:
    with _setting_threads:
        default = torch.get_num_threads()
        torch.set_num_threads(count)
        # That also became the default of threads yet to start. Only another thread can undo this.
        undo = threading.Thread(target=torch.set_num_threads, args=[default])
        undo.start()
        undo.join()
