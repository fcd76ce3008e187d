"""Relays a bucket's notifications to the storage queue."""

from collections.abc import Callable, Sequence
from functools import partial

import trio

from thumbtrio.brokers.rabbitmq.feed import follow_amqp
from thumbtrio.consumer import supervise
from thumbtrio.core.events import STORAGE_CREATED, Event
from thumbtrio.mirror.wiring import Pipeline
from thumbtrio.runtime.batching import open_batcher
from thumbtrio.storage.s3.notifications import storage_events
from thumbtrio.storage.s3.sqs import follow_sqs


async def relay_notifications(
    pipeline: Pipeline, url: str, remove_later: Callable[[Sequence[str]], None]
) -> None:
    """Runs until cancelled. A new object's notification is acknowledged once its event is stored.

    Deletions go to `remove_later`: one that a crash loses is found by the scan at the next start.
    """

    async def publish(batch: list[list[Event]]) -> list[None]:
        await pipeline.feeder.feed([event for some in batch for event in some])
        return [None] * len(batch)

    async def handle(bodies: Sequence[bytes]) -> None:
        events = [event for body in bodies for event in storage_events(body)]
        # Most are echoes of our own writes.
        wanted = [event for event in events if pipeline.mirror.matters(event.resource_id)]
        if created := [event for event in wanted if event.event_type == STORAGE_CREATED]:
            await publisher.submit(created)
        remove_later([event.resource_id for event in wanted if event.event_type != STORAGE_CREATED])

    bridge = await pipeline.mirror.storages.connections.bridge()
    follow = partial(follow_amqp, bridge) if url.startswith("amqp") else follow_sqs
    async with open_batcher(publish) as publisher:
        await supervise("The notification feed", partial(follow, url, handle), trio.Event())
