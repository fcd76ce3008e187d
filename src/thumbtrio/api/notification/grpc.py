"""The Notification API over gRPC. Events and stream replies use the protobuf runtime's classes."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import attrs
import trio

from thumbtrio.api.notification import rules
from thumbtrio.api.notification.service import Service
from thumbtrio.brokers import Action, ActionOutcome, DeadLetterStream
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.core.integers import FieldPath
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.introspection import Listing
from thumbtrio.rpc.messages import fast, runtime
from thumbtrio.rpc.notification_api import consumer, publisher
from thumbtrio.rpc.routes import (
    Metadata,
    Route,
    ServerStream,
    bidirectional,
    server_streaming,
    unary,
)
from thumbtrio.runtime.tasks import gather

T = TypeVar("T")

LISTINGS = [
    Listing("event-aggregation", api.PUBLISH.service, "v1beta", "/api/v1beta/"),
    Listing("event-consumer", api.CREATE_QUEUE.service, "v1beta", "/api/v1beta/"),
    # Tells a client that showing a dead letter here spends none of its redeliveries.
    Listing(api.OWN_BROKER, api.MANAGE_DEAD_LETTERS.service),
]

_OPENING_SECONDS = 30
_MAX_WIRE_MESSAGE = 4 * rules.MAX_MESSAGE_BYTES  # No JSON grows that much as a Struct.
_OUTCOME_DETAILS = {
    ActionOutcome.ORIGIN_QUEUE_DELETED: "Queue {} is gone. Create it, then replay again.",
    ActionOutcome.REPLAY_FAILED: "Queue {} did not take the message. The dead letter is kept.",
}

# There may be a request for every event, so the faster protobuf runtime parses these too.
_CONSUME_WITH_ACKS = attrs.evolve(
    api.CONSUME_WITH_ACKS, parse_request=fast(consumer.ConsumeDurableEventsWithAcksRequest)
)
_Published = runtime(publisher.PublishEventResponse)
_BatchPublished = runtime(publisher.BatchPublishEventsResponse)
_Tagged = runtime(consumer.ConsumeDurableEventsWithAcksResponse)
_Untagged = runtime(consumer.ConsumeDurableEventsResponse)
_NonDurable = runtime(consumer.ConsumeNonDurableEventsResponse)
_DeadLetterReply = runtime(consumer.ManageDeadLetteredEventsResponse)


@attrs.frozen
class GrpcHandlers:
    _service: Service

    def routes(self) -> list[Route]:
        return [
            unary(api.PUBLISH, self._publish),
            unary(api.PUBLISH_BATCH, self._publish_batch),
            unary(api.CREATE_QUEUE, self._create_queue),
            unary(api.UPDATE_QUEUE, self._update_queue),
            unary(api.DELETE_QUEUE, self._delete_queue),
            bidirectional(_CONSUME_WITH_ACKS, self._consume_with_acks),
            server_streaming(api.CONSUME_DURABLE, self._consume_durable),
            bidirectional(api.CONSUME_NON_DURABLE, self._consume_non_durable),
            bidirectional(api.MANAGE_DEAD_LETTERS, self._manage_dead_letters),
        ]

    async def _publish(self, request: Any, metadata: Metadata) -> Any:
        caller = await self._service.identify(metadata.get("authorization"))
        [reason] = await self._service.publish(caller, [_event(request.event, "event")])
        return _Published(result=_result(request.event, reason))

    async def _publish_batch(self, request: Any, metadata: Metadata) -> Any:
        caller = await self._service.identify(metadata.get("authorization"))
        rules.check_batch_size(len(request.events))
        events = [_event(wire, "events", index) for index, wire in enumerate(request.events)]
        reasons = await self._service.publish(caller, events)
        return _BatchPublished(results=list(map(_result, request.events, reasons)))

    async def _create_queue(
        self, request: consumer.CreateDurableQueueRequest, metadata: Metadata
    ) -> consumer.CreateDurableQueueResponse:
        caller = await self._service.identify(metadata.get("authorization"))
        groups = _groups(request.filter_groups)
        queue = await self._service.create_queue(caller, request.queue_id or None, groups)
        return consumer.CreateDurableQueueResponse(queue_id=queue.queue_id, created=queue.created)

    async def _update_queue(
        self, request: consumer.UpdateDurableQueueRequest, metadata: Metadata
    ) -> consumer.UpdateDurableQueueResponse:
        caller = await self._service.identify(metadata.get("authorization"))
        current, new = _groups(request.current_filter_groups), _groups(request.new_filter_groups)
        await self._service.update_queue(caller, request.queue_id, current, new)
        return consumer.UpdateDurableQueueResponse()

    async def _delete_queue(
        self, request: consumer.DeleteDurableQueueRequest, metadata: Metadata
    ) -> consumer.DeleteDurableQueueResponse:
        caller = await self._service.identify(metadata.get("authorization"))
        await self._service.delete_queue(caller, request.queue_id)
        return consumer.DeleteDurableQueueResponse()

    async def _consume_with_acks(
        self, stream: ServerStream[consumer.ConsumeDurableEventsWithAcksRequest, Any]
    ) -> None:
        async def send(delivery: Delivery) -> None:
            await stream.send(_with_events(_Tagged(delivery_tag=delivery.tag), delivery))

        async with self._service.admit_stream(stream.metadata.get("authorization")) as caller:
            if (opening := await _opening(stream)) is None:
                return
            async with (
                self._service.durable_feed(caller, opening.queue_id, auto_ack=False) as feed,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(feed.relay, send)
                async for request in stream:
                    await feed.stream.settle(request.ack_delivery_tags, request.nack_delivery_tags)

    async def _consume_durable(
        self, request: consumer.ConsumeDurableEventsRequest, stream: ServerStream[Any, Any]
    ) -> None:
        async with (
            self._service.admit_stream(stream.metadata.get("authorization")) as caller,
            self._service.durable_feed(caller, request.queue_id, auto_ack=True) as feed,
        ):
            await feed.relay_and_ack(lambda one: stream.send(_with_events(_Untagged(), one)))

    async def _consume_non_durable(
        self, stream: ServerStream[consumer.ConsumeNonDurableEventsRequest, Any]
    ) -> None:
        def reply(**fields: Any) -> Any:
            return _NonDurable(reconnect_token=token, supports_filter_update_acks=True, **fields)

        async with self._service.admit_stream(stream.metadata.get("authorization")) as caller:
            if (opening := await _opening(stream)) is None:
                return
            token = await self._service.subscribe(
                caller, opening.reconnect_token, *_change(opening)
            )
            async with (
                self._service.non_durable_feed(caller, token) as feed,
                trio.open_nursery() as nursery,
            ):
                await stream.send(reply(filter_update_ack=_update_ack(opening)))
                nursery.start_soon(
                    feed.relay_and_ack, lambda one: stream.send(_with_events(reply(), one))
                )
                async for request in stream:
                    await self._service.change_filters(caller, token, *_change(request))
                    if ack := _update_ack(request):
                        await stream.send(reply(filter_update_ack=ack))

    async def _manage_dead_letters(
        self, stream: ServerStream[consumer.ManageDeadLetteredEventsRequest, Any]
    ) -> None:
        async with (
            self._service.admit_stream(stream.metadata.get("authorization")) as caller,
            self._service.dead_letters(caller) as letters,
            trio.open_nursery() as nursery,
        ):
            call = _DeadLetterCall(letters, stream)
            nursery.start_soon(call.show_letters)
            async for request in stream:
                await call.act(request)


@attrs.frozen
class _DeadLetterCall:
    _letters: DeadLetterStream
    _stream: ServerStream[Any, Any]
    _origins: dict[int, str] = attrs.Factory(dict)  # of the letters that await an action

    async def show_letters(self) -> None:
        while True:
            letter, reply = await self._letters.receive(), _DeadLetterReply()
            try:
                api.write_dead_letter(reply.dead_lettered_event, letter)
            except ValueError:  # It can still be discarded or replayed.
                reply.dead_lettered_event.event.ClearField("message")
            self._origins[letter.tag] = letter.queue_id
            await self._stream.send(reply)

    async def act(self, request: consumer.ManageDeadLetteredEventsRequest) -> None:
        """All letters at once, so that they share a commit; one letter's actions in order."""
        actions: dict[int, list[Action]] = {}
        for entry in request.actions:
            if action := Action.__members__.get(entry.action.name):
                actions.setdefault(entry.delivery_tag, []).append(action)
        for reports in await gather(lambda tag: self._act_on(tag, actions[tag]), actions):
            for report in reports:
                await self._stream.send(_DeadLetterReply(action_outcome=report))

    async def _act_on(self, tag: int, actions: list[Action]) -> list[dict[str, Any]]:
        origin, reports = self._origins.pop(tag, "of origin"), []
        for action in actions:
            try:
                outcome = await self._letters.act(tag, action)
            except ServiceError as error:
                if error.code in (Code.NOT_FOUND, Code.INVALID_ARGUMENT):  # An unknown tag.
                    break
                raise
            name, detail = f"OUTCOME_{outcome.name}", _OUTCOME_DETAILS.get(outcome, "")
            reports.append({"delivery_tag": tag, "outcome": name, "detail": detail.format(origin)})
        return reports


