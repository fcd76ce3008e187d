"""Relays a bucket's notifications to the storage queue."""

from collections.abc import Sequence
from functools import partial

import trio

from thumbtrio.brokers.rabbitmq.feed import follow_amqp
from thumbtrio.consumer import supervise
from thumbtrio.core.events import Event
from thumbtrio.mirror.site import Site
from thumbtrio.runtime.batching import open_batcher
from thumbtrio.storage.s3.notifications import storage_events
from thumbtrio.storage.s3.sqs import follow_sqs


async def relay_notifications(site: Site, url: str) -> None:
    """Runs until cancelled. A notification is acknowledged only once its events are stored."""

    async def publish(batch: list[list[Event]]) -> list[None]:
        await site.feeder.feed([event for events in batch for event in events])
        return [None] * len(batch)

    async def handle(bodies: Sequence[bytes]) -> None:
        events = [event for body in bodies for event in storage_events(body)]
        # Most are echoes of our own writes.
        if wanted := [event for event in events if site.matters(event.resource_id)]:
            await publisher.submit(wanted)

    assert site.stored.bridge
    follow = partial(follow_amqp, site.stored.bridge) if url.startswith("amqp") else follow_sqs
    async with open_batcher(publish) as publisher:
        await supervise("The notification feed", partial(follow, url, handle), trio.Event())
