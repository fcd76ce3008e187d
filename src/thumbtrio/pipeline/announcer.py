"""Publishes association events in the background: they never delay or fail the work."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from thumbtrio.brokers import Publisher
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import Event
from thumbtrio.runtime.tasks import open_service_nursery

log = logging.getLogger(__name__)

Announce = Callable[[Event], None]
_BACKLOG = 10_000
_BATCH = 200
_FLUSH_GRACE = 2.0


@asynccontextmanager
async def open_announcer(publisher: Publisher) -> AsyncIterator[Announce]:
    send, receive = trio.open_memory_channel[Event](_BACKLOG)
    flushed = trio.Event()

    def announce(event: Event) -> None:
        try:
            send.send_nowait(event)
        except trio.WouldBlock:
            log.warning("Dropped an %s event: the publisher is too far behind", event.event_type)

    async def publish_forever() -> None:
        async for first in receive:
            batch = [first]
            with suppress(trio.WouldBlock, trio.EndOfChannel):
                while len(batch) < _BATCH:
                    batch.append(receive.receive_nowait())
            await _publish(publisher, batch)
        flushed.set()

    async with open_service_nursery() as services:
        services.start_soon(publish_forever)
        yield announce
        send.close()
        with trio.move_on_after(_FLUSH_GRACE):
            await flushed.wait()


async def _publish(publisher: Publisher, batch: list[Event]) -> None:
    try:
        errors = [error for error in await publisher.publish(batch) if error]
    except ServiceError as error:
        errors = [error] * len(batch)
    if errors:
        log.warning("Could not publish %d association events: %s", len(errors), errors[0])
