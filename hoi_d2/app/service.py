"""Sharing one model among many clients."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hoi_d2.runtime.workers import worker_pool

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

KEPT_QUESTIONS = 16


class Service:
    """
    Takes jobs in turn. As in `predict`, a lone photo gets all the cores, and several share them.
    """

    def __init__(self, predictor: "HOIPredictor") -> None:
        self._predictor = predictor
        self._alone, self._shared = worker_pool(1), worker_pool(predictor.workers)
        self._asked: OrderedDict[str, HOIPredictor] = OrderedDict()
        self._turn = asyncio.Lock()
        self._running: set[asyncio.Future[Any]] = set()
        self._waiting = 0

    def warm_up(self) -> None:
        for pool in self._alone, self._shared:
            pool.submit(self._predictor.warm_up).result()

    def close(self) -> None:
        for pool in self._alone, self._shared:
            pool.shutdown()

    async def run[Result](
        self, job: "Callable[[HOIPredictor], Result]", verbs: str | None
    ) -> Result:
        """Call `job` on a worker, with the predictor for these phrases."""
        self._waiting += 1
        try:
            async with self._turn:
                predictor = await self._for(verbs) if verbs else self._predictor
                await self._until_fewer_run_than(self._predictor.workers)
                pool = self._shared if self._running or self._waiting > 1 else self._alone
                future = asyncio.wrap_future(pool.submit(job, predictor))
                self._running.add(future)
                future.add_done_callback(self._running.discard)
        finally:
            self._waiting -= 1
        return await asyncio.shield(future)

    async def _for(self, verbs: str) -> "HOIPredictor":
        if verbs not in self._asked:
            # New phrases may convert a network, and no other module may run meanwhile.
            await self._until_fewer_run_than(1)
            building = self._alone.submit(self._predictor.with_verbs, verbs)
            self._asked[verbs] = await asyncio.wrap_future(building)
            if len(self._asked) > KEPT_QUESTIONS:
                self._asked.popitem(last=False)
        self._asked.move_to_end(verbs)
        return self._asked[verbs]

    async def _until_fewer_run_than(self, count: int) -> None:
        while len(self._running) >= count:
            await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
