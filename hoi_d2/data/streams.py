"""Streams for long runs, which hold on to only a few items at a time."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, TypeVar

import msgspec

from hoi_d2.structures import HOIRecord

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def map_ahead(function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """Like `map`, but in threads that work a few items ahead. Half the cores are left alone."""
    workers = min(8, max(1, (os.cpu_count() or 1) // 2))
    pending: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def fork(items: Iterable[Item], branches: int) -> list[Iterator[Item]]:
    """Like `itertools.tee`, which is not thread-safe and keeps dozens of spent items alive."""
    source, lock = iter(items), threading.Lock()
    queues: list[deque[Item]] = [deque() for _ in range(branches)]

    def branch(own: deque[Item]) -> Iterator[Item]:
        while True:
            if not own:
                with lock:
                    if not own:
                        try:
                            item = next(source)
                        except StopIteration:
                            return
                        for queue in queues:
                            queue.append(item)
                        del item
            yield own.popleft()

    return [branch(queue) for queue in queues]


def append_line(lines: BinaryIO, record: HOIRecord) -> None:
    """Add a record to an open JSON Lines file, so that it survives if the process is killed."""
    lines.write(msgspec.json.encode(record.to_dict()) + b"\n")
    lines.flush()
