"""Tells how much work queues hold, although AMQP counts only the messages that wait.

It also counts consumers. So whoever wants to know calls the roll. A consumer that holds messages
says how many; one that holds none steps off its queue, while the calls go on and nothing waits.

Answers age as they travel, so they never prove a queue empty. That takes no waiting message and no
consumer, and one reply from the broker shows both numbers at one instant.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import attrs
import trio
import trio_util
from aiormq import spec
from aiormq.abc import DeliveredMessage

from thumbtrio.brokers.rabbitmq.attachment import Attachment
from thumbtrio.brokers.rabbitmq.connection import Channel, Connection
from thumbtrio.brokers.rabbitmq.topology import Topology
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.runtime.tasks import ungrouped

_CALL_INTERVAL = 0.05
_CALLS_ENDED = 0.5
_BACKOFF = Backoff(0.5, 0.5, jitter=False)
_REPLIES = "amq.rabbitmq.reply-to"


@asynccontextmanager
async def answering_roll_calls(
    connection: Connection, exchange: str, attachment: Attachment
) -> AsyncIterator[None]:
    channel = attachment.channel
    ring, calls = trio.open_memory_channel[None](1)

    def pass_on() -> None:
        with suppress(trio.WouldBlock, trio.ClosedResourceError):
            ring.send_nowait(None)

    async def hear(call: DeliveredMessage) -> None:
        if held := len(attachment.held):
            caller = call.header.properties.reply_to or ""
            signed = spec.Basic.Properties(message_id=call.consumer_tag)
            await channel.basic_publish(b"%d" % held, routing_key=caller, properties=signed)
        else:
            connection.bridge.to_trio(pass_on)

    async def listen() -> None:
        inbox = (await channel.queue_declare(exclusive=True, auto_delete=True)).queue or ""
        await channel.basic_consume(inbox, hear, no_ack=True)
        await channel.exchange_declare(exchange, durable=True)
        await channel.queue_bind(inbox, exchange, attachment.queue)

    async def may_stay_off() -> bool:
        waiting, _ = await connection.call(_count, channel, attachment.queue)
        if not waiting and not attachment.held:
            with trio.move_on_after(_CALLS_ENDED), suppress(trio.EndOfChannel):
                await calls.receive()
                return True
        return False

    async def step_off() -> None:
        with suppress(ServiceError):  # The channel is lost, and the attachment says so.
            async for _ in calls:
                if not attachment.held:
                    await attachment.pause()
                    while await may_stay_off():
                        pass
                    await attachment.resume()

    await connection.call(listen)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(step_off)
            yield
            ring.close()  # Cancelling a call would close the channel under its last settlements.


async def wait_backlog(
    connection: Connection, topology: Topology, queue_ids: Sequence[str], at_most: int
) -> None:
    """Outlasts a restart of the broker. A queue that does not exist is empty."""
    names = [topology.queue(queue_id) for queue_id in queue_ids]

    async def poll() -> None:
        queues = [name for name in names if await connection.has_queue(name)]
        async with connection.channel() as channel:
            caller = _Caller(channel, topology, queues)
            async for _ in trio_util.periodic(_CALL_INTERVAL):
                if await connection.call(caller.finds_at_most, at_most):
                    return

    await retry(poll, _BACKOFF, on=lambda error: error.retryable or error.code is Code.NOT_FOUND)


@attrs.define
class _Caller:
    """Runs on asyncio."""

    _channel: Channel
    _topology: Topology
    _queues: Sequence[str]
    _answers: dict[str | None, int] = attrs.field(factory=dict)  # To the last call, by consumer.
    _listening: bool = False

    async def finds_at_most(self, limit: int) -> bool:
        waiting, consumers = await self._totals()
        if waiting > limit:
            return False
        answered = len(self._answers) >= consumers > 0
        held = (
            sum(self._answers.values()) if answered else consumers * self._topology.policy.prefetch
        )
        if waiting + held <= limit:
            return limit > 0 or await self._confirm_empty()
        await self._call_roll()
        return False

    async def _totals(self) -> tuple[int, int]:
        counts = [await _count(self._channel, queue) for queue in self._queues]
        return sum(waiting for waiting, _ in counts), sum(consumers for _, consumers in counts)

    async def _call_roll(self) -> None:
        channel, exchange = self._channel, self._topology.roll_call
        if not self._listening:
            await channel.exchange_declare(exchange, durable=True)
            await channel.basic_consume(_REPLIES, self._note, no_ack=True)
            self._listening = True
        self._answers.clear()
        for queue in self._queues:
            call = spec.Basic.Properties(reply_to=_REPLIES)
            await channel.basic_publish(b"", exchange=exchange, routing_key=queue, properties=call)

    async def _note(self, answer: DeliveredMessage) -> None:
        self._answers[answer.header.properties.message_id] = int(answer.body)

    async def _confirm_empty(self) -> bool:
        """Work may have moved to a queue that was counted first.

        And a quorum queue that has no leader claims to be empty, but cannot answer a get.
        """
        for queue in self._queues:
            if tag := (await self._channel.basic_get(queue)).delivery_tag:
                await self._channel.basic_nack(tag, requeue=True)
                return False
        return await self._totals() == (0, 0)


async def _count(channel: Channel, queue: str) -> tuple[int, int]:
    """Waiting messages, and consumers."""
    reply = await channel.queue_declare(queue, passive=True)
    return reply.message_count or 0, reply.consumer_count or 0
