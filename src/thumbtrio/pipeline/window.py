"""Paces a producer whose broker cannot tell how long the queue is."""

import itertools
from collections.abc import Awaitable, Callable

import trio
import trio_util

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.retry import Backoff

_FIRST_POLL, _LONGEST_POLL = 0.25, 30.0


class Window:
    """Files on their way through the queue, which is roughly first in, first out.

    A file that fails leaves no trace, so it looks like one that no worker has reached. It keeps
    its place until some other file is finished, which shows that the workers are alive.
    """

    def __init__(self, size: int, patience: float) -> None:
        self._size, self._patience = size, patience
        self._tickets = itertools.count()
        self._waiting = trio_util.AsyncValue(0)
        self._given_up = 0
        self._front = -1  # The latest ticket that is finished.
        self._moved_at = trio.current_time()
        self._entering = trio.Lock()

    async def enter(self) -> None:
        """Wait for a place. Raises DEADLINE_EXCEEDED if none is ever going to be free."""
        async with self._entering:
            while self._waiting.value + self._given_up >= self._size:
                if not self._waiting.value:
                    raise ServiceError(
                        Code.DEADLINE_EXCEEDED,
                        f"none of the last {self._size} files got its thumbnails. Is a worker "
                        "running? If its log shows that they all failed, raise --window",
                    )
                await self._waiting.wait_transition()
        self._waiting.value += 1

    async def wait_done(self, is_done: Callable[[], Awaitable[bool]]) -> bool:
        """Poll until the file is done, or else overdue. Call it as the file joins the queue."""
        ticket = next(self._tickets)
        since, longest = trio.current_time(), min(_LONGEST_POLL, self._patience / 4)
        for polls in itertools.count(1):
            await trio.sleep(Backoff(_FIRST_POLL, longest).after(polls))
            if await is_done():
                self._front, self._given_up = max(self._front, ticket), 0
                self._moved_at = trio.current_time()
                return True
            if self._front < ticket:  # The workers are still on their way here.
                since = max(since, self._moved_at)
            if trio.current_time() > since + self._patience:
                break
        self._given_up += self._front < ticket
        return False

    def leave(self) -> None:
        self._waiting.value -= 1

    @property
    def waiting(self) -> int:
        return self._waiting.value
