"""What applications are told when a source changes, and how that crosses a broker."""

import json
import uuid
from collections.abc import Awaitable, Callable
from typing import Self

import attrs

from thumbtrio.consumer import Subscription
from thumbtrio.core.events import Delivery, Event, utc_now
from thumbtrio.core.filters import FilterGroup
from thumbtrio.mirror.description import describe, reason_of
from thumbtrio.mirror.locations import Locations
from thumbtrio.pipeline.observer import Result
from thumbtrio.pipeline.stores import Change
from thumbtrio.records.record import Record

EVENT_TYPE = "thumbtrio.changed"
FILTERS = [FilterGroup.below(EVENT_TYPE)]

_TYPES = {  # The type of event, and the state of its source.
    Result.FAILED: ("thumbnail.failed", "failed"),
    Result.REMOVED: ("thumbnail.removed", "skipped"),
}


@attrs.frozen
class Notice:
    """`body` is the JSON that applications get. The rest is for counting and for delivery."""

    id: str
    body: str
    source: str
    result: Result = attrs.field(converter=Result)
    removed: int

    @classmethod
    def of(cls, change: Change, locations: Locations) -> Self:
        kind, state = _TYPES.get(change.result, ("thumbnail.ready", "current"))
        record, reason = change.record, reason_of(change.record) or None
        if change.result is Result.REMOVED:
            record, reason = Record(record.source), reason or "it is gone, or is no longer a source"
        data = describe(locations, record, change.variants, state, reason)
        body = json.dumps({"type": kind, "timestamp": utc_now().isoformat(), "data": data})
        return cls(f"msg_{uuid.uuid4().hex}", body, record.source, change.result, change.removed)

    def to_event(self) -> Event:
        return Event(EVENT_TYPE, attrs.asdict(self) | {"result": self.result.value}, "/changes")

    @classmethod
    def from_event(cls, event: Event) -> Self:
        return cls(**event.message)


Listener = Callable[[Notice], Awaitable[None]]


def listening(queue_id: str, listener: Listener) -> Subscription:
    async def handle(delivery: Delivery) -> None:
        for event in delivery.events:
            await listener(Notice.from_event(event))

    return Subscription(queue_id, FILTERS, handle)
