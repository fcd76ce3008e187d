"""A broker behind the Notification API: NVIDIA's service, or `thumbtrio broker`."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import attrs

from thumbtrio.brokers import DeadLetterStream, DeliveryStream, EnsuredQueue
from thumbtrio.brokers.notification.publishing import BatchingPublisher, open_publisher
from thumbtrio.brokers.notification.streams import open_dead_letters, open_deliveries
from thumbtrio.brokers.notification.updates import write_update
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.core.settings import setting
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.channel import Channel, Channels
from thumbtrio.rpc.endpoints import Endpoint, endpoint
from thumbtrio.runtime.lifetime import Lifetime, open_lifetime

_CONSUMER_VARIABLE = "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT"
_PUBLISHER_VARIABLE = "NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT"


@attrs.frozen(kw_only=True)
class NotificationSettings:
    consumer_endpoint: Endpoint | None = setting(
        endpoint, "The Notification API's consumer service.", variable=_CONSUMER_VARIABLE
    )
    publisher_endpoint: Endpoint | None = setting(
        endpoint, "The Notification API's publishing service.", variable=_PUBLISHER_VARIABLE
    )


@attrs.frozen
class NotificationBroker:
    """`ensure_queue` and `consume` leave a rejected token to the consume session."""

    _consumer: Channel | None
    _publisher: BatchingPublisher | None
    lifetime: Lifetime

    @property
    def consumer(self) -> Channel:
        if not self._consumer:
            raise ServiceError(Code.FAILED_PRECONDITION, f"{_CONSUMER_VARIABLE} is not set")
        return self._consumer

    async def publish(
        self, events: Sequence[Event], *, together: bool = False
    ) -> Sequence[ServiceError | None]:
        """The API delivers every event alone, `together` or not."""
        if not self._publisher:
            # Retryable, so that the work is still there once the setting is.
            raise ServiceError(Code.UNAVAILABLE, f"{_PUBLISHER_VARIABLE} is not set")
        return await self._publisher.publish(events)

    async def ensure_queue(
        self, queue_id: str, filter_groups: Sequence[FilterGroup], *, durable: bool = True
    ) -> EnsuredQueue:
        if not durable:
            raise ServiceError(Code.UNIMPLEMENTED, "this API names only durable queues")
        groups = api.write_filter_groups(filter_groups)
        request = api.consumer.CreateDurableQueueRequest(groups, queue_id)
        reply = await self.consumer.call_once(api.CREATE_QUEUE, request)
        return EnsuredQueue(reply.queue_id, reply.created)

    async def update_queue(
        self, queue_id: str, current: Sequence[FilterGroup], new: Sequence[FilterGroup]
    ) -> None:
        request = api.consumer.UpdateDurableQueueRequest(queue_id, *write_update(current, new))
        await self.consumer.call(api.UPDATE_QUEUE, request)

    async def delete_queue(self, queue_id: str) -> None:
        await self.consumer.call(api.DELETE_QUEUE, api.consumer.DeleteDurableQueueRequest(queue_id))

    def consume(
        self, queue_id: str, *, prefetch: int | None = None
    ) -> AbstractAsyncContextManager[DeliveryStream]:
        """The service decides the prefetch."""
        return open_deliveries(self.consumer, queue_id)

    def dead_letters(self) -> AbstractAsyncContextManager[DeadLetterStream]:
        return open_dead_letters(self.consumer)


@asynccontextmanager
async def open_notification_broker(
    channels: Channels, settings: NotificationSettings
) -> AsyncIterator[NotificationBroker]:
    consumer = channels.to(settings.consumer_endpoint) if settings.consumer_endpoint else None
    publish_at = settings.publisher_endpoint
    async with (
        open_publisher(channels.to(publish_at)) if publish_at else nullcontext() as publisher,
        open_lifetime("the client") as lifetime,
    ):
        yield NotificationBroker(consumer, publisher, lifetime)
