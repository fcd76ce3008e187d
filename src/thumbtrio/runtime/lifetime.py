"""Lets a resource end the calls that other tasks are making on it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio

_UNWIND_SECONDS = 3  # Longer than a consume session takes to flush its settlements.


class Lifetime:
    def __init__(self, name: str = "the client") -> None:
        self._name = name
        self._closed = False
        self._calls: set[trio.CancelScope] = set()
        self._unwound = trio.Event()

    def check(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError(f"{self._name} is closed")

    @contextmanager
    def call(self) -> Iterator[None]:
        """Raises trio.ClosedResourceError if the lifetime has ended, or ends during the block."""
        self.check()
        with trio.CancelScope() as scope:
            self._calls.add(scope)
            try:
                yield
            finally:
                self._calls.remove(scope)
                if self._closed and not self._calls:
                    self._unwound.set()
        if scope.cancelled_caught:
            self.check()

    async def aclose(self) -> None:
        """Cancel the calls, and let them clean up while the resource still works."""
        self._closed = True
        for scope in self._calls:
            scope.cancel()
        if self._calls:
            with trio.move_on_after(_UNWIND_SECONDS, shield=True):
                await self._unwound.wait()


@asynccontextmanager
async def open_lifetime(name: str) -> AsyncIterator[Lifetime]:
    """Enter it last, so that it ends before anything that its calls use."""
    lifetime = Lifetime(name)
    try:
        yield lifetime
    finally:
        await lifetime.aclose()
