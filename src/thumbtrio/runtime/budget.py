"""A semaphore that counts bytes or cores, and lets urgent tasks go first."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import attrs
import trio


@attrs.define
class Urgency:
    """Shared by the tasks of one piece of work, which can become urgent while they wait."""

    waiting_callers: int = 0

    @contextmanager
    def applied(self) -> Iterator[None]:
        """To every reservation that the block makes, however deep."""
        token = _urgency.set(self)
        try:
            yield
        finally:
            _urgency.reset(token)


_urgency: ContextVar[Urgency | None] = ContextVar("urgency", default=None)


def is_urgent() -> bool:
    urgency = _urgency.get()
    return bool(urgency and urgency.waiting_callers)


@attrs.define(eq=False)
class _Waiter:
    amount: int
    urgency: Urgency | None = attrs.field(factory=_urgency.get)
    granted: trio.Event = attrs.field(factory=trio.Event)


class Budget:
    """Urgent ones aside, reservations are served in order, so small ones cannot starve a large one.

    Each counts as at least `least`, which bounds their number. One over the total runs alone.
    """

    def __init__(self, total: int, least: int = 0) -> None:
        self._total = self._free = total
        self._least = least
        self._waiters: list[_Waiter] = []

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    @asynccontextmanager
    async def reserve(self, amount: int) -> AsyncIterator[None]:
        self._waiters.append(waiter := _Waiter(min(max(amount, self._least), self._total)))
        try:
            self._grant()
            if not waiter.granted.is_set():
                await waiter.granted.wait()
            yield
        finally:
            if waiter.granted.is_set():
                self._free += waiter.amount
            else:
                self._waiters.remove(waiter)
            self._grant()

    def _grant(self) -> None:
        while self._waiters:
            urgent = (w for w in self._waiters if w.urgency and w.urgency.waiting_callers)
            if (waiter := next(urgent, self._waiters[0])).amount > self._free:
                return
            self._waiters.remove(waiter)
            self._free -= waiter.amount
            waiter.granted.set()
