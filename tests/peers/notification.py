"""The Notification Service: its publisher and its consumer, on one port.

It has no timers, so nothing expires, and a missing queue is reported without the usual 2 s delay.
As there, an update loses a filter that is in both an added and a removed group.
"""

import itertools
import json
import threading
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import grpc
from google.protobuf.json_format import MessageToDict

from tests.peers import wire
from tests.peers.base import GrpcPeer, Refusal

Published = wire.message_class("nvidia.omniverse.notifications.publisher.v1beta.Event")
Delivered = wire.message_class("nvidia.omniverse.notifications.consumer.v1beta.Event")
LAZY, GREEDY = 2, 3
REPLAY, DISCARD, LEAVE, ORIGIN_QUEUE_DELETED, REPLAY_FAILED = 1, 2, 3, 4, 5


def _segments(resource_id):
    text = resource_id.rstrip("/")
    cuts = [i for i in range(1, len(text)) if text[i] == "/" and "//" not in text[i - 1 : i + 2]]
    bounds = itertools.pairwise([-1, *cuts, len(text)])
    return [text[start + 1 : end] for start, end in bounds] if text else []


def _keys(groups):
    """What the service binds for these groups."""
    return {
        (group.event_type.lower().strip("."), filter_type, resource_id)
        for group in groups
        for filter_type, resource_id in (
            [(one.filter_type, one.resource_id) for one in group.filters] or [(0, "")]
        )
    }


def _matches(key, event_type, segments):
    wanted_type, filter_type, resource_id = key
    prefix = _segments(resource_id)
    extra = len(segments) - len(prefix)
    depths = {GREEDY: [extra], LAZY: {1} if resource_id else {0, 1}}.get(filter_type, [0])
    same_type = wanted_type == event_type.lower().strip(".")
    return same_type and extra in depths and segments[: len(prefix)] == prefix


@dataclass
class _Message:
    event: object
    resource_id: str
    queue_id: str
    deliveries: int = 0
    looks: int = 0


@dataclass
class _Queue:
    keys: set
    ready: deque = field(default_factory=deque)
    unsettled: int = 0
    streams: int = 0
    acked: int = 0
    nacked: int = 0

    def update(self, current, new):
        self.keys |= _keys(group for group in new if group not in current)
        self.keys -= _keys(group for group in current if group not in new)


