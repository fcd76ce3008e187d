"""A semaphore that counts bytes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


class MemoryBudget:
    """Reservations are served in order, so that small ones cannot starve a large one.

    Each counts as at least `least`, which bounds their number. One over the total runs alone.
    """

    def __init__(self, total: int, least: int = 0) -> None:
        self._total = self._free = total
        self._least = least
        self._turn = trio.StrictFIFOLock()
        self._released = trio.lowlevel.ParkingLot()

    @asynccontextmanager
    async def reserve(self, amount: int) -> AsyncIterator[None]:
        amount = min(max(amount, self._least), self._total)
        if amount > self._free or self._turn.locked():
            async with self._turn:
                while amount > self._free:
                    await self._released.park()
        self._free -= amount
        try:
            yield
        finally:
            self._free += amount
            self._released.unpark()
