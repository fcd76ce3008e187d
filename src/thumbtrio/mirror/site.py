"""The whole pipeline in one process: a broker, a ledger, a render pool and both consumers."""

import logging
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import attrs
import trio

from thumbtrio.brokers import MeteredBroker
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.consumer import Consumer, ConsumeSettings, Subscription
from thumbtrio.mirror.places import QUEUE_FILE, Places
from thumbtrio.mirror.settings import MirrorSettings, WorkSettings
from thumbtrio.mirror.stored import Stored
from thumbtrio.pipeline.announcer import open_announcer
from thumbtrio.pipeline.eligibility import ALL_EXTENSIONS, Eligibility
from thumbtrio.pipeline.exclusions import Exclusions
from thumbtrio.pipeline.feeder import Feeder
from thumbtrio.pipeline.layout import Layout, WritePolicy
from thumbtrio.pipeline.observer import Observer
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.scan import Scanner
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.worker import Worker
from thumbtrio.records import Ledger
from thumbtrio.rendering import open_render_pool
from thumbtrio.runtime.tasks import ungrouped

log = logging.getLogger(__name__)

SYNC_ATTEMPTS, WATCH_ATTEMPTS = 3, 11

# The broker, or its namespace, is this deployment's alone. A filter on the root would only lose
# keys such as `root//a.jpg`.
QUEUES = Queues(["/"])

_A_THUMBNAIL = re.compile(r"/\d+x\d+/.*(?:\.\w+|~[0-9a-f]{32})\.(?:webp|jpeg|png|gif)\Z")


@attrs.frozen
class Site:
    stored: Stored
    scanner: Scanner
    feeder: Feeder
    consumers: Sequence[Consumer]

    def matters(self, address: str) -> bool:
        """Whether a change there can bear on any thumbnail."""
        eligibility = self.scanner.eligibility
        if eligibility.excludes and eligibility.excludes(address):
            return False
        return address.endswith("/") or not eligibility.address_refusal(address)

    async def wait_idle(self) -> None:
        await self.feeder.broker.wait_backlog(QUEUES.ids, 0)


def template_for(stored: Stored) -> PathTemplate:
    return PathTemplate.mirroring(stored.places.source.root, stored.places.out.root)


def reconciler_for(stored: Stored, ledger: Ledger) -> Scanner:
    template, marker = template_for(stored), stored.marker
    return Scanner(
        sources=stored.sources,
        outputs=stored.outputs,
        ledger=ledger,
        layout=Layout(template, marker.specifications, exclusive=True),
        eligibility=Eligibility(template, ALL_EXTENSIONS, excludes=_exclusions(stored)),
        verdict_of=marker.verdict_of,
        allow_empty=stored.allow_empty,
    )


def _exclusions(stored: Stored) -> Callable[[str], bool]:
    source, out = stored.places.source, stored.places.out
    excludes = Exclusions(source.root, stored.marker.excludes)
    if source.folder:
        return excludes  # The folder's storage stays out of whatever has a marker.
    # A notification comes with no sight of a marker, so other thumbnails are known by their keys.
    return lambda address: (
        excludes(address)
        or address.startswith(out.root)
        or bool(_A_THUMBNAIL.search(address, len(source.root) - 1))
    )


def prefetch_for(places: Places, work: WorkSettings) -> int:
    """Enough for every process to have work waiting, and for commits to be shared widely.

    In a bucket, a source spends ten round trips outside its render process.
    """
    return max(64, (32 if places.has_bucket else 4) * work.processes)


def open_broker(
    stored: Stored, work: WorkSettings, attempts: int = WATCH_ATTEMPTS
) -> AbstractAsyncContextManager[MeteredBroker]:
    # The feeder bounds the queues, and work waits for however long it takes.
    policy = QueuePolicy(
        prefetch=prefetch_for(stored.places, work),
        delivery_limit=attempts - 1,
        message_ttl=None,
        idle_expiry=None,
        ack_timeout=None,
    )
    if work.broker and stored.bridge:
        from thumbtrio.brokers.rabbitmq import open_rabbitmq

        # A queue keeps the limit that it began with, whichever command comes first.
        policy = attrs.evolve(policy, delivery_limit=WATCH_ATTEMPTS - 1)
        log.info("[FLEET] The namespace in RabbitMQ is %s", stored.namespace)
        return open_rabbitmq(stored.bridge, work.broker, stored.namespace, policy)
    # Whatever a power cut takes from the queue, the scan at the next start finds again.
    return open_sqlite_broker(stored.places.state / QUEUE_FILE, policy, sync_to_disk=False)


@asynccontextmanager
async def open_stores(stored: Stored, broker: MeteredBroker) -> AsyncIterator[Stores]:
    async with stored.open_ledger() as ledger, open_announcer(broker) as announce:
        yield Stores(
            sources=stored.sources,
            outputs=stored.outputs,
            associations=ledger,
            ledger=ledger,
            announce=announce,
        )


@asynccontextmanager
async def open_worker(
    stored: Stored, work: WorkSettings, stores: Stores, layout: Layout, observer: Observer
) -> AsyncIterator[Subscription]:
    async with open_render_pool(work.processes, work.limits) as renderer:
        yield Worker(
            stores=stores,
            renderer=renderer,
            write_policy=WritePolicy([stored.places.source.root], layout),
            read_ahead=prefetch_for(stored.places, work),
            observer=observer,
        ).subscription(QUEUES)


@asynccontextmanager
async def consuming(
    broker: MeteredBroker, roles: Sequence[Subscription], settings: ConsumeSettings, prefetch: int
) -> AsyncIterator[Sequence[Consumer]]:
    """The consumers run for as long as the block does, and drain when it ends."""
    drain = trio.Event()
    settings = attrs.evolve(settings, max_concurrent=max(settings.max_concurrent, prefetch + 1))
    consumers = [Consumer(broker, role, settings, shutdown=drain) for role in roles]
    with ungrouped():
        async with trio.open_nursery() as nursery:
            for consumer in consumers:
                await nursery.start(consumer.run)
            yield consumers
            drain.set()


@asynccontextmanager
async def open_site(
    stored: Stored,
    settings: MirrorSettings,
    consume: ConsumeSettings,
    *,
    attempts: int,
    observer: Observer,
) -> AsyncIterator[Site]:
    work = settings.work
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        broker = await enter(open_broker(stored, work, attempts))
        stores = await enter(open_stores(stored, broker))
        assert stores.ledger
        scanner = reconciler_for(stored, stores.ledger)
        orchestrator = Orchestrator(
            layout=scanner.layout,
            eligibility=scanner.eligibility,
            stores=stores,
            publisher=broker,
            observer=observer,
        )
        roles = [orchestrator.subscription(QUEUES)]
        if work.processes:
            roles.append(await enter(open_worker(stored, work, stores, scanner.layout, observer)))
        # The workers' queue must exist before the orchestrator publishes to it.
        await broker.ensure_queue(QUEUES.worker_id, QUEUES.worker_filters)
        consumers = await enter(
            consuming(broker, roles, consume, prefetch_for(stored.places, work))
        )
        # A fleet needs a window wider than all its workers hold, and time for a broker's restart.
        feeder = Feeder(broker, QUEUES)
        if work.broker:
            feeder = attrs.evolve(feeder, window=50_000, attempts=8)
        yield Site(stored, scanner, feeder, consumers)
