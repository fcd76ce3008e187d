"""A browse of the dead-letter queue."""

from datetime import UTC
from typing import Any

import trio
from aiormq.exceptions import DeliveryError, PublishError

from thumbtrio.brokers import Action, ActionOutcome, DeadLetter, DeathReason
from thumbtrio.brokers.bodies import decode
from thumbtrio.brokers.rabbitmq.connection import Channel, Connection
from thumbtrio.brokers.rabbitmq.sender import check_format, persistent
from thumbtrio.brokers.rabbitmq.topology import Topology
from thumbtrio.errors import Code, ServiceError
from thumbtrio.events import utc_now

_POLL_INTERVAL = 0.2
_REASONS = {
    "delivery_limit": DeathReason.DELIVERY_LIMIT,
    "rejected": DeathReason.DELIVERY_LIMIT,
    "expired": DeathReason.EXPIRED,
    "maxlen": DeathReason.MAXLEN,
}


class Browse:
    """What is left stays unsettled until the browse ends, so that it is not met again.

    Letters are therefore fetched one by one: a consumer's prefetch window would fill with them.
    """

    def __init__(self, connection: Connection, channel: Channel, topology: Topology) -> None:
        self._connection = connection
        self._channel = channel
        self._topology = topology
        self._held: dict[int, tuple[str, bytes]] = {}

    async def receive(self) -> DeadLetter:
        while True:
            await trio.lowlevel.checkpoint()
            with trio.CancelScope(shield=True):
                queue = self._topology.dead_letters
                message = await self._connection.call(self._channel.basic_get, queue)
            if message.delivery_tag:
                break
            await trio.sleep(_POLL_INTERVAL)
        check_format(message)
        headers: Any = message.header.properties.headers or {}
        death = (headers.get("x-death") or [{}])[0]
        self._held[message.delivery_tag] = death.get("queue", ""), message.body
        spent = message.routing_key if death.get("reason") == "delivery_limit" else None
        return DeadLetter(
            message.delivery_tag,
            decode(message.body),
            _REASONS.get(death.get("reason"), DeathReason.UNSPECIFIED),
            self._topology.queue_id(death.get("queue", "")),
            int(spent or 0),
            death.get("time", utc_now()).replace(tzinfo=UTC),
        )

    async def act(self, tag: int, action: Action) -> ActionOutcome:
        if tag not in self._held:
            raise ServiceError(Code.NOT_FOUND, f"no dead letter has tag {tag} on this stream")
        if action is Action.LEAVE:
            return ActionOutcome.LEFT
        letter = self._held.pop(tag)  # Settling a tag twice would close the channel.
        outcome = ActionOutcome.DISCARDED
        if action is Action.REPLAY:
            outcome = await self._connection.call(self._replay, *letter)
        if outcome in (ActionOutcome.DISCARDED, ActionOutcome.REPLAYED):
            await self._connection.call(self._channel.basic_ack, tag)
        else:
            self._held[tag] = letter
        return outcome

    async def _replay(self, queue: str, body: bytes) -> ActionOutcome:
        try:
            await self._channel.basic_publish(
                body, routing_key=queue, properties=persistent(), mandatory=True
            )
        except PublishError:
            return ActionOutcome.ORIGIN_QUEUE_DELETED
        except DeliveryError:
            return ActionOutcome.REPLAY_FAILED
        return ActionOutcome.REPLAYED
