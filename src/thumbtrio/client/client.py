"""Everything that a program does with events, over any broker."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar

import trio

from thumbtrio import consumer
from thumbtrio.auth.credentials import ANONYMOUS, Credentials, with_one_refresh
from thumbtrio.brokers import Broker, EnsuredQueue
from thumbtrio.client.dead_letters import DeadLetters, open_dead_letters
from thumbtrio.client.live_stream import Groups, LiveStream, open_broker_live_stream
from thumbtrio.client.quirks import WIDE_WINDOW, BrokerQuirks, receive_within
from thumbtrio.client.subscription import LiveEvents, open_subscription
from thumbtrio.consumer.subscription import Handler
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event, utc_now
from thumbtrio.core.integers import rounding_problem
from thumbtrio.runtime.lifetime import Lifetime

_DEFAULTS = consumer.ConsumeSettings()

handler_wrapper: ContextVar[Callable[[Handler], Handler]] = ContextVar("handler_wrapper")
"""If set, `consume` passes its handler through it. That is how a test sees a handler's errors."""


class PublishError(ServiceError):
    """`failures` pairs each event that was not stored with its error. All the others were."""

    def __init__(self, failures: Sequence[tuple[Event, ServiceError]], total: int) -> None:
        # If any could succeed another time, the caller should not give up on them all.
        error = max((error for _, error in failures), key=lambda error: error.retryable)
        share = f"{len(failures)} of {total} events failed: " if total > 1 else ""
        super().__init__(error.code, share + error.message)
        self.failures = failures


class Client:
    """`connect` gives one; so does wrapping any adapter. Every failure is a ServiceError.

    It closes with its adapter's `lifetime`. Its methods and streams then raise
    trio.ClosedResourceError, and so do calls that are in progress.
    """

    def __init__(self, broker: Broker, credentials: Credentials = ANONYMOUS) -> None:
        self.broker = broker
        self.credentials = credentials
        self._lifetime: Lifetime = getattr(broker, "lifetime", None) or Lifetime()

    async def publish(self, *events: Event) -> None:
        """Return once all are stored, in order, or raise PublishError."""
        refusals = [_refuse_rounding(event) for event in events]
        exact = [event for event, refusal in zip(events, refusals, strict=True) if not refusal]
        with self._lifetime.call():
            results = iter(await self._errors_of_publishing(exact))
        errors = [refusal or next(results) for refusal in refusals]
        if failures := [(one, error) for one, error in zip(events, errors, strict=True) if error]:
            raise PublishError(failures, len(events))

    def subscribe(self, filter_groups: Groups) -> AbstractAsyncContextManager[LiveEvents]:
        """Matching events from the start of the block on. Nothing is kept after it."""
        return open_subscription(
            self._open_live_stream, self.credentials, filter_groups, self._lifetime
        )

    async def create_queue(self, queue_id: str | None, filter_groups: Groups) -> EnsuredQueue:
        """With no id, under a random one. A queue that exists already keeps its filters."""
        name = str(uuid.uuid4()) if queue_id is None else queue_id
        with self._lifetime.call():
            return await with_one_refresh(
                self.credentials, lambda: self.broker.ensure_queue(name, filter_groups)
            )

    async def update_queue(self, queue_id: str, *, add: Groups = (), remove: Groups = ()) -> None:
        """A filter that is in neither list, or in both, stays."""
        with self._lifetime.call():
            await self.broker.update_queue(queue_id, remove, add)

    async def drain_queue(self, queue_id: str) -> int:
        """Discard the waiting events, and count them. Stops at one published since the call."""
        with self._lifetime.call():
            return await self._drain(queue_id)

    async def _drain(self, queue_id: str) -> int:
        began, quiet, count = utc_now(), (await self._quirks()).quiet, 0
        # A slow commit looks like an empty queue, so go on until a new stream delivers nothing.
        delivered = True
        while delivered:
            delivered = False
            async with self.broker.consume(queue_id, prefetch=WIDE_WINDOW) as stream:
                while delivery := await receive_within(stream.receive, quiet):
                    if any((event.published_at or began) > began for event in delivery.events):
                        return count
                    await stream.settle([delivery.tag])
                    count, delivered = count + len(delivery.events), True
        return count

    async def delete_queue(self, queue_id: str) -> None:
        """Its events go with it; they do not become dead letters."""
        with self._lifetime.call():
            await self.broker.delete_queue(queue_id)

    @asynccontextmanager
    async def dead_letters(self) -> AsyncIterator[DeadLetters]:
        """With `costly_looks`, entering the block spends a redelivery of the first letters."""
        async with open_dead_letters(self.broker, await self.manners(), self._lifetime) as letters:
            yield letters

    async def manners(self) -> BrokerQuirks:
        """This broker's quirks. Asking spends no dead letter's redelivery."""
        with self._lifetime.call():
            return await self._quirks()

    async def _quirks(self) -> BrokerQuirks:
        await trio.lowlevel.checkpoint()
        return BrokerQuirks(quiet=0.3)

    async def _errors_of_publishing(self, events: Sequence[Event]) -> Sequence[ServiceError | None]:
        try:
            return await self.broker.publish(events)
        except ServiceError as error:
            if error.code is not Code.INVALID_ARGUMENT or len(events) == 1:
                return [error] * len(events)
        # None was stored, and that error explains only one of them.
        return [error for one in events for error in await self._errors_of_publishing([one])]

    def _open_live_stream(
        self, token: str | None, groups: Groups
    ) -> AbstractAsyncContextManager[LiveStream]:
        return open_broker_live_stream(self.broker, token, groups)


def _refuse_rounding(event: Event) -> ServiceError | None:
    problem = rounding_problem(event.message)
    return ServiceError(Code.INVALID_ARGUMENT, problem) if problem else None


async def consume(
    client: Client | Broker,
    queue_id: str,
    filter_groups: Groups,
    handler: Handler,
    *,
    settings: consumer.ConsumeSettings = _DEFAULTS,
    shutdown: trio.Event | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Create a durable queue if need be, and call `handler` with each delivery, concurrently.

    A delivery is acknowledged when its handler returns, and comes back later if the handler
    returns `Outcome.RETRY` or raises. Counts as started once the queue exists, and raises
    ServiceError only before that. Runs until cancelled, or until `shutdown` is set and the
    handlers have finished. Raises trio.ClosedResourceError if the client closes.
    """
    client = client if isinstance(client, Client) else Client(client)
    if wrap := handler_wrapper.get(None):
        handler = wrap(handler)
    with client._lifetime.call():
        await consumer.Consumer(
            client.broker,
            consumer.Subscription(queue_id, filter_groups, handler),
            settings,
            credentials=client.credentials,
            shutdown=shutdown,
        ).run(task_status=task_status)
