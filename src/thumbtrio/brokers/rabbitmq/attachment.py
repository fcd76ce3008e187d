"""A consumer on one queue: messages go from the asyncio thread to Trio, and settlements back."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import trio
from aiormq.abc import DeliveredMessage

from thumbtrio.brokers.rabbitmq.connection import Channel, Connection
from thumbtrio.brokers.rabbitmq.sender import check_format
from thumbtrio.core.errors import Code, ServiceError


class Message(NamedTuple):
    tag: int
    body: bytes
    headers: Mapping[str, Any]
    routing_key: str | None


class Attachment:
    """The private coroutines run on asyncio."""

    def __init__(self, connection: Connection, channel: Channel, queue: str) -> None:
        self.channel = channel
        self.queue = queue
        self.held: set[int] = set()
        self._connection = connection
        self._consumer_tag = 0
        self._failure: ServiceError | None = None
        # The prefetch window is its bound.
        self._arrive, self._arrivals = trio.open_memory_channel[DeliveredMessage](math.inf)

    async def receive(self) -> Message:
        if not self._failure:  # After a failure, what is waiting here has gone to other consumers.
            with suppress(trio.EndOfChannel):
                message = await self._arrivals.receive()
                check_format(message)
                headers = message.header.properties.headers or {}
                return Message(
                    message.delivery_tag or 0, message.body, headers, message.routing_key
                )
        assert self._failure
        raise ServiceError(self._failure.code, self._failure.message)

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        await self._connection.call(self._settle, acks, nacks)

    async def pause(self) -> None:
        await self._connection.call(self.channel.basic_cancel, str(self._consumer_tag))

    async def resume(self) -> None:
        """Starts a new prefetch window, which does not count the messages still held."""
        await self._connection.call(self._consume)

    async def _open(self, prefetch: int) -> None:
        def closed(closing: asyncio.Future[object]) -> None:
            cause = None if closing.cancelled() else closing.exception()
            to_trio(self._fail, self._connection.explain(cause))

        def cancelled(_: object) -> None:
            to_trio(self._fail, ServiceError(Code.NOT_FOUND, f"{self.queue} dropped its consumer"))

        to_trio = self._connection.bridge.to_trio
        self.channel.closing.add_done_callback(closed)
        self.channel.on_consumer_cancel_callbacks.add(cancelled)
        await self.channel.basic_qos(prefetch_count=prefetch)
        await self._consume()

    async def _consume(self) -> None:
        self._consumer_tag += 1
        await self.channel.basic_consume(
            self.queue, self._take, consumer_tag=str(self._consumer_tag)
        )

    async def _take(self, message: DeliveredMessage) -> None:
        self.held.add(message.delivery_tag or 0)
        self._connection.bridge.to_trio(self._enqueue, message)

    def _enqueue(self, message: DeliveredMessage) -> None:
        if not self._failure:
            self._arrive.send_nowait(message)

    def _fail(self, error: ServiceError) -> None:
        self._failure = self._failure or error
        self._arrive.close()

    async def _settle(self, acks: Sequence[int], nacks: Sequence[int]) -> None:
        # The broker closes the channel at a tag that it does not know.
        for tag in acks:
            if tag in self.held:
                self.held.remove(tag)
                await self.channel.basic_ack(tag, wait=False)
        for tag in nacks:
            if tag in self.held:
                self.held.remove(tag)
                # From RabbitMQ 4.3 on, a reject spends an attempt and a nack does not.
                await self.channel.basic_reject(tag, requeue=True, wait=False)


@asynccontextmanager
async def attach(connection: Connection, queue: str, prefetch: int) -> AsyncIterator[Attachment]:
    async with connection.channel() as channel:
        attachment = Attachment(connection, channel, queue)
        await connection.call(attachment._open, prefetch)
        yield attachment
        # RabbitMQ confirms the cancel only after it has processed every settlement.
        with suppress(ServiceError):
            await attachment.pause()
