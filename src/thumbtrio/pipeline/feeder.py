"""Publishes storage events no faster than they are worked off, so that no queue overflows."""

import logging
import math
from collections.abc import Callable, Sequence

import attrs
import trio

from thumbtrio.brokers import MeteredBroker
from thumbtrio.core.events import Event
from thumbtrio.pipeline.queues import Queues
from thumbtrio.runtime.retry import Backoff, retry

log = logging.getLogger(__name__)

_RECOUNT = 0.5


@attrs.frozen
class Feeder:
    """The queues hold at most `window` messages of ours, besides those `set_aside` for a retry."""

    broker: MeteredBroker
    queues: Queues
    window: int = 1000
    attempts: int = 3
    set_aside: Callable[[], int] | None = None

    async def feed(self, events: Sequence[Event]) -> None:
        size = max(1, self.window // 4)
        for start in range(0, len(events), size):
            await self._publish(events[start : start + size], at_most=self.window - size)

    async def wait_worked_off(self, seconds: float = math.inf) -> None:
        """Until all that was fed has had its first attempt, or for at most that long."""
        with trio.move_on_after(seconds):
            await self._wait_backlog(0)

    async def _wait_backlog(self, at_most: int) -> None:
        while self.set_aside:
            with trio.move_on_after(_RECOUNT):
                await self.broker.wait_backlog(self.queues.ids, at_most + self.set_aside())
                return
        await self.broker.wait_backlog(self.queues.ids, at_most)

    async def _publish(self, events: Sequence[Event], at_most: int) -> None:
        async def attempt() -> None:
            await self._wait_backlog(at_most)
            for error in filter(None, await self.broker.publish(events)):
                raise error

        await retry(
            attempt,
            Backoff(1, 15),
            attempts=self.attempts,
            before_pause=lambda error: log.warning("Will publish storage events again: %s", error),
        )
