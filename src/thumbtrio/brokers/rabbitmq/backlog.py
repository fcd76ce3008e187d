"""Tells how much work queues hold, although AMQP counts only the messages that wait.

To count unsettled messages too, `wait_backlog` polls the consumers. One that holds messages replies
with their number. One that holds none pauses, for as long as polls continue and no message waits.

A reply may be stale, so replies never prove a queue empty. The proof is a passive declare that
shows no waiting message and no consumer at one instant, which is why idle consumers pause.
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

_POLL_INTERVAL = 0.05
_POLLS_ENDED = 0.5  # After this long without a poll, a paused consumer resumes.
_BACKOFF = Backoff(0.5, 0.5, jitter=False)
_REPLIES = "amq.rabbitmq.reply-to"


@asynccontextmanager
async def answering_polls(
    connection: Connection, exchange: str, attachment: Attachment
) -> AsyncIterator[None]:
    channel = attachment.channel
    notify, polls = trio.open_memory_channel[None](1)

    def notify_idle() -> None:
        with suppress(trio.WouldBlock, trio.ClosedResourceError):
            notify.send_nowait(None)

    async def answer(poll: DeliveredMessage) -> None:
        if held := len(attachment.held):
            reply_to = poll.header.properties.reply_to or ""
            properties = spec.Basic.Properties(message_id=poll.consumer_tag)
            await channel.basic_publish(b"%d" % held, routing_key=reply_to, properties=properties)
        else:
            connection.bridge.to_trio(notify_idle)

    async def listen() -> None:
        inbox = (await channel.queue_declare(exclusive=True, auto_delete=True)).queue or ""
        await channel.basic_consume(inbox, answer, no_ack=True)
        await channel.exchange_declare(exchange, durable=True)
        await channel.queue_bind(inbox, exchange, attachment.queue)

    async def may_stay_paused() -> bool:
        waiting, _ = await connection.call(_count, channel, attachment.queue)
        if not waiting and not attachment.held:
            with trio.move_on_after(_POLLS_ENDED), suppress(trio.EndOfChannel):
                await polls.receive()
                return True
        return False

    async def pause_while_idle() -> None:
        with suppress(ServiceError):  # The channel is lost, and the attachment says so.
            async for _ in polls:
                if not attachment.held:
                    await attachment.pause()
                    while await may_stay_paused():
                        pass
                    await attachment.resume()

    await connection.call(listen)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pause_while_idle)
            yield
            notify.close()  # Cancelling a request would close the channel and lose settlements.


async def wait_backlog(
    connection: Connection, topology: Topology, queue_ids: Sequence[str], at_most: int
) -> None:
    """Outlasts a restart of the broker. A queue that does not exist is empty."""
    names = [topology.queue(queue_id) for queue_id in queue_ids]

    async def poll() -> None:
        queues = [name for name in names if await connection.has_queue(name)]
        async with connection.channel() as channel:
            poller = _Poller(channel, topology, queues)
            async for _ in trio_util.periodic(_POLL_INTERVAL):
                if await connection.call(poller.finds_at_most, at_most):
                    return

    await retry(poll, _BACKOFF, on=lambda error: error.retryable or error.code is Code.NOT_FOUND)


@attrs.define
class _Poller:
    """Runs on asyncio."""

    _channel: Channel
    _topology: Topology
    _queues: Sequence[str]
    _answers: dict[str | None, int] = attrs.field(factory=dict)  # To the last poll, by consumer.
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
        await self._send_polls()
        return False

    async def _totals(self) -> tuple[int, int]:
        counts = [await _count(self._channel, queue) for queue in self._queues]
        return sum(waiting for waiting, _ in counts), sum(consumers for _, consumers in counts)

    async def _send_polls(self) -> None:
        channel, exchange = self._channel, self._topology.backlog_polls
        if not self._listening:
            await channel.exchange_declare(exchange, durable=True)
            await channel.basic_consume(_REPLIES, self._record_answer, no_ack=True)
            self._listening = True
        self._answers.clear()
        for queue in self._queues:
            poll = spec.Basic.Properties(reply_to=_REPLIES)
            await channel.basic_publish(b"", exchange=exchange, routing_key=queue, properties=poll)

    async def _record_answer(self, answer: DeliveredMessage) -> None:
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
