"""The whole pipeline in one process: a broker, a render pool and both consumers."""

import logging
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import attrs
import trio

from thumbtrio.brokers import MeteredBroker
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.consumer import Consumer, ConsumeSettings, Subscription
from thumbtrio.core.errors import ServiceError
from thumbtrio.mirror import changes
from thumbtrio.mirror.changes import Listener, Notice
from thumbtrio.mirror.databases import EVENTS_FILE, QUEUE_FILE
from thumbtrio.mirror.mirror import Mirror
from thumbtrio.mirror.settings import MirrorSettings, WorkSettings
from thumbtrio.pipeline.feeder import Feeder
from thumbtrio.pipeline.observer import UNOBSERVED, Observer
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.stores import Change, Stores
from thumbtrio.pipeline.worker import Worker
from thumbtrio.rendering import open_render_pool
from thumbtrio.rendering.protocol import Limits, Renderer
from thumbtrio.runtime.tasks import ungrouped

if TYPE_CHECKING:
    from thumbtrio.mirror.webhook import Receiver, Webhook

log = logging.getLogger(__name__)

WATCH_ATTEMPTS = 11

# The broker, or its namespace, is this deployment's alone. A filter on the root would only lose
# keys such as `root//a.jpg`.
QUEUES = Queues(["/"])


@asynccontextmanager
async def _open_rabbitmq(
    mirror: Mirror, url: str, policy: QueuePolicy
) -> AsyncIterator[MeteredBroker]:
    from thumbtrio.brokers.rabbitmq import open_rabbitmq

    bridge = await mirror.storages.connections.bridge()
    async with open_rabbitmq(bridge, url, mirror.namespace, policy) as broker:
        yield broker


