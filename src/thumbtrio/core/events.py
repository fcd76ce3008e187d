"""What travels through a broker."""

import enum
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import attrs

STORAGE_CREATED = "omni.storage.created"
STORAGE_DELETED = "omni.storage.deleted"
GENERATE = "omni.thumbnail.generate"
ASSOCIATED = "omni.thumbnail.associated"
DISASSOCIATED = "omni.thumbnail.disassociated"


def utc_now() -> datetime:
    return datetime.now(UTC)


@attrs.frozen
class Event:
    """Something that happened. `message` is JSON; after gRPC its numbers are floats.

    Filters match on `resource_id`, which the Notification API does not pass on to consumers.
    The broker sets `published_at`.
    """

    event_type: str
    message: Mapping[str, Any]
    resource_id: str = ""
    occurred_at: datetime = attrs.field(factory=utc_now)
    published_at: datetime | None = None
    principal_identity: str = ""


@attrs.frozen
class Delivery:
    """Events that are settled as one. The tag means something only on its own stream.

    `events` is empty when none of them could be read from the wire.
    """

    tag: int
    events: tuple[Event, ...]


class DeathReason(enum.Enum):
    DELIVERY_LIMIT = enum.auto()
    EXPIRED = enum.auto()
    MAXLEN = enum.auto()
    UNSPECIFIED = enum.auto()


@attrs.frozen
class DeadLetter:
    """A message that left its queue unacknowledged. The tag belongs to one stream."""

    tag: int
    events: tuple[Event, ...]
    reason: DeathReason
    queue_id: str
    delivery_count: int
    dead_lettered_at: datetime


def storage_created(address: str, identity: str) -> Event:
    message = {"resource_address": address, "resource_identity": identity}
    return Event(STORAGE_CREATED, message, address)


def storage_deleted(address: str) -> Event:
    return Event(STORAGE_DELETED, {"resource_address": address}, address)


def text_field(message: object, name: str) -> str:
    """A trimmed string from a message; blank if it is absent or of another type."""
    value = message.get(name) if isinstance(message, (dict, Mapping)) else None  # dict is quick.
    return value.strip() if isinstance(value, str) else ""
