"""Who renders next, in which process, and with how much memory."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import attrs
import trio

from thumbtrio.core.specification import Specification
from thumbtrio.rendering.memory import MIB, exhausted
from thumbtrio.rendering.messages import Job, Reply
from thumbtrio.rendering.process import RenderProcess
from thumbtrio.rendering.protocol import (
    Cause,
    Limits,
    Rendered,
    Renderer,
    RenderError,
    Thumbnail,
    listed,
)
from thumbtrio.runtime.budget import Budget

# Seconds for which a job runs before it makes way for others. Nearly all end within the first.
_FIRST_SLICE, _LATER_SLICE = 0.7, 0.25
# This fits in the memory that a process keeps anyway, so a job that needs no more never waits
# for a large one to end.
_SMALL_JOB_BYTES = 64 * MIB


@asynccontextmanager
async def open_render_pool(jobs: int, limits: Limits) -> AsyncIterator[Renderer]:
    """A renderer that runs up to `jobs` conversions at once, each in a process of its own.

    Processes start when they are first needed. One that crashes, runs over time or has its call
    cancelled is killed, and costs that call alone. A slow one is paused while others take their
    turn. Calls must end before the block does.
    """
    pool = _Pool(jobs, limits)
    try:
        yield pool
    finally:
        await pool.aclose()


class _Pool:
    def __init__(self, jobs: int, limits: Limits) -> None:
        self.limits = limits
        self._jobs = jobs
        self._cores = Budget(jobs)
        # Only so many slow jobs queue for a core at once, so a new job is never far from one.
        self._slow_jobs = trio.Semaphore(jobs)
        # Large jobs and paused ones reserve from it, so it also bounds the number of processes.
        self._budget = Budget(limits.memory_bytes)
        self._small = min(_SMALL_JOB_BYTES, max(1, limits.memory_bytes // max(1, jobs)))
        self._idle: list[RenderProcess] = []

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        return (await self._convert(source, specifications, with_facts=False)).results

    async def convert(self, source: bytes, specifications: Sequence[Specification]) -> Rendered:
        return await self._convert(source, specifications, with_facts=True)

    async def _convert(
        self, source: bytes, specifications: Sequence[Specification], with_facts: bool
    ) -> Rendered:
        wanted = listed(specifications)
        # Its process needs two copies of a source just to read the header.
        memory = min(max(self._small, 2 * len(source)), self.limits.memory_bytes)
        job = Job(len(source), wanted, self.limits, with_facts, memory)
        try:
            self.limits.check_source(len(source))
            # Only the process can read a header. If the job needs more, it names the amount.
            while isinstance(reply := await self._run(source, job), int):
                job = attrs.evolve(job, memory=reply)
        except RenderError as error:
            return Rendered.failed(error, len(wanted))
        except MemoryError:
            return Rendered.failed(exhausted(), len(wanted))
        except OSError as error:
            failure = RenderError(Cause.INTERNAL, f"cannot run a render process: {error}")
            return Rendered.failed(failure, len(wanted))
        return reply

    async def _run(self, source: bytes, job: Job) -> Reply:
        async with AsyncExitStack() as held, AsyncExitStack() as core:
            is_reserved = job.memory > self._small
            if is_reserved:
                await held.enter_async_context(self._budget.reserve(job.memory))
            await core.enter_async_context(self._cores.reserve(1))
            async with self._borrow() as process:
                await process.begin(source, job)
                # Only the time that it runs counts towards its limit.
                left, seconds = self.limits.seconds, _FIRST_SLICE
                while (reply := await process.wait(min(seconds, left))) is None:
                    left, seconds = left - seconds, _LATER_SLICE
                    if left <= 0:
                        raise self.limits.timed_out()
                    if not self._others_wait():
                        continue
                    if is_reserved := is_reserved or await self._try_to_reserve(job, held):
                        with process.paused():
                            await core.aclose()
                            await core.enter_async_context(self._slow_jobs)
                            await core.enter_async_context(self._cores.reserve(1))
        return reply

    def _others_wait(self) -> bool:
        return self._cores.has_waiters or self._slow_jobs.statistics().tasks_waiting > 0

    async def _try_to_reserve(self, job: Job, held: AsyncExitStack) -> bool:
        with trio.move_on_after(0) as would_wait:
            await held.enter_async_context(self._budget.reserve(job.memory))
        return not would_wait.cancelled_caught

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[RenderProcess]:
        while self._idle and not self._idle[-1].alive:
            await self._idle.pop().aclose()
        process = self._idle.pop() if self._idle else RenderProcess()
        try:
            yield process
        except BaseException:
            await process.aclose()
            raise
        if len(self._idle) < self._jobs:
            self._idle.append(process)
        else:
            await process.aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()
