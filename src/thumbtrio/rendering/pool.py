"""Who renders next, in which process, and with how much memory."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio

from thumbtrio.core.specification import Specification
from thumbtrio.rendering.process import RenderProcess
from thumbtrio.rendering.protocol import Cause, Limits, Rendered, Renderer, RenderError, Thumbnail
from thumbtrio.runtime.budget import MemoryBudget


@asynccontextmanager
async def open_render_pool(jobs: int, limits: Limits) -> AsyncIterator[Renderer]:
    """A renderer that runs up to `jobs` conversions at once, each in a process of its own.

    Processes start when they are first needed. One that crashes, runs over time or has its call
    cancelled is killed, and costs that call alone. Calls must end before the block does.
    """
    pool = _Pool(jobs, limits)
    try:
        yield pool
    finally:
        await pool.aclose()


class _Pool:
    def __init__(self, jobs: int, limits: Limits) -> None:
        self.limits = limits
        self._slots = trio.Semaphore(jobs)
        self._budget = MemoryBudget(limits.memory_bytes)
        self._share = limits.memory_bytes // jobs
        self._idle: list[RenderProcess] = []

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        return (await self._run(source, specifications, facts=False)).results

    async def convert(self, source: bytes, specifications: Sequence[Specification]) -> Rendered:
        return await self._run(source, specifications, facts=True)

    async def _run(
        self, source: bytes, specifications: Sequence[Specification], facts: bool
    ) -> Rendered:
        try:
            self.limits.check_source(len(source))
            async with self._slots, self._borrow() as process:
                # Most pictures fit an equal share. Only the process can read a header, so for
                # the others it names the amount, and the job is sent again once that is free.
                reply: Rendered | int = self._share
                while isinstance(reply, int):
                    async with self._budget.reserve(reply):
                        reply = await process.render(
                            source, specifications, self.limits, facts, reply
                        )
                return reply
        except RenderError as error:
            return Rendered.failed(error, len(specifications))
        except OSError as error:
            failure = RenderError(Cause.CRASHED, f"cannot run a render process: {error}")
            return Rendered.failed(failure, len(specifications))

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
        self._idle.append(process)

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()
