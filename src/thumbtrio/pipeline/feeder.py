"""Publishes storage events no faster than they are worked off, so that no queue overflows."""

import logging
from collections.abc import Sequence

import attrs
import trio

from thumbtrio.brokers import MeteredBroker
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import Event
from thumbtrio.pipeline.queues import Queues
from thumbtrio.runtime.retry import Backoff

log = logging.getLogger(__name__)


@attrs.frozen
class Feeder:
    """The queues never hold more than `window` messages of ours."""

    broker: MeteredBroker
    queues: Queues
    window: int = 1000
    attempts: int = 3

    async def feed(self, events: Sequence[Event]) -> None:
        size = max(1, self.window // 4)
        for start in range(0, len(events), size):
            await self._publish(events[start : start + size], at_most=self.window - size)

    async def _publish(self, events: Sequence[Event], at_most: int) -> None:
        for failures in range(1, self.attempts + 1):
            try:
                await self.broker.wait_backlog(self.queues.ids, at_most)
                for error in await self.broker.publish(events):
                    if error:
                        raise error
                return
            except ServiceError as error:
                if not error.retryable or failures == self.attempts:
                    raise
                log.warning("Will publish %d storage events again: %s", len(events), error)
                await trio.sleep(Backoff(1, 15).after(failures))
