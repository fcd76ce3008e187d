"""Publishes that overlap share a call, and still succeed or fail one event at a time."""

import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import attrs

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.channel import Channel
from thumbtrio.rpc.messages import runtime
from thumbtrio.runtime.batching import Batcher, open_batcher

Results = list[ServiceError | None]

# A quarter of the server's limit: the reply repeats the events, and no call should take long.
_BATCH_BYTES = 2**20
_CALLS_AT_ONCE = 2

_WireEvent = runtime(api.publisher.Event)
_Batch = runtime(api.publisher.BatchPublishEventsRequest)


@attrs.frozen
class BatchingPublisher:
    _batcher: Batcher[list[Any], Results]

    async def publish(self, events: Sequence[Event]) -> Results:
        encoded = [encode(event) for event in events]
        sent = iter(await self._batcher.submit([e for e in encoded if isinstance(e, _WireEvent)]))
        results = [e if isinstance(e, ServiceError) else next(sent) for e in encoded]
        if results and all(results):
            # If any could succeed another time, the caller must not give up on them all.
            raise max(filter(None, results), key=lambda error: error.retryable)
        return results


@asynccontextmanager
async def open_publisher(channel: Channel) -> AsyncIterator[BatchingPublisher]:
    async with open_batcher(partial(_publish_for, channel), lanes=_CALLS_AT_ONCE) as batcher:
        yield BatchingPublisher(batcher)


def encode(event: Event) -> Any:
    """The wire's message, or a ServiceError that says why there can be none."""
    wire = _WireEvent()
    try:
        api.write_published(wire, event)
    except ValueError as error:
        return ServiceError(Code.INVALID_ARGUMENT, f"the event cannot be sent: {error}")
    if wire.ByteSize() > _BATCH_BYTES:
        return ServiceError(Code.INVALID_ARGUMENT, "the event is too large to be sent")
    return wire


async def _publish_for(channel: Channel, callers: list[list[Any]]) -> list[Results]:
    results: Results = []
    for batch in _within_limits(itertools.chain(*callers)):
        results += await _send(channel, batch)
    remaining = iter(results)
    return [list(itertools.islice(remaining, len(events))) for events in callers]


def _within_limits(events: Iterator[Any]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for event in events:
        if size >= _BATCH_BYTES or len(batch) == api.MAX_BATCH_EVENTS:
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += event.ByteSize()
    if batch:
        yield batch


async def _send(channel: Channel, batch: list[Any]) -> Results:
    try:
        reply = await channel.call(api.PUBLISH_BATCH, _Batch(events=batch))
    except ServiceError as error:
        if not _is_worth_splitting(error, batch):
            return [error] * len(batch)
        half = len(batch) // 2  # Nothing was published, so sending again repeats nothing.
        return await _send(channel, batch[:half]) + await _send(channel, batch[half:])
    if len(reply.results) != len(batch):
        return [_not_stored(event, "the reply has no result for it") for event in batch]
    return [
        None if result.success else _not_stored(event, result.failure_reason)
        for event, result in zip(batch, reply.results, strict=True)
    ]


def _is_worth_splitting(refusal: ServiceError, batch: list[Any]) -> bool:
    """The server refuses a whole batch for one bad event, or for one type that we may not send."""
    if refusal.code is Code.PERMISSION_DENIED:
        return len({event.event_type for event in batch}) > 1
    return refusal.code is Code.INVALID_ARGUMENT and len(batch) > 1


def _not_stored(event: Any, reason: str) -> ServiceError:
    """The reply has no code. Another attempt may help, unless the event's type is at fault."""
    code = Code.INVALID_ARGUMENT if api.unroutable(event.event_type) else Code.UNAVAILABLE
    return ServiceError(code, f"the event was not published: {reason}")
