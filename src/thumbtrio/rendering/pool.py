"""Runs each job in a process, with the memory that it needs and the blocks that it asks for."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import cast

import attrs
import trio

from thumbtrio.core.specification import Specification
from thumbtrio.rendering.memory import exhausted
from thumbtrio.rendering.messages import Job, Reply
from thumbtrio.rendering.process import RenderProcess
from thumbtrio.rendering.protocol import (
    BlockSource,
    Cause,
    Limits,
    Rendered,
    Renderer,
    RenderError,
    Thumbnail,
    listed,
)
from thumbtrio.rendering.turns import Turns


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
        self._turns = Turns(jobs, limits.memory_bytes)
        self._idle: list[RenderProcess] = []

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        return (await self.convert(source, specifications, with_facts=False)).results

    async def convert(
        self,
        source: bytes | BlockSource,
        specifications: Sequence[Specification],
        extension: str = "",
        with_facts: bool = True,
        earlier: Mapping[Specification, bytes] | None = None,
    ) -> Rendered:
        wanted = listed(specifications)
        if isinstance(source, bytes | bytearray | memoryview):
            length, whole = len(source), len(source)
        else:
            length, whole = source.size, 0
        # Its process needs two copies of a source just to read the header.
        memory = min(max(self._turns.small, 2 * whole), self.limits.memory_bytes)
        job = Job(
            length, wanted, self.limits, with_facts, memory, extension, length > whole, earlier
        )
        try:
            self.limits.check_source(whole)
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

    async def _run(self, source: bytes | BlockSource, job: Job) -> Reply:
        async with self._turns.take(job.memory) as turn, self._borrow() as process:
            await process.begin(b"" if job.in_part else cast(bytes, source), job)
            turn.begin()
            # Only the time that it runs counts towards its limit: no pause, and no read.
            left = self.limits.seconds
            while left > 0:
                began, seconds = trio.current_time(), min(turn.seconds_left(), left)
                reply = await process.wait(seconds)
                left -= min(trio.current_time() - began, seconds)
                if isinstance(reply, range):
                    async with turn.idle():
                        blocks = await cast(BlockSource, source).read(reply)
                    process.supply(blocks)
                elif reply is not None:
                    return reply
                elif left > 0 and await turn.must_make_way():
                    with process.paused():
                        await turn.make_way()
            raise self.limits.timed_out()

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
        if len(self._idle) < 2 * self._jobs:  # Spares, or each pause would start a process.
            self._idle.append(process)
        else:
            await process.aclose()

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()
