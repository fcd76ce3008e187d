"""The Broker protocol over a store and its dispatcher."""

import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

import trio

from thumbtrio.brokers import Action, ActionOutcome, DeadLetter, DeathReason, EnsuredQueue
from thumbtrio.brokers.bodies import decode, encode, grouped
from thumbtrio.brokers.sqlite.dispatcher import Dispatcher
from thumbtrio.brokers.sqlite.in_flight import InFlight
from thumbtrio.brokers.sqlite.store import Store
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, Event, utc_now
from thumbtrio.core.filters import FilterGroup, bindings
from thumbtrio.runtime.lifetime import Lifetime


class _Deliveries:
    def __init__(self, in_flight: InFlight, dispatcher: Dispatcher) -> None:
        self._in_flight = in_flight
        self._dispatcher = dispatcher
        self._tags = itertools.count(1)
        self._unsettled: dict[int, int] = {}

    async def receive(self) -> Delivery:
        message = await self._in_flight.take()
        tag = next(self._tags)
        self._unsettled[tag] = message.id
        return Delivery(tag, decode(message.body))

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._in_flight.check()
        acked, nacked = self._release(acks), self._release(nacks)
        if acked or nacked:
            self._dispatcher.settle(self._in_flight, acked, nacked)

    def _release(self, tags: Sequence[int]) -> list[int]:
        ids = [self._unsettled.pop(tag) for tag in tags if tag in self._unsettled]
        self._in_flight.release(ids)
        return ids


class _DeadLetters:
    """A letter that was left is not shown again here, but its tag can still be acted on."""

    def __init__(self, in_flight: InFlight, dispatcher: Dispatcher, store: Store) -> None:
        self._in_flight = in_flight
        self._dispatcher = dispatcher
        self._store = store

    async def receive(self) -> DeadLetter:
        message = await self._in_flight.take()
        return DeadLetter(
            tag=message.id,
            events=decode(message.body),
            reason=DeathReason[message.reason],
            queue_id=message.origin,
            delivery_count=message.attempts,
            dead_lettered_at=datetime.fromtimestamp(message.queued_at, UTC),
        )

    async def act(self, tag: int, action: Action) -> ActionOutcome:
        self._in_flight.check()
        outcome = await self._dispatcher.run(
            partial(self._store.act, self._in_flight.consumer, tag, action)
        )
        self._in_flight.release([tag])
        return outcome


class SqliteBroker:
    def __init__(self, store: Store, dispatcher: Dispatcher, lifetime: Lifetime) -> None:
        self.lifetime = lifetime
        self._store = store
        self._dispatcher = dispatcher

    async def publish(
        self, events: Sequence[Event], *, together: bool = False
    ) -> Sequence[ServiceError | None]:
        now = utc_now()
        results: list[ServiceError | None] = []
        messages = []
        for group in grouped(events, together):
            event_type, resource_id, error = group[0].event_type, group[0].resource_id, None
            if self._store.may_route(event_type):
                try:
                    messages.append((event_type, resource_id, encode(group, now)))
                except ServiceError as refusal:
                    error = refusal
            results += [error] * len(group)
        if messages:
            await self._dispatcher.run(partial(self._store.publish, messages))
        else:
            await trio.lowlevel.checkpoint()
        if results and results[0] and all(results):
            raise results[0]
        return results

    async def ensure_queue(
        self, queue_id: str, filter_groups: Sequence[FilterGroup], *, durable: bool = True
    ) -> EnsuredQueue:
        if not queue_id or not queue_id.isprintable():
            raise ServiceError(Code.INVALID_ARGUMENT, f"{queue_id!r} cannot be a queue id")
        ensure = partial(self._store.ensure, queue_id, bindings(filter_groups), durable)
        return EnsuredQueue(queue_id, created=await self._dispatcher.run(ensure))

    async def update_queue(
        self, queue_id: str, current: Sequence[FilterGroup], new: Sequence[FilterGroup]
    ) -> None:
        update = partial(self._store.update, queue_id, bindings(current), bindings(new))
        await self._dispatcher.run(update)

    async def delete_queue(self, queue_id: str) -> None:
        await self._dispatcher.run(partial(self._store.delete, queue_id))

    @asynccontextmanager
    async def consume(
        self, queue_id: str, *, prefetch: int | None = None
    ) -> AsyncIterator[_Deliveries]:
        async with self._dispatcher.attach(queue_id, prefetch) as in_flight:
            yield _Deliveries(in_flight, self._dispatcher)

    @asynccontextmanager
    async def dead_letters(self) -> AsyncIterator[_DeadLetters]:
        async with self._dispatcher.attach(None) as in_flight:
            yield _DeadLetters(in_flight, self._dispatcher, self._store)

    async def wait_backlog(self, queue_ids: Sequence[str], at_most: int) -> None:
        await self._dispatcher.wait_backlog(queue_ids, at_most)
