"""Bounds the sources that are in memory, while letting downloads overlap rendering."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
import trio_util


class ReadAhead:
    def __init__(self, max_sources: int, max_bytes: int) -> None:
        self._max_sources = max_sources
        self._max_bytes = max_bytes
        self._sources = trio_util.AsyncValue(0)
        self._bytes = 0
        self._first_in_line = trio.Lock()  # So that small sources cannot starve a large one.

    @asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        async with self._first_in_line:
            while not self._fits(size):
                await self._sources.wait_transition()
        self._bytes += size
        self._sources.value += 1
        try:
            yield
        finally:
            self._bytes -= size
            self._sources.value -= 1

    def _fits(self, size: int) -> bool:
        held = self._sources.value
        return held == 0 or (held < self._max_sources and self._bytes + size <= self._max_bytes)
