"""The few task shapes that recur in this codebase."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import trio
import trio_util

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def ungrouped() -> Iterator[None]:
    """Let a lone exception leave a nursery as itself, so that callers can catch it by type."""
    try:
        yield
    except BaseExceptionGroup as group:
        _, errors = group.split(trio.Cancelled)
        lone: BaseException | None = errors
        while isinstance(lone, BaseExceptionGroup) and len(lone.exceptions) == 1:
            lone = lone.exceptions[0]
        if lone is None or isinstance(lone, BaseExceptionGroup):
            raise
        raise lone from lone.__cause__


@contextmanager
def first_of(kind: type[Exception]) -> Iterator[None]:
    """When many tasks fail for one cause, as in an outage, raise only the first error."""
    try:
        yield
    except BaseExceptionGroup as group:
        expected, others = group.split(kind)
        if expected is None or (others and others.split(trio.Cancelled)[1]):
            raise
        first: BaseException = expected
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from None


@asynccontextmanager
async def open_service_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery for tasks that the block depends on: they are cancelled after it, never before.

    A cancellation from outside reaches only the block, whose clean-up can go on using them.
    A service that crashes cancels the block.
    """

    async def host(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        with lifetime:
            async with trio.open_nursery() as services:
                task_status.started(services)
                await trio.sleep_forever()

    lifetime = trio.CancelScope(shield=True)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            with trio.CancelScope(shield=True):
                services = await nursery.start(host)
            try:
                yield services
            finally:
                lifetime.cancel()


@asynccontextmanager
async def until(event: trio.Event) -> AsyncIterator[None]:
    """Run the block, but abandon it once the event is set."""
    with ungrouped():
        async with trio_util.move_on_when(event.wait):
            yield


async def gather(
    call: Callable[[T], Awaitable[R]], items: Iterable[T], *, limit: int | None = None
) -> list[R]:
    """Call for all items, `limit` at once. The first failure cancels the rest, and is raised."""
    results: dict[int, R] = {}
    failures: list[Exception] = []

    async def run() -> None:
        try:
            for index, item in waiting:
                results[index] = await call(item)
        except Exception as error:
            failures.append(error)
            nursery.cancel_scope.cancel()

    listed = list(items)
    waiting = enumerate(listed)
    async with trio.open_nursery() as nursery:
        for _ in listed[:limit]:
            nursery.start_soon(run)
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(results))]
