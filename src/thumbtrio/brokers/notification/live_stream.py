"""The stream of a non-durable queue. The server acknowledges its events itself."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import trio

from thumbtrio.brokers.notification.streams import next_response, readable_events, salvaging
from thumbtrio.brokers.notification.updates import write_update
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup, type_key
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.channel import Channel, ClientStream

_Request = api.consumer.ConsumeNonDurableEventsRequest
_CONSUME = salvaging(api.CONSUME_NON_DURABLE, 1)


class _LiveStream:
    def __init__(
        self,
        channel: Channel,
        stream: ClientStream[Any, Any],
        first_reply: Any,
        groups: Sequence[FilterGroup],
    ) -> None:
        self.token: str = first_reply.reconnect_token
        self._channel, self._stream = channel, stream
        self._answers_updates: bool = first_reply.supports_filter_update_acks
        self._answered = trio.Event()
        self._early = readable_events(first_reply.events)
        self._types = {type_key(group.event_type) for group in groups}

    async def receive(self) -> Sequence[Event]:
        events, self._early = self._early, ()
        if not events:
            response = await next_response(self._stream)
            if response.HasField("filter_update_ack"):
                self._answered.set()
            events = readable_events(response.events)
        # NVIDIA's routing lets other types through: `a.b.c` for `a.b`, and hash collisions.
        return [event for event in events if type_key(event.event_type) in self._types]

    async def update(self, current: Sequence[FilterGroup], new: Sequence[FilterGroup]) -> None:
        previous, wanted = write_update(current, new)
        self._types |= {type_key(group.event_type) for group in new}
        self._answered = trio.Event()
        with self._channel.deadline():
            await self._stream.send(_Request(wanted, previous_filter_groups=previous))
            if self._answers_updates:
                await self._answered.wait()


@asynccontextmanager
async def open_live_stream(
    channel: Channel, token: str | None, groups: Sequence[FilterGroup]
) -> AsyncIterator[_LiveStream]:
    """Resume the queue that `token` names, which has these filters. With none, make one."""
    request = _Request(api.write_filter_groups([] if token else groups), token)
    async with channel.stream(_CONSUME, request) as stream:
        with channel.deadline():
            first_reply = await next_response(stream)
        yield _LiveStream(channel, stream, first_reply, groups)
