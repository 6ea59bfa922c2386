"""Helpers for long runs of items. Those that stream hold on to only a few at a time."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """A threaded `map` that reads only a few items ahead, so that memory stays flat."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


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


def group_by(items: Sequence[Any], key: Callable[[Any], Hashable]) -> list[list[int]]:
    """The positions of the items, gathered by key."""
    groups = defaultdict(list)
    for position, item in enumerate(items):
        groups[key(item)].append(position)
    return list(groups.values())
