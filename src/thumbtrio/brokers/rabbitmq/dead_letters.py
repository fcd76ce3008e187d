"""A browse of the dead-letter queue."""

from datetime import UTC

import trio
from aiormq.exceptions import DeliveryError, PublishError

from thumbtrio.brokers import Action, ActionOutcome, DeadLetter, DeathReason
from thumbtrio.brokers.bodies import decode
from thumbtrio.brokers.rabbitmq.attachment import Attachment
from thumbtrio.brokers.rabbitmq.connection import Connection
from thumbtrio.brokers.rabbitmq.sender import persistent
from thumbtrio.brokers.rabbitmq.topology import Topology
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import utc_now

_REASONS = {
    "delivery_limit": DeathReason.DELIVERY_LIMIT,
    "rejected": DeathReason.DELIVERY_LIMIT,
    "expired": DeathReason.EXPIRED,
    "maxlen": DeathReason.MAXLEN,
}


class Browse:
    """A letter that is left stays unsettled until the browse ends, so that it is shown once.

    Such letters would fill a consumer's window, so each window is fetched by a new consumer.
    """

    WINDOW = 256

    def __init__(self, connection: Connection, attachment: Attachment, topology: Topology) -> None:
        self._connection = connection
        self._attachment = attachment
        self._topology = topology
        self._held: dict[int, tuple[str, bytes]] = {}
        self._left_in_window = self.WINDOW

    async def receive(self) -> DeadLetter:
        if not self._left_in_window:
            with trio.CancelScope(shield=True):
                await self._attachment.pause()
                await self._attachment.resume()
            self._left_in_window = self.WINDOW
        message = await self._attachment.receive()
        self._left_in_window -= 1
        death = (message.headers.get("x-death") or [{}])[0]
        self._held[message.tag] = death.get("queue", ""), message.body
        spent = message.routing_key if death.get("reason") == "delivery_limit" else None
        return DeadLetter(
            message.tag,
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
        letter = self._held.pop(tag)  # So that two replays at once make one message.
        outcome = ActionOutcome.DISCARDED
        if action is Action.REPLAY:
            outcome = await self._connection.call(self._replay, *letter)
        if outcome in (ActionOutcome.DISCARDED, ActionOutcome.REPLAYED):
            await self._attachment.settle([tag])
        else:
            self._held[tag] = letter
        return outcome

    async def _replay(self, queue: str, body: bytes) -> ActionOutcome:
        try:
            await self._attachment.channel.basic_publish(
                body, routing_key=queue, properties=persistent(), mandatory=True
            )
        except PublishError:
            return ActionOutcome.ORIGIN_QUEUE_DELETED
        except DeliveryError:
            return ActionOutcome.REPLAY_FAILED
        return ActionOutcome.REPLAYED
