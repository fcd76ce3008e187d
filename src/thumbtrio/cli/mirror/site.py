"""The whole pipeline in one process: a broker, a ledger, a render pool and both consumers."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from thumbtrio.associations import Ledger
from thumbtrio.associations.sqlite import open_sqlite_ledger
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.cli.mirror.places import LEDGER_FILE, QUEUE_FILE, Stored
from thumbtrio.cli.mirror.settings import MirrorSettings
from thumbtrio.consumer import Consumer, ConsumeSettings
from thumbtrio.pipeline.announcer import open_announcer
from thumbtrio.pipeline.eligibility import ALL_EXTENSIONS, Eligibility
from thumbtrio.pipeline.exclusions import Exclusions
from thumbtrio.pipeline.feeder import Feeder
from thumbtrio.pipeline.layout import Layout, Territory
from thumbtrio.pipeline.observer import Observer
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.reconcile import Census, Reconciler
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.worker import Worker
from thumbtrio.rendering import open_render_pool
from thumbtrio.tasks import ungrouped


@attrs.frozen
class Site:
    stored: Stored
    reconciler: Reconciler
    feeder: Feeder
    consumers: Sequence[Consumer]

    async def scan(self, census: Census, prefix: str | None = None) -> None:
        await self.reconciler.scan(
            prefix or self.stored.places.source.root, self.feeder.feed, census
        )

    async def wait_idle(self) -> None:
        await self.feeder.broker.wait_backlog(self.feeder.queues.ids, 0)


def reconciler_for(stored: Stored, ledger: Ledger) -> Reconciler:
    source, out, marker = stored.places.source.root, stored.places.out.root, stored.marker
    template = PathTemplate.mirroring(source, out)
    return Reconciler(
        sources=stored.sources,
        outputs=stored.outputs,
        ledger=ledger,
        layout=Layout(template, marker.specifications, exclusive=True),
        eligibility=Eligibility(
            template, ALL_EXTENSIONS, excludes=Exclusions(source, marker.excludes)
        ),
        verdict_of=marker.verdict_of,
        allow_empty=stored.allow_empty,
    )


def prefetch_for(settings: MirrorSettings) -> int:
    """Enough for every process to have work waiting, and for commits to be shared widely."""
    return max(64, 4 * settings.processes)


@asynccontextmanager
async def open_site(
    stored: Stored,
    settings: MirrorSettings,
    consume: ConsumeSettings,
    *,
    attempts: int,
    observer: Observer,
) -> AsyncIterator[Site]:
    """Both consumers run for as long as the block does, and drain when it ends."""
    state, queues = stored.places.state, Queues([stored.places.source.root])
    policy = QueuePolicy(
        prefetch=prefetch_for(settings),
        delivery_limit=attempts - 1,
        message_ttl=None,
        idle_expiry=None,
        ack_timeout=None,
    )
    consume = attrs.evolve(consume, max_concurrent=max(consume.max_concurrent, policy.prefetch + 1))
    async with (
        open_sqlite_ledger(state / LEDGER_FILE) as ledger,
        # Whatever a power cut takes from the queue, the scan at the next start finds again.
        open_sqlite_broker(state / QUEUE_FILE, policy, sync_to_disk=False) as broker,
        open_announcer(broker) as announce,
        open_render_pool(settings.processes, settings.limits) as renderer,
    ):
        reconciler = reconciler_for(stored, ledger)
        stores = Stores(
            sources=stored.sources,
            outputs=stored.outputs,
            associations=ledger,
            ledger=ledger,
            announce=announce,
        )
        worker = Worker(
            stores=stores,
            renderer=renderer,
            territory=Territory(queues.prefixes, reconciler.layout),
            read_ahead=policy.prefetch,
            observer=observer,
        )
        orchestrator = Orchestrator(
            layout=reconciler.layout,
            eligibility=reconciler.eligibility,
            stores=stores,
            publisher=broker,
            observer=observer,
        )
        drain = trio.Event()
        # The worker's queue must exist before the orchestrator publishes to it.
        consumers = [
            Consumer(broker, role.subscription(queues), consume, shutdown=drain)
            for role in (worker, orchestrator)
        ]
        with ungrouped():
            async with trio.open_nursery() as nursery:
                for consumer in consumers:
                    await nursery.start(consumer.run)
                yield Site(stored, reconciler, Feeder(broker, queues), consumers)
                drain.set()
