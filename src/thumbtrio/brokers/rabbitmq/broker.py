"""The Broker protocol over one namespace of a RabbitMQ virtual host."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from thumbtrio.brokers import DeadLetterStream, DeliveryStream, EnsuredQueue, MeteredBroker
from thumbtrio.brokers.amqp import DEFAULT_NAMESPACE
from thumbtrio.brokers.bodies import decode, encode, grouped
from thumbtrio.brokers.policy import DEFAULT_POLICY, QueuePolicy
from thumbtrio.brokers.rabbitmq import backlog
from thumbtrio.brokers.rabbitmq.attachment import Attachment, attach
from thumbtrio.brokers.rabbitmq.connection import Channel, Connection, open_connection
from thumbtrio.brokers.rabbitmq.dead_letters import Browse
from thumbtrio.brokers.rabbitmq.sender import Outgoing, Sender
from thumbtrio.brokers.rabbitmq.topology import Topology, binding_key, routing_keys
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, Event, utc_now
from thumbtrio.core.filters import Binding, FilterGroup, bindings
from thumbtrio.runtime.bridge import Bridge


class _Stream:
    def __init__(self, attachment: Attachment) -> None:
        self._receive = attachment.receive
        self._settle = attachment.settle

    async def receive(self) -> Delivery:
        message = await self._receive()
        return Delivery(message.tag, decode(message.body))

    async def settle(self, acks: Sequence[int] = (), nacks: Sequence[int] = ()) -> None:
        await self._settle(acks, nacks)


class RabbitBroker:
    def __init__(self, connection: Connection, sender: Sender, topology: Topology) -> None:
        self._connection = connection
        self._sender = sender
        self._topology = topology

    async def publish(
        self, events: Sequence[Event], *, together: bool = False
    ) -> Sequence[ServiceError | None]:
        groups = grouped(events, together)
        messages = [_outgoing(group) for group in groups]
        sent = iter(await self._sender.send([m for m in messages if isinstance(m, Outgoing)]))
        errors = [next(sent) if isinstance(message, Outgoing) else message for message in messages]
        if errors and errors[0] and all(errors):
            raise errors[0]
        return [error for error, group in zip(errors, groups, strict=True) for _ in group]

    async def ensure_queue(
        self, queue_id: str, filter_groups: Sequence[FilterGroup], *, durable: bool = True
    ) -> EnsuredQueue:
        topology = self._topology
        queue, exchange = topology.queue(queue_id), topology.queue_exchange(queue_id)

        async def create(channel: Channel) -> None:
            await channel.exchange_declare(topology.events, durable=True)
            await channel.exchange_declare(
                exchange, exchange_type="fanout", durable=True, auto_delete=True
            )
            await self._rebind(queue_id, frozenset(), bindings(filter_groups), channel)
            arguments = topology.queue_arguments(durable=durable)
            await channel.queue_declare(queue, durable=True, arguments=arguments)

        await self._ensure_dead_letters()
        created = not await self._connection.has_queue(queue)
        async with self._connection.channel() as channel:
            if created:
                await self._connection.call(create, channel)
            await self._connection.call(channel.queue_bind, queue, exchange)
        return EnsuredQueue(queue_id, created)

    async def update_queue(
        self, queue_id: str, current: Sequence[FilterGroup], new: Sequence[FilterGroup]
    ) -> None:
        await self._require(queue_id)
        async with self._connection.channel() as channel:
            old, wanted = bindings(current), bindings(new)
            await self._connection.call(self._rebind, queue_id, old, wanted, channel)

    async def delete_queue(self, queue_id: str) -> None:
        await self._require(queue_id)
        async with self._connection.channel() as channel:
            await self._connection.call(channel.queue_delete, self._topology.queue(queue_id))
            await self._connection.call(
                channel.exchange_delete, self._topology.queue_exchange(queue_id)
            )

    @asynccontextmanager
    async def consume(
        self, queue_id: str, *, prefetch: int | None = None
    ) -> AsyncIterator[DeliveryStream]:
        connection, topology = self._connection, self._topology
        window = prefetch or topology.policy.prefetch
        async with (
            attach(connection, topology.queue(queue_id), window) as attachment,
            backlog.answering_polls(connection, topology.backlog_polls, attachment),
        ):
            yield _Stream(attachment)

    @asynccontextmanager
    async def dead_letters(self) -> AsyncIterator[DeadLetterStream]:
        await self._ensure_dead_letters()
        connection, topology = self._connection, self._topology
        async with attach(connection, topology.dead_letters, Browse.WINDOW) as attachment:
            yield Browse(connection, attachment, topology)

    async def wait_backlog(self, queue_ids: Sequence[str], at_most: int) -> None:
        await backlog.wait_backlog(self._connection, self._topology, queue_ids, at_most)

    async def _require(self, queue_id: str) -> None:
        if not await self._connection.has_queue(self._topology.queue(queue_id)):
            raise ServiceError(Code.NOT_FOUND, f"Queue not found: {queue_id}")

    async def _ensure_dead_letters(self) -> None:
        # Declaring a queue again with other bounds is an error, so look first.
        name, arguments = self._topology.dead_letters, self._topology.dead_letter_arguments()
        present = await self._connection.has_queue(name)

        async def declare(channel: Channel) -> None:
            await channel.exchange_declare(name, exchange_type="fanout", durable=True)
            await channel.queue_declare(name, passive=present, durable=True, arguments=arguments)
            await channel.queue_bind(name, name)

        async with self._connection.channel() as channel:
            await self._connection.call(declare, channel)

    async def _rebind(
        self, queue_id: str, old: frozenset[Binding], new: frozenset[Binding], channel: Channel
    ) -> None:
        exchange, events = self._topology.queue_exchange(queue_id), self._topology.events
        for binding in new:
            await channel.exchange_bind(exchange, events, binding_key(binding))
        for binding in old - new:
            await channel.exchange_unbind(exchange, events, binding_key(binding))


def _outgoing(events: Sequence[Event]) -> Outgoing | ServiceError:
    try:
        body = encode(events, utc_now())
    except ServiceError as refusal:
        return refusal
    return Outgoing(routing_keys(events[0].event_type, events[0].resource_id), body)


@asynccontextmanager
async def open_rabbitmq(
    bridge: Bridge,
    url: str,
    namespace: str = DEFAULT_NAMESPACE,
    policy: QueuePolicy = DEFAULT_POLICY,
) -> AsyncIterator[MeteredBroker]:
    """Namespaces share no event, queue or dead letter. A queue keeps the policy that it began with.

    While RabbitMQ is down, calls and streams fail with UNAVAILABLE; the next call reconnects.
    """
    topology = Topology(namespace, policy)
    # Short of memory, RabbitMQ stops reading from publishers. Acks need a connection of their own.
    async with open_connection(bridge, url) as general, open_connection(bridge, url) as publishing:
        yield RabbitBroker(general, Sender(publishing, topology.events), topology)
