"""The Notification API's two streams that settle: deliveries and dead letters."""

import logging
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import attrs
import betterproto2
import trio
from google.protobuf.message import DecodeError

from thumbtrio.brokers import Action, ActionOutcome, DeadLetter
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, Event
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.channel import Channel, ClientStream
from thumbtrio.rpc.messages import Method, runtime
from thumbtrio.runtime.batching import Batcher, open_batcher
from thumbtrio.runtime.tasks import open_service_nursery

T = TypeVar("T")
log = logging.getLogger(__name__)

# Settlements get no reply, and a server drops those that it has not read when we disconnect.
_LINGER_SECONDS = 0.25

_Settlements = runtime(api.consumer.ConsumeDurableEventsWithAcksRequest)
_Actions: Any = runtime(api.consumer.ManageDeadLetteredEventsRequest)
_Outcome = api.consumer.ManageDeadLetteredEventsResponseActionOutcomeOutcome


def salvaging(method: Method[T, Any], *event_field: int) -> Method[T, Any]:
    """Drop an event that cannot be parsed, but keep its tag, so that it can still be settled."""

    def salvage(data: bytes) -> Any:
        try:
            return method.parse_response(data)
        except DecodeError:
            log.error("[UNREADABLE] An event is not valid protobuf, or is nested too deeply")
            return method.parse_response(_without(data, *event_field))

    return attrs.evolve(method, parse_response=salvage)


def _without(data: bytes, number: int, *inner: int) -> bytes:
    kept = bytearray()
    with suppress(EOFError):
        for field in betterproto2.parse_fields(data):
            if field.number != number:
                kept += field.raw
            elif inner:
                rest = _without(field.value, *inner)
                kept += field.raw[:1] + betterproto2.encode_varint(len(rest)) + rest
    return bytes(kept)


_CONSUME = salvaging(api.CONSUME_WITH_ACKS, 1)
_MANAGE = salvaging(api.MANAGE_DEAD_LETTERS, 1, 5)


async def next_response(stream: ClientStream[Any, Any]) -> Any:
    try:
        return await stream.receive()
    except trio.EndOfChannel:
        raise ServiceError(Code.UNAVAILABLE, "the server ended the stream") from None


def readable_events(wire_events: Sequence[Any]) -> tuple[Event, ...]:
    events = []
    for wire in wire_events:
        try:
            events.append(api.read_delivered(wire))
        except ValueError as error:
            log.error("[UNREADABLE] An event of type %r: %s", wire.event_type, error)
    return tuple(events)


@attrs.define
class _Deliveries:
    _stream: ClientStream[Any, Any]
    has_settled: bool = False

    async def receive(self) -> Delivery:
        self._stream.check()  # What a dead stream still holds can no longer be settled.
        response = await next_response(self._stream)
        return Delivery(response.delivery_tag, readable_events(response.events))

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        self._stream.check()
        await self._stream.send(_Settlements(ack_delivery_tags=acks, nack_delivery_tags=nacks))
        self.has_settled = True


@asynccontextmanager
async def open_deliveries(channel: Channel, queue_id: str) -> AsyncIterator[_Deliveries]:
    request = api.consumer.ConsumeDurableEventsWithAcksRequest(queue_id)
    async with channel.stream(_CONSUME, request) as stream:
        deliveries = _Deliveries(stream)
        try:
            yield deliveries
        finally:
            if deliveries.has_settled:
                await _close_gracefully(stream, channel.timeout)


async def _close_gracefully(stream: ClientStream[Any, Any], timeout: float) -> None:
    with trio.move_on_after(timeout) as scope, suppress(ServiceError):
        stream.half_close()
        await stream.wait_received()
        scope.relative_deadline = _LINGER_SECONDS
        await stream.wait_ended()


class _DeadLetters:
    """Letters and outcomes share the stream, so one task reads it and hands each to its owner.

    Actions that overlap share a request. A letter that was left can still be acted on at
    `thumbtrio broker`; NVIDIA's service shows it again under a new tag, and ignores the old one.
    """

    actions: Batcher[tuple[int, Action], ActionOutcome]

    def __init__(self, stream: ClientStream[Any, Any], channel: Channel) -> None:
        self._stream, self._channel = stream, channel
        # The server's prefetch is the bound: it sends no more until some are acted on.
        self._found, self._letters = trio.open_memory_channel[DeadLetter](math.inf)
        self._held: set[int] = set()
        self._outcomes: dict[int, ActionOutcome] = {}
        self._answered = trio.lowlevel.ParkingLot()
        self._error: ServiceError | None = None

    async def receive(self) -> DeadLetter:
        with suppress(trio.EndOfChannel):
            return await self._letters.receive()
        assert self._error
        raise self._error

    async def act(self, tag: int, action: Action) -> ActionOutcome:
        if self._error:
            raise self._error
        if tag not in self._held:  # The server would never answer.
            raise ServiceError(Code.NOT_FOUND, f"this stream holds no dead letter {tag}")
        self._held.remove(tag)
        outcome = await self.actions.submit((tag, action))
        if outcome not in (ActionOutcome.REPLAYED, ActionOutcome.DISCARDED):
            self._held.add(tag)
        return outcome

    async def send_actions(self, actions: list[tuple[int, Action]]) -> list[ActionOutcome]:
        entries = [{"delivery_tag": tag, "action": f"ACTION_{one.name}"} for tag, one in actions]
        with self._channel.deadline():
            await self._stream.send(_Actions(actions=entries))
            while not all(tag in self._outcomes for tag, _ in reversed(actions)):
                if self._error:
                    raise self._error
                await self._answered.park()
        return [self._outcomes.pop(tag) for tag, _ in actions]

    async def read_all(self) -> None:
        try:
            while True:
                response = await next_response(self._stream)
                if response.HasField("dead_lettered_event"):
                    self._hold(response.dead_lettered_event)
                else:
                    report = response.action_outcome
                    self._outcomes[report.delivery_tag] = ActionOutcome.__members__.get(
                        _Outcome(report.outcome).name, ActionOutcome.REPLAY_FAILED
                    )
                    self._answered.unpark()
        except ServiceError as error:
            self._error = error
            self._found.close()
            self._answered.unpark()

    def _hold(self, wire: Any) -> None:
        try:
            letter = api.read_dead_letter(wire)
        except ValueError as error:
            log.error("[UNREADABLE] A dead letter of %r: %s", wire.origin_queue, error)
            wire.ClearField("event")
            wire.ClearField("dead_lettered_at")
            letter = api.read_dead_letter(wire)
        self._held.add(letter.tag)
        self._found.send_nowait(letter)


@asynccontextmanager
async def open_dead_letters(channel: Channel) -> AsyncIterator[_DeadLetters]:
    async with channel.stream(_MANAGE, _Actions()) as stream, open_service_nursery() as services:
        letters = _DeadLetters(stream, channel)
        services.start_soon(letters.read_all)
        async with open_batcher(letters.send_actions) as letters.actions:
            yield letters
