"""Group commit for anything: calls that arrive while one batch runs share the next."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import outcome
import trio

from thumbtrio.runtime.budget import is_urgent
from thumbtrio.runtime.tasks import open_service_nursery

Item = TypeVar("Item")
Result = TypeVar("Result")
RunBatch = Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]

_CLOSED = "the connection or store is closed"
_LINGER_BATCHES = 4  # Stop lingering after this many single-item batches in a row.


class Batcher(Generic[Item, Result]):
    """A lone caller is served as quickly as it would be unbatched."""

    def __init__(self, run_batch: RunBatch[Item, Result], max_size: int, linger: float) -> None:
        self._run_batch = run_batch
        self._max_size = max_size
        self._linger = linger
        self._queued: deque[tuple[object, Item]] = deque()
        self._waiting: dict[object, trio.lowlevel.Task] = {}
        self._idle_lanes = trio.lowlevel.ParkingLot()
        self._hurry = trio.Event()  # Set while an urgent call is queued.
        self._closed = False

    async def submit(self, item: Item) -> Result:
        """Wait for the item's result. If cancelled, an item whose batch has begun still runs."""
        if self._closed:
            raise trio.ClosedResourceError(_CLOSED)
        # One park and one wake for each call: every stat, write and record passes through here.
        ticket = object()
        self._waiting[ticket] = trio.lowlevel.current_task()
        self._queued.append((ticket, item))
        if self._idle_lanes:
            self._idle_lanes.unpark()
        elif self._linger and is_urgent():
            self._hurry.set()

        def abandon(_: object) -> trio.lowlevel.Abort:
            del self._waiting[ticket]
            return trio.lowlevel.Abort.SUCCEEDED

        result: Result = await trio.lowlevel.wait_task_rescheduled(abandon)
        return result

    def _close(self) -> None:
        self._closed = True
        while self._waiting:
            _, task = self._waiting.popitem()
            trio.lowlevel.reschedule(task, outcome.Error(trio.ClosedResourceError(_CLOSED)))

    async def _run_lane(self) -> None:
        lingers_left = 0
        while True:
            while not self._queued:
                await self._idle_lanes.park()
            if self._hurry.is_set():
                self._hurry = trio.Event()
            taken = [self._queued.popleft() for _ in range(min(len(self._queued), self._max_size))]
            if batch := {ticket: item for ticket, item in taken if ticket in self._waiting}:
                await self._finish(batch)
            lingers_left = _LINGER_BATCHES if len(batch) > 1 else lingers_left - 1
            if self._linger and lingers_left > 0 and len(self._queued) < self._max_size:
                with trio.move_on_after(self._linger):
                    await self._hurry.wait()

    async def _finish(self, batch: dict[object, Item]) -> None:
        try:
            results = await self._run_batch(list(batch.values()))
        except Exception as error:
            results = [error] * len(batch)
        for ticket, result in zip(batch, results, strict=True):
            if task := self._waiting.pop(ticket, None):
                if isinstance(result, Exception):
                    trio.lowlevel.reschedule(task, outcome.Error(result))
                else:
                    trio.lowlevel.reschedule(task, outcome.Value(result))


@asynccontextmanager
async def open_batcher(
    run_batch: RunBatch[Item, Result], *, max_size: int = 256, lanes: int = 1, linger: float = 0
) -> AsyncIterator[Batcher[Item, Result]]:
    """`run_batch` returns a result or an exception for each item; `lanes` batches run at once.

    While calls overlap, a lane waits `linger` seconds between batches, so that they grow. An
    urgent call ends that wait.

    The batcher serves until the block ends, even while the block is being cancelled, so that
    shielded clean-up can still use it. After that, callers get trio.ClosedResourceError.
    """
    batcher = Batcher(run_batch, max_size, linger)
    async with open_service_nursery() as services:
        for _ in range(lanes):
            services.start_soon(batcher._run_lane)
        try:
            yield batcher
        finally:
            batcher._close()