async def _opening(stream: ServerStream[T, Any]) -> T | None:
    """The first request, or None if the client will send none."""
    with trio.move_on_after(_OPENING_SECONDS):
        return await anext(stream, None)
    raise ServiceError(Code.DEADLINE_EXCEEDED, "The stream's first request never came")


def _event(wire: Any, *path: str | int) -> tuple[FieldPath, Event]:
    if wire.message.ByteSize() > _MAX_WIRE_MESSAGE:
        raise rules.message_too_large(path)
    try:
        return path, api.read_published(wire)
    except ValueError as error:
        raise rules.Malformed(path, str(error)) from None


def _result(wire: Any, failure_reason: str | None) -> dict[str, Any]:
    return {"event": wire, "success": failure_reason is None, "failure_reason": failure_reason}


def _with_events(response: Any, delivery: Delivery) -> Any:
    for event in delivery.events:
        api.write_delivered(response.events.add(), event)
    return response


def _groups(wire: Iterable[consumer.FilterGroup]) -> Sequence[FilterGroup]:
    try:
        return api.read_filter_groups(wire)
    except ValueError:
        raise rules.Malformed(("filter_type",), "is not a known type") from None


def _change(
    request: consumer.ConsumeNonDurableEventsRequest,
) -> tuple[Sequence[FilterGroup], Sequence[FilterGroup]]:
    return _groups(request.filter_groups), _groups(request.previous_filter_groups)


def _update_ack(request: consumer.ConsumeNonDurableEventsRequest) -> Any:
    if not request.filter_groups:
        return None
    ack = consumer.FilterUpdateAck(
        applied_filter_groups=request.filter_groups,
        unchanged=request.filter_groups == request.previous_filter_groups,
    )
    return runtime(consumer.FilterUpdateAck).FromString(bytes(ack))