class NotificationPeer(GrpcPeer):
    services = wire.PUBLISHER, wire.CONSUMER

    def __init__(self, *args, **options):
        self.prefetch, self.delivery_limit = 20, 10
        self.forbidden_types = set()  # PERMISSION_DENIED for the whole batch
        self.failing_types = set()  # `success: false` for that event
        # As the service does: at the 21st look, and by a replay to a deleted queue.
        self.loses_dead_letters = False
        self.refuses_replays = False
        self.answers_updates = True  # As from release 1.11 on.
        self.actions = []  # on dead letters
        self._published = []
        self._queues = {}
        self._dead = deque()
        self._tags = itertools.count(7)
        self._changed = threading.Condition()
        super().__init__(*args, **options)

    # For tests

    def publish(self, event_type, message, resource_id=""):
        resource = {"resource_id": resource_id}
        event = Published(event_type=event_type, message=message, resource=resource)
        event.occurred_at.GetCurrentTime()
        self._store(event)

    def inject(self, queue_id, raw_event):
        """Queue any bytes as an event."""
        with self._changed:
            self._queues[queue_id].ready.append(_Message(raw_event, "", queue_id))
            self._changed.notify_all()

    def published(self, event_type):
        """The resource id and message of each event of a type, in order."""
        return [
            (event.resource.resource_id, MessageToDict(event.message))
            for event in list(self._published)
            if event.event_type == event_type
        ]

    def queues(self):
        """Each queue's counts: ready, unsettled, streams, acked, nacked and dead."""
        with self._changed:
            return {
                name: {key: value for key, value in vars(queue).items() if key != "keys"}
                | {"ready": len(queue.ready), "dead": sum(m.queue_id == name for m in self._dead)}
                for name, queue in self._queues.items()
            }

    def dead_letter_all(self, queue_id):
        """Make dead letters of all that waits in a queue."""
        with self._changed:
            self._dead += self._queues[queue_id].ready
            self._queues[queue_id].ready.clear()

    def looks(self):
        """How often each dead letter has been shown. One that a stream holds is not listed."""
        with self._changed:
            return [message.looks for message in self._dead]

    def delete_queue(self, queue_id):
        with self._changed:
            self._queue(queue_id)
            del self._queues[queue_id]
            self._changed.notify_all()

    # The publisher

    def PublishEvent(self, request, _):
        return {"result": self._publish_all([request.event])[0]}

    def BatchPublishEvents(self, request, _):
        return {"results": self._publish_all(request.events)}

    def _publish_all(self, events):
        if not 1 <= len(events) <= 1000:
            raise Refusal("INVALID_ARGUMENT", "A batch holds 1 to 1000 events")
        for index, event in enumerate(events):
            resource_id = event.resource.resource_id
            checks = {
                "event_type": 0 < len(event.event_type) <= 256,
                "resource_id": len(resource_id) <= 2048
                and (resource_id or not event.event_type.startswith("omni.storage.")),
                "occurred_at": event.occurred_at.seconds,
                "message": 2 < len(json.dumps(MessageToDict(event.message))) <= 65536,
            }
            for name in (name for name, valid in checks.items() if not valid):
                raise Refusal("INVALID_ARGUMENT", f"events[{index}].{name} is not valid")
        if any(event.event_type in self.forbidden_types for event in events):
            raise Refusal("PERMISSION_DENIED", "publish-event is not granted")
        return [
            {"event": event, "failure_reason": "The broker refused"}
            if event.event_type in self.failing_types
            else {"event": self._store(event), "success": True}
            for event in events
        ]

    def _store(self, event):
        delivered = Delivered(event_type=event.event_type, message=event.message)
        delivered.occurred_at.seconds = event.occurred_at.seconds
        delivered.published_at.GetCurrentTime()
        resource_id = event.resource.resource_id
        segments = _segments(resource_id)
        with self._changed:
            self._published.append(event)
            for queue_id, queue in self._queues.items():
                if any(_matches(key, event.event_type, segments) for key in queue.keys):
                    queue.ready.append(_Message(delivered, resource_id, queue_id))
                    self._changed.notify_all()
        return event

    # The consumer

    def CreateDurableQueue(self, request, _):
        if not request.filter_groups:
            raise Refusal("INVALID_ARGUMENT", "At least one filter group is required")
        for group in request.filter_groups:
            folders = [one.resource_id.endswith("/") for one in group.filters]
            if group.event_type.startswith("omni.storage.") and not (folders and all(folders)):
                raise Refusal("INVALID_ARGUMENT", "A storage filter must end in /")
        queue_id, fresh = (
            request.queue_id or str(uuid.uuid4()),
            _Queue(_keys(request.filter_groups)),
        )
        with self._changed:
            return {
                "queue_id": queue_id,
                "created": self._queues.setdefault(queue_id, fresh) is fresh,
            }

    def UpdateDurableQueue(self, request, _):
        with self._changed:
            queue = self._queue(request.queue_id)
            queue.update(request.current_filter_groups, request.new_filter_groups)
        return {}

    def DeleteDurableQueue(self, request, _):
        self.delete_queue(request.queue_id)
        return {}

    def ConsumeDurableEventsWithAcks(self, requests, context):
        queue_id = next(requests).queue_id
        if not queue_id:
            raise Refusal("INVALID_ARGUMENT", "Queue ID is missing")
        queue, held = self._queue(queue_id), {}

        def requeue(tags):
            for message in (held.pop(tag) for tag in tags if tag in held):
                queue.unsettled -= 1
                spent = message.deliveries > self.delivery_limit
                (self._dead if spent else queue.ready).append(message)

        def settle(request):
            acked = [held.pop(tag) for tag in request.ack_delivery_tags if tag in held]
            queue.acked += len(acked)
            queue.unsettled -= len(acked)
            queue.nacked += len(held.keys() & request.nack_delivery_tags)
            requeue(request.nack_delivery_tags)

        def deliver():
            if self._queues.get(queue_id) is not queue:
                raise Refusal("NOT_FOUND", "Queue not found")
            if not queue.ready or len(held) >= self.prefetch:
                return None
            self.check_token(context)  # Expiry shows only when there is an event to permit.
            tag = next(self._tags)
            message = held[tag] = queue.ready.popleft()
            message.deliveries += 1
            queue.unsettled += 1
            return _delivery(tag, message.event)

        def leave():
            queue.streams -= 1
            requeue(list(held))

        with self._changed:
            queue.streams += 1
        return self._converse(requests, context, settle, deliver, leave)

    def ConsumeNonDurableEvents(self, requests, context):
        opening = next(requests)
        if bool(opening.reconnect_token) == bool(opening.filter_groups):
            raise Refusal("INVALID_ARGUMENT", "Give either filter groups or a reconnect token")
        token = opening.reconnect_token or str(uuid.uuid4())
        with self._changed:
            if opening.filter_groups:
                self._queues[f"{token}:nd"] = _Queue(_keys(opening.filter_groups))
            queue = self._queue(f"{token}:nd")
        replies = deque([{"reconnect_token": token}])
        replies[0]["supports_filter_update_acks"] = self.answers_updates

        def update(request):
            queue.update(request.previous_filter_groups, request.filter_groups)
            if self.answers_updates:
                ack = {"applied_filter_groups": request.filter_groups}
                replies.append({"filter_update_ack": ack})

        def deliver():
            if self._queue(f"{token}:nd") and replies:
                return replies.popleft()
            return {"events": [queue.ready.popleft().event]} if queue.ready else None

        return self._converse(requests, context, update, deliver, lambda: None)

    def ManageDeadLetteredEvents(self, requests, context):
        held, outcomes = {}, deque()

        def act(request):
            for entry in request.actions:
                if entry.action and (message := held.pop(entry.delivery_tag, None)):
                    outcome = self._act_on(message, entry.action)
                    outcomes.append({"delivery_tag": entry.delivery_tag, "outcome": outcome})

        def deliver():
            if outcomes:
                return {"action_outcome": outcomes.popleft()}
            if not self._dead or len(held) >= 10:
                return None
            tag = next(self._tags)
            message = held[tag] = self._dead.popleft()
            message.looks += 1
            letter = {"reason": 1, "origin_queue": f"event-queue:{message.queue_id}"}
            letter |= {"event": message.event, "resource_id": message.resource_id}
            letter |= {"delivery_tag": tag, "delivery_count": message.deliveries}
            return {"dead_lettered_event": letter}

        return self._converse(requests, context, act, deliver, lambda: self._keep(*held.values()))

    def _keep(self, *messages):
        self._dead += [one for one in messages if one.looks <= 20 or not self.loses_dead_letters]

    def _act_on(self, message, action):
        self.actions.append(action)
        if action == REPLAY and self.refuses_replays:
            action = REPLAY_FAILED
        if action == REPLAY and message.queue_id not in self._queues:
            if self.loses_dead_letters:
                return action
            action = ORIGIN_QUEUE_DELETED
        if action == REPLAY:
            message.deliveries = message.looks = 0
            self._queues[message.queue_id].ready.append(message)
        elif action != DISCARD:
            self._keep(message)
        return action

    def _converse(self, requests, context, hear, speak, leave):
        """Read requests in another thread and reply in this one. A half-close ends only reading."""

        def locked(function, *args):
            with self._changed:
                function(*args)
                self._changed.notify_all()

        def listen():
            with suppress(grpc.RpcError):
                for request in requests:
                    locked(hear, request)

        threading.Thread(target=listen, daemon=True).start()
        if not context.add_callback(lambda: locked(leave)):
            locked(leave)
        while True:
            with self._changed:
                reply = self._changed.wait_for(lambda: not context.is_active() or speak())
            if reply is True:
                return
            yield reply

    def _queue(self, queue_id):
        if queue_id not in self._queues:
            raise Refusal("NOT_FOUND", "Queue not found")
        return self._queues[queue_id]


def _delivery(tag, event):
    if isinstance(event, bytes):  # Written by hand, since a parser would refuse it.
        return b"\x0a" + _varint(len(event)) + event + b"\x10" + _varint(tag)
    return {"delivery_tag": tag, "events": [event]}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
