"""A client of a broker in memory that behaves like one over gRPC."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

import attrs

from thumbtrio.api.notification import rules
from thumbtrio.brokers import Broker, DeliveryStream, EnsuredQueue
from thumbtrio.brokers.notification.publishing import encode
from thumbtrio.client.client import Client
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.rpc.notification_api import read_published, unroutable


class FakeClient(Client):
    """Refuses what the Notification API refuses, and delivers events as that does."""

    def __init__(self, broker: Broker) -> None:
        super().__init__(cast(Broker, _BehindApi(broker)))


@attrs.frozen
class _BehindApi:
    _broker: Broker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._broker, name)

    async def publish(
        self, events: Sequence[Event], *, together: bool = False
    ) -> Sequence[ServiceError | None]:
        return await self._broker.publish([_as_published(event) for event in events])

    async def ensure_queue(
        self, queue_id: str, filter_groups: Sequence[FilterGroup], *, durable: bool = True
    ) -> EnsuredQueue:
        if durable:
            rules.check_new_queue(queue_id, filter_groups)
        else:
            rules.check_filter_groups(filter_groups, "filter_groups")
        return await self._broker.ensure_queue(queue_id, filter_groups, durable=durable)

    async def update_queue(
        self, queue_id: str, current: Sequence[FilterGroup], new: Sequence[FilterGroup]
    ) -> None:
        rules.check_filter_update(current, new)
        await self._broker.update_queue(queue_id, current, new)

    @asynccontextmanager
    async def consume(
        self, queue_id: str, *, prefetch: int | None = None
    ) -> AsyncIterator[DeliveryStream]:
        async with self._broker.consume(queue_id, prefetch=prefetch) as stream:
            yield _WithoutResourceIds(stream)


def _as_published(event: Event) -> Event:
    """The event as the server would read it from the wire."""
    if isinstance(wire := encode(event), ServiceError):
        raise wire
    try:
        event = read_published(wire)
    except ValueError as error:
        raise rules.Malformed(("event",), str(error)) from None
    rules.check_event(event, ("event",))
    if reason := unroutable(event.event_type):
        raise ServiceError(Code.INVALID_ARGUMENT, reason)
    return event


@attrs.frozen
class _WithoutResourceIds:
    _stream: DeliveryStream

    async def receive(self) -> Delivery:
        delivery = await self._stream.receive()
        events = tuple(attrs.evolve(event, resource_id="") for event in delivery.events)
        return Delivery(delivery.tag, events)

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        await self._stream.settle(acks, nacks)
