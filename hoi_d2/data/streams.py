"""Streams for long runs, which hold on to only a few items at a time."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypeVar

import msgspec

from hoi_d2.structures import HOIRecord

Item = TypeVar("Item")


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
