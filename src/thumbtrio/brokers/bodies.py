"""How the events of one message are stored, by the brokers that keep bytes."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import orjson

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event


def grouped(events: Sequence[Event], together: bool) -> Sequence[Sequence[Event]]:
    """The events of each message that a publish makes."""
    return [events] if together and events else [[event] for event in events]


def encode(events: Iterable[Event], published_at: datetime) -> bytes:
    rows = [
        (e.event_type, e.message, e.resource_id, e.occurred_at, published_at, e.principal_identity)
        for e in events
    ]
    try:
        return orjson.dumps(rows, default=dict)
    except TypeError as error:
        raise ServiceError(Code.INVALID_ARGUMENT, f"the event is not JSON: {error}") from None


def decode(body: bytes) -> tuple[Event, ...]:
    """No events, if the body is damaged."""
    time = datetime.fromisoformat
    try:
        return tuple(
            Event(kind, message, resource, time(occurred), time(published), principal)
            for kind, message, resource, occurred, published, principal in orjson.loads(body)
        )
    except (ValueError, TypeError):
        return ()
