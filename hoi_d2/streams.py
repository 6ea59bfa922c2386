"""Helpers for long runs of items."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor


def ordered_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    make_pool: Callable[[int], ThreadPoolExecutor] = ThreadPoolExecutor,
) -> Generator[Result]:
    """A threaded `map` that reads only a few items ahead, so that memory stays flat."""
    pool = make_pool(workers)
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


def group_by[Item](items: Sequence[Item], key: Callable[[Item], Hashable]) -> list[list[int]]:
    """The positions of the items, gathered by key."""
    groups = defaultdict(list)
    for position, item in enumerate(items):
        groups[key(item)].append(position)
    return list(groups.values())