@attrs.frozen(kw_only=True)
class Wiring:
    """How one process runs the pipeline. `listener` hears of every change, in a fleet too."""

    work: WorkSettings
    consume: ConsumeSettings
    attempts: int = WATCH_ATTEMPTS
    observer: Observer = UNOBSERVED
    listener: Listener | None = None
    receiver: "Receiver | None" = None
    serves_requests: bool = False  # Then it has a worker even with --jobs 0.
    open_renderer: Callable[[int, Limits], AbstractAsyncContextManager[Renderer]] = open_render_pool
    open_fleet_broker: Callable[
        [Mirror, str, QueuePolicy], AbstractAsyncContextManager[MeteredBroker]
    ] = _open_rabbitmq

    def prefetch(self, mirror: Mirror) -> int:
        """Enough for every process to have work waiting, and for commits to be shared widely."""
        each = max(mirror.source.scheme.prefetch, mirror.out.scheme.prefetch)
        return max(64, each * self.work.processes)

    def open_broker(
        self, mirror: Mirror, file: str = QUEUE_FILE
    ) -> AbstractAsyncContextManager[MeteredBroker]:
        # The feeder bounds the queues, and work waits for however long it takes.
        policy = QueuePolicy(prefetch=self.prefetch(mirror))
        if file == EVENTS_FILE:
            policy = policy.unbounded()
        else:
            # A fleet's queue keeps the limit that it began with, whichever command comes first.
            limit = (WATCH_ATTEMPTS if self.work.broker else self.attempts) - 1
            policy = attrs.evolve(
                policy, delivery_limit=limit, message_ttl=None, idle_expiry=None, ack_timeout=None
            )
        if self.work.broker:
            return self.open_fleet_broker(mirror, self.work.broker, policy)
        return mirror.storages.locations.state.open_broker(file, policy)

    def stores(
        self, mirror: Mirror, broker: MeteredBroker, webhook: "Webhook | None" = None
    ) -> Stores:
        """A fleet's changes all go to its broker, since a worker cannot know who listens."""
        storages = mirror.storages
        publisher = broker if self.work.broker else webhook and webhook.broker
        listener = None if self.work.broker else self.listener

        async def notify(change: Change) -> None:
            notice = Notice.of(change, storages.locations)
            if publisher:
                for error in filter(None, await publisher.publish([notice.to_event()])):
                    raise error
            if listener:
                await listener(notice)

        return Stores(
            sources=storages.sources,
            outputs=storages.outputs,
            records=mirror.ledger,
            ledger=mirror.ledger,
            notify=notify if publisher or listener else None,
        )

    @asynccontextmanager
    async def open_worker(
        self, mirror: Mirror, stores: Stores, policy: WritePolicy
    ) -> AsyncIterator[Worker]:
        async with self.open_renderer(self.work.processes or 1, self.work.limits) as renderer:
            yield Worker(
                stores=stores,
                renderer=renderer,
                policy=policy,
                read_ahead=self.prefetch(mirror),
                observer=self.observer,
                retry_delay=self.consume.nack_delay,
                clock=mirror.storages.clock,
            )

    @asynccontextmanager
    async def consuming(
        self, mirror: Mirror, broker: MeteredBroker, roles: Sequence[Subscription]
    ) -> AsyncIterator[Sequence[Consumer]]:
        """The consumers run for as long as the block does, and drain when it ends."""
        drain, permits = (
            trio.Event(),
            max(self.consume.max_concurrent, 3 * self.prefetch(mirror) // 2),
        )
        settings = attrs.evolve(self.consume, max_concurrent=permits)
        consumers = [Consumer(broker, role, settings, shutdown=drain) for role in roles]
        with ungrouped():
            async with trio.open_nursery() as nursery:
                for consumer in consumers:
                    await nursery.start(consumer.run)
                yield consumers
                drain.set()


@attrs.frozen
class Pipeline:
    mirror: Mirror
    feeder: Feeder
    scan_feeder: Feeder  # Under `watch`. It queues little, so that a change waits behind little.
    consumers: Sequence[Consumer]
    webhook: "Webhook | None"
    listener_queues: Sequence[str]
    worker: Worker | None

    async def wait_idle(self) -> None:
        """Until every delivery is settled for good, and the listener has heard of it."""
        await self.feeder.broker.wait_backlog(QUEUES.ids, 0)
        if self.listener_queues:
            await self.feeder.broker.wait_backlog(self.listener_queues, 0)


def receiver_of(settings: MirrorSettings) -> "Receiver | None":
    """Raises UsageError."""
    if not settings.webhook:
        return None
    from thumbtrio.mirror.webhook import Receiver  # httpx is slow to import.

    return Receiver.parse(settings.webhook, settings.webhook_secret)


@asynccontextmanager
async def open_pipeline(mirror: Mirror, wiring: Wiring) -> AsyncIterator[Pipeline]:
    fleet = bool(wiring.work.broker)
    async with AsyncExitStack() as stack:
        enter, webhook, listener_queues = stack.enter_async_context, None, []
        broker = await enter(wiring.open_broker(mirror))
        # A queue must exist before anything is published to it.
        await broker.ensure_queue(QUEUES.worker_id, QUEUES.worker_filters)
        if fleet:
            log.info("[FLEET] The namespace in RabbitMQ is %s", mirror.namespace)
        if fleet and wiring.listener:
            listener_queues.append(await enter(_listening(mirror, wiring, broker, wiring.listener)))
        if wiring.receiver:
            from thumbtrio.mirror.webhook import open_webhook

            events = await enter(wiring.open_broker(mirror, EVENTS_FILE))
            webhook = await enter(open_webhook(events, wiring.receiver))
        stores = wiring.stores(mirror, broker, webhook)
        orchestrator = Orchestrator(
            layout=mirror.layout,
            eligibility=mirror.eligibility,
            stores=stores,
            publisher=broker,
            observer=wiring.observer,
        )
        roles = [orchestrator.subscription(QUEUES)]
        worker = None
        if wiring.work.processes or wiring.serves_requests:
            worker = await enter(wiring.open_worker(mirror, stores, mirror.policy))
            roles += [worker.subscription(QUEUES)] if wiring.work.processes else []
        consumers = await enter(wiring.consuming(mirror, broker, roles))
        if fleet:  # A window wider than all its workers hold, and time for a broker's restart.
            feeder = scan_feeder = Feeder(broker, QUEUES, window=50_000, attempts=8)
        else:
            feeder = Feeder(broker, QUEUES, set_aside=lambda: _set_aside(consumers))
            scan_feeder = attrs.evolve(feeder, window=wiring.prefetch(mirror))
        yield Pipeline(mirror, feeder, scan_feeder, consumers, webhook, listener_queues, worker)


@asynccontextmanager
async def _listening(
    mirror: Mirror, wiring: Wiring, broker: MeteredBroker, listener: Listener
) -> AsyncIterator[str]:
    """Hears a fleet's changes, through a queue that expires if this process is killed."""
    queue_id = f"changes-{secrets.token_hex(8)}"
    await broker.ensure_queue(queue_id, changes.FILTERS, durable=False)
    async with wiring.consuming(mirror, broker, [changes.listening(queue_id, listener)]):
        yield queue_id
    with suppress(ServiceError):
        await broker.delete_queue(queue_id)


def _set_aside(consumers: Sequence[Consumer]) -> int:
    return sum(consumer.statistics().set_aside for consumer in consumers)
