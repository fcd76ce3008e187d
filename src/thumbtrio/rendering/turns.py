"""Who renders next, and when a slow job makes way for others."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from thumbtrio.rendering.memory import MIB
from thumbtrio.runtime.budget import Budget
from thumbtrio.runtime.tasks import ungrouped

# Seconds for which a job runs before it makes way for others. Nearly all end within the first.
_FIRST_SLICE, _LATER_SLICE = 0.7, 0.25
# This fits in the memory that a process keeps anyway, so a job that needs no more never waits
# for a large one to end.
_SMALL_JOB_BYTES = 64 * MIB


class Turns:
    def __init__(self, jobs: int, memory: int) -> None:
        self.cores = Budget(jobs)
        # Only so many slow jobs queue for a core at once, so a new job is never far from one.
        self.slow_jobs = trio.Semaphore(jobs)
        # Large jobs and paused ones reserve from it, so it also bounds the number of processes.
        self.memory = Budget(memory)
        self.small = min(_SMALL_JOB_BYTES, max(1, memory // max(1, jobs)))

    @asynccontextmanager
    async def take(self, memory: int) -> AsyncIterator["Turn"]:
        async with AsyncExitStack() as held, AsyncExitStack() as core:
            turn = Turn(self, memory, held, core)
            if memory > self.small:
                await turn.reserve()
            await core.enter_async_context(self.cores.reserve(1))
            yield turn


class Turn:
    """One job's hold on memory and on a core."""

    def __init__(self, turns: Turns, memory: int, held: AsyncExitStack, core: AsyncExitStack):
        self._turns, self._memory, self._held, self._core = turns, memory, held, core
        self._is_reserved = False
        self._ends = 0.0

    def begin(self, seconds: float = _FIRST_SLICE) -> None:
        self._ends = trio.current_time() + seconds

    def seconds_left(self) -> float:
        return max(0, self._ends - trio.current_time())

    async def reserve(self) -> None:
        await self._held.enter_async_context(self._turns.memory.reserve(self._memory))
        self._is_reserved = True

    async def must_make_way(self) -> bool:
        """Ask when a slice has ended. If not, the next one begins."""
        self.begin(_LATER_SLICE)
        if not (self._turns.cores.has_waiters or self._turns.slow_jobs.statistics().tasks_waiting):
            return False
        if not self._is_reserved:
            with trio.move_on_after(0):
                await self.reserve()
        return self._is_reserved

    async def make_way(self) -> None:
        """Returns when the job has a core again."""
        await self._core.aclose()
        await self._core.enter_async_context(self._turns.slow_jobs)
        await self._core.enter_async_context(self._turns.cores.reserve(1))
        self.begin(_LATER_SLICE)

    @asynccontextmanager
    async def idle(self) -> AsyncIterator[None]:
        """While the job waits for storage, it keeps its core only until it must make way."""
        has_left = False

        async def leave() -> None:
            nonlocal has_left
            while not has_left:
                await trio.sleep(self.seconds_left())
                has_left = await self.must_make_way()
            await self._core.aclose()

        with ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(leave)
                yield
                nursery.cancel_scope.cancel()
        if has_left:
            await self.make_way()
