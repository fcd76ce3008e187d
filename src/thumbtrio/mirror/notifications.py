"""Relays a bucket's notifications to the storage queue."""

from collections.abc import Sequence
from functools import partial

import trio

from thumbtrio.brokers.rabbitmq.feed import follow_amqp
from thumbtrio.consumer import supervise
from thumbtrio.core.events import STORAGE_CREATED, Event
from thumbtrio.mirror.wiring import Pipeline
from thumbtrio.runtime.batching import open_batcher
from thumbtrio.storage.s3.notifications import storage_events
from thumbtrio.storage.s3.sqs import follow_sqs

_REUSE_WAIT = 3  # A rename is a copy and a deletion, and the copy needs the old thumbnails.


async def relay_notifications(pipeline: Pipeline, url: str) -> None:
    """Runs until cancelled. A notification is acknowledged only once its events are stored."""

    async def publish(batch: list[list[Event]]) -> list[None]:
        events = [event for some in batch for event in some]
        await pipeline.feeder.feed([e for e in events if e.event_type == STORAGE_CREATED])
        if deletions := [e for e in events if e.event_type != STORAGE_CREATED]:
            await pipeline.feeder.wait_worked_off(_REUSE_WAIT)
            await pipeline.feeder.feed(deletions)
        return [None] * len(batch)

    async def handle(bodies: Sequence[bytes]) -> None:
        events = [event for body in bodies for event in storage_events(body)]
        # Most are echoes of our own writes.
        if wanted := [event for event in events if pipeline.mirror.matters(event.resource_id)]:
            await publisher.submit(wanted)

    bridge = await pipeline.mirror.storages.connections.bridge()
    follow = partial(follow_amqp, bridge) if url.startswith("amqp") else follow_sqs
    async with open_batcher(publish) as publisher:
        await supervise("The notification feed", partial(follow, url, handle), trio.Event())
