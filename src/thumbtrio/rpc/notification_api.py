"""The Notification API's methods, and its messages as thumbtrio's values, for client and server.

A `read_` function raises ValueError for what makes no sense, and a `write_` function for what
the wire cannot carry.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from thumbtrio.core.events import DeadLetter, DeathReason, Event
from thumbtrio.core.filters import FilterGroup, FilterType, ResourceFilter, type_key
from thumbtrio.rpc.generated.nvidia.omniverse.notifications.consumer import v1beta as consumer
from thumbtrio.rpc.generated.nvidia.omniverse.notifications.publisher import v1beta as publisher
from thumbtrio.rpc.messages import Method, fast, read_struct, typed, write_struct

__all__ = ["consumer", "publisher"]

MAX_BATCH_EVENTS = 1000
MAX_TYPE_PARTS = 5
OWN_BROKER = "thumbtrio-broker"  # In ListServices, by which a client knows our server.

_PUBLISHER = "/nvidia.omniverse.notifications.publisher.v1beta.EventPublishingService/"
_CONSUMER = "/nvidia.omniverse.notifications.consumer.v1beta.EventConsumerService/"

PUBLISH = Method(
    _PUBLISHER + "PublishEvent",
    fast(publisher.PublishEventRequest),
    fast(publisher.PublishEventResponse),
)
PUBLISH_BATCH = Method(
    _PUBLISHER + "BatchPublishEvents",
    fast(publisher.BatchPublishEventsRequest),
    fast(publisher.BatchPublishEventsResponse),
)
CREATE_QUEUE = Method(
    _CONSUMER + "CreateDurableQueue",
    typed(consumer.CreateDurableQueueRequest),
    typed(consumer.CreateDurableQueueResponse),
)
UPDATE_QUEUE = Method(
    _CONSUMER + "UpdateDurableQueue",
    typed(consumer.UpdateDurableQueueRequest),
    typed(consumer.UpdateDurableQueueResponse),
)
DELETE_QUEUE = Method(
    _CONSUMER + "DeleteDurableQueue",
    typed(consumer.DeleteDurableQueueRequest),
    typed(consumer.DeleteDurableQueueResponse),
)
CONSUME_WITH_ACKS = Method(
    _CONSUMER + "ConsumeDurableEventsWithAcks",
    typed(consumer.ConsumeDurableEventsWithAcksRequest),
    fast(consumer.ConsumeDurableEventsWithAcksResponse),
)
CONSUME_DURABLE = Method(
    _CONSUMER + "ConsumeDurableEvents",
    typed(consumer.ConsumeDurableEventsRequest),
    fast(consumer.ConsumeDurableEventsResponse),
)
CONSUME_NON_DURABLE = Method(
    _CONSUMER + "ConsumeNonDurableEvents",
    typed(consumer.ConsumeNonDurableEventsRequest),
    fast(consumer.ConsumeNonDurableEventsResponse),
)
MANAGE_DEAD_LETTERS = Method(
    _CONSUMER + "ManageDeadLetteredEvents",
    typed(consumer.ManageDeadLetteredEventsRequest),
    fast(consumer.ManageDeadLetteredEventsResponse),
)

_EPOCH = datetime.fromtimestamp(0, UTC)
_QUEUE_PREFIX = "event-queue:"
_Reason = consumer.ManageDeadLetteredEventsResponseDeadLetteredEventReason


def unroutable(event_type: str) -> str | None:
    """Why no filter can name this type, if none can."""
    if "/" in event_type or type_key(event_type).count(".") >= MAX_TYPE_PARTS:
        return f"An event type has no slash, and at most {MAX_TYPE_PARTS} dot-separated parts"
    return None


def write_published(wire: Any, event: Event) -> None:
    """Fill a publisher's Event."""
    _write_event(wire, event)
    if event.resource_id:
        wire.resource.resource_id = event.resource_id


def read_published(wire: Any) -> Event:
    if not wire.occurred_at.seconds:
        raise ValueError("occurred_at is required")
    return Event(
        wire.event_type,
        read_struct(wire.message),
        wire.resource.resource_id,
        _read_time(wire.occurred_at, "occurred_at"),
    )


def write_delivered(wire: Any, event: Event) -> None:
    """Fill a consumer's Event, which has no resource id."""
    _write_event(wire, event)
    wire.principal_identity = event.principal_identity
    if event.published_at:
        _write_time(wire.published_at, event.published_at)


def read_delivered(wire: Any, resource_id: str = "") -> Event:
    return Event(
        wire.event_type,
        read_struct(wire.message),
        resource_id,
        _read_time(wire.occurred_at, "occurred_at"),
        _read_time(wire.published_at, "published_at") if wire.HasField("published_at") else None,
        wire.principal_identity,
    )


def write_dead_letter(wire: Any, letter: DeadLetter) -> None:
    """Fill a DeadLetteredEvent, which has room for the first event only."""
    wire.delivery_tag = letter.tag
    wire.reason = _Reason.from_string(letter.reason.name)
    wire.origin_queue = _QUEUE_PREFIX + letter.queue_id
    wire.delivery_count = letter.delivery_count
    _write_time(wire.dead_lettered_at, letter.dead_lettered_at)
    if letter.events:
        wire.resource_id = letter.events[0].resource_id
        write_delivered(wire.event, letter.events[0])


def read_dead_letter(wire: Any) -> DeadLetter:
    return DeadLetter(
        wire.delivery_tag,
        (read_delivered(wire.event, wire.resource_id),) if wire.HasField("event") else (),
        DeathReason[_Reason(wire.reason).name or "UNSPECIFIED"],
        wire.origin_queue.removeprefix(_QUEUE_PREFIX),
        wire.delivery_count,
        _read_time(wire.dead_lettered_at, "dead_lettered_at"),
    )


def write_filter_groups(groups: Iterable[FilterGroup]) -> list[consumer.FilterGroup]:
    kind = consumer.ResourceFilterFilterType
    return [
        consumer.FilterGroup(
            group.event_type,
            [
                consumer.ResourceFilter(kind(one.filter_type.value), one.resource_id)
                for one in group.filters
            ],
        )
        for group in groups
    ]


def read_filter_groups(wire: Iterable[Any]) -> list[FilterGroup]:
    """From either kind of message: the dataclass, or the runtime's."""
    return [
        FilterGroup(
            group.event_type,
            [
                ResourceFilter(FilterType(int(one.filter_type)), one.resource_id)
                for one in group.filters
            ],
        )
        for group in wire
    ]


def _write_event(wire: Any, event: Event) -> None:
    wire.event_type = event.event_type
    write_struct(wire.message, event.message)
    _write_time(wire.occurred_at, event.occurred_at)


def _write_time(wire: Any, time: datetime) -> None:
    since = time.astimezone(UTC) - _EPOCH
    wire.seconds, wire.nanos = since.days * 86400 + since.seconds, since.microseconds * 1000


def _read_time(wire: Any, name: str) -> datetime:
    try:
        return _EPOCH + timedelta(0, wire.seconds, wire.nanos // 1000)
    except OverflowError:
        raise ValueError(f"{name} is out of range") from None
