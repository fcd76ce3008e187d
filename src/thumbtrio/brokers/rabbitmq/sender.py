"""Publishes over one long-lived channel, and waits for the broker's confirms."""

import asyncio
from collections.abc import Sequence

import attrs
from aiormq import spec
from aiormq.abc import DeliveredMessage, FieldTable

from thumbtrio.brokers.rabbitmq.connection import Channel, Connection
from thumbtrio.core.errors import Code, ServiceError

_FORMAT_NAME = "thumbtrio.v"
_FORMAT = _FORMAT_NAME + "1"


@attrs.frozen
class Outgoing:
    routing_keys: Sequence[str]
    body: bytes


class Sender:
    def __init__(self, connection: Connection, exchange: str) -> None:
        self._connection = connection
        self._exchange = exchange
        self._opening = asyncio.Lock()
        self._channel: Channel | None = None

    async def send(self, messages: Sequence[Outgoing]) -> list[ServiceError | None]:
        """None for each message that is stored in every queue that takes it, or its error."""
        return await self._connection.call(self._send, messages)

    async def _send(self, messages: Sequence[Outgoing]) -> list[ServiceError | None]:
        async with self._opening:
            if not self._channel or self._channel.is_closed:
                channel = await self._connection.open_channel()
                await channel.exchange_declare(self._exchange, durable=True)
                self._channel = channel
        confirms = [
            self._channel.basic_publish(
                message.body,
                exchange=self._exchange,
                properties=persistent({"BCC": list(message.routing_keys)}),
            )
            for message in messages
        ]
        return [
            self._connection.explain(result) if isinstance(result, BaseException) else None
            for result in await asyncio.gather(*confirms, return_exceptions=True)
        ]


def persistent(headers: FieldTable | None = None) -> spec.Basic.Properties:
    return spec.Basic.Properties(
        content_type="application/json", message_type=_FORMAT, delivery_mode=2, headers=headers
    )


def check_format(message: DeliveredMessage) -> None:
    """Raises ServiceError for a later release's message, which must be left for that release."""
    kind = message.header.properties.message_type or ""
    if kind.startswith(_FORMAT_NAME) and kind != _FORMAT:
        raise ServiceError(
            Code.FAILED_PRECONDITION,
            f"a message has format {kind}, but this release reads {_FORMAT}: upgrade thumbtrio",
        )
