"""The messages that one consumer holds."""

import math
from collections import deque
from collections.abc import Iterable

import trio

from thumbtrio.brokers.sqlite.store import Message
from thumbtrio.core.errors import ServiceError


class InFlight:
    """Never larger than the prefetch window: the store assigns no more until some are settled."""

    def __init__(self, consumer: int, queue_id: str | None) -> None:
        self.consumer = consumer
        self.queue_id = queue_id
        self._unread: deque[Message] = deque()
        self._deadlines: dict[int, float] = {}  # by message, oldest first
        self._error: ServiceError | None = None
        self._readers = trio.lowlevel.ParkingLot()

    def add(self, messages: list[Message], settle_by: float) -> None:
        self._unread += messages
        self._deadlines.update((message.id, settle_by) for message in messages)
        self._readers.unpark_all()

    async def take(self) -> Message:
        """Yields only when it has to wait, so that a batch of deliveries is sent in one write."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not (self._unread or self._error):
            await self._readers.park()
        self.check()
        return self._unread.popleft()

    def release(self, ids: Iterable[int]) -> None:
        for message in ids:
            self._deadlines.pop(message, None)

    def unread(self) -> int:
        return len(self._unread)

    def settle_by(self) -> float:
        return next(iter(self._deadlines.values()), math.inf)

    def end(self, error: ServiceError) -> None:
        self._error = error
        self._readers.unpark_all()

    def check(self) -> None:
        if self._error:
            raise ServiceError(self._error.code, self._error.message)
