"""The Notification API, independent of the transport: who may do what to a broker."""

import logging
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import attrs
import trio
from prometheus_client import CollectorRegistry, Counter, Gauge

from thumbtrio.api.notification import permissions, rules
from thumbtrio.api.notification.feed import Feed
from thumbtrio.api.notification.settings import ServerSettings
from thumbtrio.auth.tokens import Principal, bearer_token
from thumbtrio.brokers import Broker, DeadLetterStream, EnsuredQueue
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.core.integers import FieldPath
from thumbtrio.rpc.notification_api import unroutable
from thumbtrio.runtime.tasks import first_of

log = logging.getLogger(__name__)

Groups = Sequence[FilterGroup]


def _non_durable_queue(token: str) -> str:
    """No durable queue's id has a colon, so a reconnect token can never name one."""
    return f"{token}:nd"


class Service:
    def __init__(self, broker: Broker, settings: ServerSettings) -> None:
        self.settings = settings
        self.open_streams = 0
        self.metrics = CollectorRegistry()
        self._broker = broker
        self._verifier = settings.tokens.verifier()
        self._published = self._counter("published", "Events accepted.")
        self._unpublished = self._counter("failed", "Valid events that could not be stored.")
        self._delivered = self._counter("delivered", "Events sent to consumers, repeats included.")
        streams = Gauge("thumbtrio_broker_streams", "Open streams.", registry=self.metrics)
        streams.set_function(lambda: self.open_streams)

    def _counter(self, name: str, meaning: str) -> Counter:
        return Counter(f"thumbtrio_broker_events_{name}", meaning, registry=self.metrics)

    async def identify(self, authorization: str | None) -> Principal:
        caller = await self._verifier.verify(bearer_token(authorization))
        if self.settings.permissions_enabled:
            return caller
        return attrs.evolve(caller, permissions=None)

    @asynccontextmanager
    async def admit_stream(self, authorization: str | None) -> AsyncIterator[Principal]:
        """The block ends with UNAUTHENTICATED when the caller's token expires."""
        caller = await self.identify(authorization)
        if self.open_streams >= self.settings.max_streams:
            reason = f"Channel pool is exhausted: {self.open_streams} streams are open"
            raise ServiceError(Code.RESOURCE_EXHAUSTED, reason)
        self.open_streams += 1
        try:
            with (
                first_of(ServiceError),
                trio.move_on_after(max(caller.seconds_left(), 0)) as validity,
            ):
                yield caller
        finally:
            self.open_streams -= 1
        if validity.cancelled_caught:
            raise ServiceError(Code.UNAUTHENTICATED, "The token has expired")

    async def publish(
        self,
        caller: Principal,
        events: Sequence[tuple[FieldPath, Event]],
        message_problem: Callable[[object], str | None] = lambda _: None,
    ) -> list[str | None]:
        """For each event, why it was not stored, or None. If this raises, none was."""
        for path, event in events:
            rules.check_event(event, path)
        for event_type in {event.event_type for _, event in events}:
            permissions.require_to_publish(caller, event_type)
        reasons = [unroutable(e.event_type) or message_problem(e.message) for _, e in events]
        signed = {
            index: Event(
                e.event_type, e.message, e.resource_id, e.occurred_at, None, caller.identity
            )
            for index, (_, e) in enumerate(events)
            if not reasons[index]
        }
        try:
            errors = await self._broker.publish(list(signed.values()))
        except ServiceError as failure:
            log.warning("[BROKER] %d events were not stored: %s", len(signed), failure)
            errors = [failure] * len(signed)
        for index, error in zip(signed, errors, strict=True):
            reasons[index] = error.message if error else None
        self._published.inc(reasons.count(None))
        self._unpublished.inc(len(reasons) - reasons.count(None))
        return reasons

    async def create_queue(
        self, caller: Principal, queue_id: str | None, groups: Groups
    ) -> EnsuredQueue:
        permissions.require(caller, permissions.CREATE_QUEUES)
        queue_id = str(uuid.uuid4()) if queue_id is None else queue_id
        rules.check_new_queue(queue_id, groups)
        return await self._broker.ensure_queue(queue_id, groups)

    async def update_queue(
        self, caller: Principal, queue_id: str, current: Groups, new: Groups
    ) -> None:
        permissions.require(caller, permissions.CREATE_QUEUES)
        rules.check_queue_id(queue_id)
        rules.check_filter_update(current, new)
        await self._broker.update_queue(queue_id, current, new)

    async def delete_queue(self, caller: Principal, queue_id: str) -> None:
        permissions.require(caller, permissions.DELETE_QUEUES)
        rules.check_queue_id(queue_id)
        await self._broker.delete_queue(queue_id)

    def durable_feed(
        self, caller: Principal, queue_id: str, *, auto_ack: bool
    ) -> AbstractAsyncContextManager[Feed]:
        permissions.require(caller, permissions.CONSUME_QUEUES)
        rules.check_queue_id(queue_id)
        return self._feed(caller, queue_id, self.settings.auto_ack_window if auto_ack else None)

    async def subscribe(
        self, caller: Principal, token: str | None, groups: Groups, previous: Groups
    ) -> str:
        """Create, update or just name a non-durable queue. Returns its reconnect token."""
        if token is not None:
            rules.check_reconnect_token(token)
            await self.change_filters(caller, token, groups, previous)
            return token
        if previous:
            raise rules.BadRequest("previous_filter_groups needs a reconnect token")
        if not groups:
            raise rules.BadRequest("Either filter_groups or a reconnect token is required")
        self._check_subscription(caller, groups)
        token = str(uuid.uuid4())
        await self._broker.ensure_queue(_non_durable_queue(token), groups, durable=False)
        return token

    async def change_filters(
        self, caller: Principal, token: str, groups: Groups, previous: Groups
    ) -> None:
        if bool(groups) != bool(previous):
            raise rules.BadRequest("An update needs both filter_groups and previous_filter_groups")
        if groups:
            self._check_subscription(caller, groups)
            rules.check_filter_groups(previous, "previous_filter_groups")
            await self._broker.update_queue(_non_durable_queue(token), previous, groups)

    def non_durable_feed(self, caller: Principal, token: str) -> AbstractAsyncContextManager[Feed]:
        return self._feed(caller, _non_durable_queue(token), self.settings.auto_ack_window)

    def dead_letters(self, caller: Principal) -> AbstractAsyncContextManager[DeadLetterStream]:
        permissions.require(caller, permissions.MANAGE_DEAD_LETTERS)
        return self._broker.dead_letters()

    def _check_subscription(self, caller: Principal, groups: Groups) -> None:
        rules.check_filter_groups(groups, "filter_groups")
        for group in groups:
            permissions.require_to_receive(caller, group.event_type)

    @asynccontextmanager
    async def _feed(
        self, caller: Principal, queue_id: str, prefetch: int | None
    ) -> AsyncIterator[Feed]:
        async with self._broker.consume(queue_id, prefetch=prefetch) as stream:
            yield Feed(stream, caller, self.settings.auto_ack_delay, self._delivered)
