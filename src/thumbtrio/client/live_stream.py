"""One attachment to a non-durable queue, which is all that a subscription needs of a broker."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Protocol

import attrs
import trio

from thumbtrio.brokers import Broker, DeliveryStream
from thumbtrio.client.quirks import WIDE_WINDOW
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup

Groups = Sequence[FilterGroup]

_CLEANUP_SECONDS = 2


class LiveStream(Protocol):
    @property
    def token(self) -> str:
        """Names the queue, which outlives the stream for a short while."""

    async def receive(self) -> Sequence[Event]:
        """The next events, if any. The stream only ever ends with a ServiceError."""

    async def update(self, current: Groups, new: Groups) -> None:
        """Returns once the new filters apply. Another task must be receiving."""


OpenLiveStream = Callable[[str | None, Groups], AbstractAsyncContextManager[LiveStream]]
"""Resumes the queue that a token names, or raises NOT_FOUND. With none, makes a new queue."""


@attrs.frozen
class _BrokerLiveStream:
    token: str
    _broker: Broker
    _stream: DeliveryStream

    async def receive(self) -> Sequence[Event]:
        delivery = await self._stream.receive()
        await self._stream.settle([delivery.tag])
        return delivery.events

    async def update(self, current: Groups, new: Groups) -> None:
        await self._broker.update_queue(self.token, current, new)


@asynccontextmanager
async def open_broker_live_stream(
    broker: Broker, token: str | None, groups: Groups
) -> AsyncIterator[LiveStream]:
    if token is None:
        token = f"{uuid.uuid4()}:tap"
        await broker.ensure_queue(token, groups, durable=False)
    try:
        async with broker.consume(token, prefetch=WIDE_WINDOW) as stream:
            yield _BrokerLiveStream(token, broker, stream)
    except ServiceError:
        raise
    except BaseException:
        # Nobody will resume it, and a file with no owner running would keep it.
        with trio.move_on_after(_CLEANUP_SECONDS, shield=True), suppress(ServiceError):
            await broker.delete_queue(token)
        raise
