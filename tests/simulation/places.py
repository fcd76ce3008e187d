"""The three places to run the pipeline, each as the processes that make it up."""

import functools
import json
import math
from contextlib import asynccontextmanager, nullcontext

import attrs
import trio

from tests.peers.associations import MemoryAssociations
from tests.simulation.clips import ClipRenderer
from thumbtrio import Specification
from thumbtrio.api.thumbnails.requests import AssociateRequest
from thumbtrio.api.thumbnails.service import Thumbnails
from thumbtrio.consumer import Consumer
from thumbtrio.core.addresses import Resource
from thumbtrio.core.events import storage_created, storage_deleted
from thumbtrio.core.variant import Variant
from thumbtrio.mirror import wiring
from thumbtrio.mirror.fleet import run_worker
from thumbtrio.mirror.locations import Locations
from thumbtrio.mirror.mirror import SHARED_LEDGER, open_storages
from thumbtrio.mirror.schemes import Location, Scheme
from thumbtrio.mirror.settings import (
    FleetWorkerSettings,
    MirrorSettings,
    WatchSettings,
    WorkSettings,
)
from thumbtrio.mirror.status import run_status
from thumbtrio.mirror.sync import run_sync
from thumbtrio.mirror.watch import run_watch
from thumbtrio.pipeline.caller import Caller
from thumbtrio.pipeline.eligibility import ALL_EXTENSIONS, Eligibility
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.worker import Worker
from thumbtrio.records.associated import AssociatedRecords
from thumbtrio.records.association import Association
from thumbtrio.records.bucket import BucketLedger

ROOT, OUT = "mem://bucket/photos/", "mem://bucket/photos/.thumbs/"
VARIANTS = [Variant(Specification(256, 256)), Variant(Specification(512, 512))]
BESIDE = "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
RESCAN = 300


class Folder:
    """One `watch`, with its queue and its records in SQLite."""

    prefetch, longest_wait = 64, 5
    queues = wiring.QUEUES
    layout = Layout(PathTemplate.mirroring(ROOT, OUT), VARIANTS, exclusive=True)
    broker_url = None

    def __init__(self, world):
        self.world, self.records = world, world.ledger
        self.watchers, self.told = [], []

    def roles(self):
        return [self.watch]

    async def notify(self, event):
        for changes in self.watchers:
            changes.send_nowait([event.resource_id])

    async def meddle(self, address, victim):
        pass

    async def heal(self, process):
        """What the manual says to do after jobs were lost."""
        async with self._storages(process) as storages:
            settings = MirrorSettings(work=self._work(), prune=True)
            await run_sync(storages, settings, trio.Event(), wiring=self._wiring(process))

    async def status(self, process):
        async with self._storages(process) as storages:
            return await run_status(storages, MirrorSettings())

    async def watch(self, process):
        async def listener(notice):
            self.told.append(json.loads(notice.body))

        mirror = MirrorSettings(work=self._work())
        await run_watch(
            lambda: self._storages(process),
            WatchSettings(mirror=mirror, rescan=RESCAN, consume=process.settings),
            process.shutdown,
            listener=None if self.broker_url else listener,
            wiring=self._wiring(process),
        )

    def _work(self):
        return WorkSettings(jobs=1, broker=self.broker_url)

    def _storages(self, process):
        scheme = _Memory(self, process.wrap(self.world.storage), is_on_disk=not self.broker_url)
        source, out = (Location(scheme, root.rstrip("/"), root) for root in (ROOT, OUT))
        state = _State(process.wrap(self.world.ledger), process.wrap(self.world.broker))
        return open_storages(Locations(source, out, state), clock=trio.current_time)

    def _wiring(self, process):
        renderer = process.wrap(ClipRenderer(seconds=self.world.random.random()))
        return functools.partial(
            wiring.Wiring,
            open_renderer=lambda *_: nullcontext(renderer),
            open_fleet_broker=lambda *_: nullcontext(process.wrap(self.world.broker)),
        )


class Fleet(Folder):
    """A `watch` and workers on one broker. Their records are objects, and each call can fail."""

    broker_url = "amqp://simulated/"

    def __init__(self, world):
        super().__init__(world)
        self.records = BucketLedger(world.storage, OUT + SHARED_LEDGER, ROOT)

    def roles(self):
        return [self.watch, self.worker, self.worker][: self.world.random.randint(2, 3)]

    async def worker(self, process):
        settings = FleetWorkerSettings(storage=ROOT, work=self._work(), consume=process.settings)
        async with self._storages(process) as storages:
            await run_worker(storages, settings, process.shutdown, wiring=self._wiring(process))


@attrs.define
class _Memory(Scheme):
    _place: Folder
    _storage: object
    is_on_disk: bool
    poll_interval = 100

    async def open_source(self, where, shared, allow_empty):
        return self._storage

    async def open_output(self, where, shared):
        return self._storage

    @asynccontextmanager
    async def watch(self, where, matters):
        send, changes = trio.open_memory_channel(math.inf)
        self._place.watchers.append(send)
        try:
            yield changes
        finally:
            self._place.watchers.remove(send)


@attrs.frozen
class _State:
    """The SQLite databases, in memory. They outlive the process, as files would."""

    _ledger: object
    _broker: object

    def locked(self):
        return nullcontext()

    async def has_records(self):
        return True

    def open_ledger(self, read_only):
        return nullcontext(self._ledger)

    def open_broker(self, name, policy):
        return nullcontext(self._broker)


class Omniverse:
    """Orchestrators, and workers that have no template and associate through the API."""

    prefetch, longest_wait = 20, 30
    queues = Queues([ROOT])
    layout = Layout(PathTemplate.parse(BESIDE), VARIANTS)

    def __init__(self, world):
        self.world, self.metadata = world, MemoryAssociations()
        self.records = AssociatedRecords(self.metadata)

    def roles(self):
        roles = [self.worker, self.worker, self.serve, self.serve]
        return roles[: self.world.random.randint(3, 4)]

    async def notify(self, event):
        await self.world.broker.publish([event])

    async def meddle(self, address, victim):
        """Any caller of the API can claim that we generated somebody else's file."""
        target, blob = Resource(address, "s"), Resource(victim, "t")
        await self.metadata.add(Association.generated(target, blob, VARIANTS[0].specification))

    async def heal(self, process):
        """Storage's events come again, as when dead letters are replayed."""
        for address in self.world.sources:
            source = await self.world.storage.stat(address)
            await self.notify(
                storage_created(address, source.identity) if source else storage_deleted(address)
            )

    async def serve(self, process):
        await self._consume(process, self._orchestrator(process))

    async def worker(self, process):
        api = _ThroughTheApi(self._orchestrator(process), self._caller(process), self.metadata)
        stores = Caller.over(process.wrap(self.world.storage), process.wrap(api), None).stores
        renderer = process.wrap(ClipRenderer(seconds=self.world.random.random()))
        await self._consume(
            process, Worker(stores=stores, renderer=renderer, policy=WritePolicy([ROOT]))
        )

    async def _consume(self, process, role):
        await Consumer(
            _NotificationApi(process.wrap(self.world.broker)),
            role.subscription(self.queues),
            process.settings,
            credentials=process.token,
            shutdown=process.shutdown,
        ).run()

    def _caller(self, process):
        return Caller.over(process.wrap(self.world.storage), process.wrap(self.metadata), None)

    def _orchestrator(self, process):
        return Orchestrator(
            layout=self.layout,
            eligibility=Eligibility(self.layout.template, ALL_EXTENSIONS),
            stores=self._caller(process).stores,
            publisher=_NotificationApi(process.wrap(self.world.broker)),
        )


class _ThroughTheApi:
    """The Thumbnail API without its wire. Its own calls to storage can fail too."""

    def __init__(self, orchestrator, caller, metadata):
        self.find, self.remove = metadata.find, metadata.remove
        self.back_reference, self._caller = metadata.back_reference, caller
        self._api = Thumbnails(
            orchestrator=orchestrator, prefixes=[ROOT], verifier=None, stores_for=None
        )

    async def add(self, association):
        request = AssociateRequest.read(association.associated_event().message)
        await self._api.associate(self._caller, request, retire=False)


class _NotificationApi:
    """It delivers a source's jobs one by one, and lets no consumer choose its window."""

    def __init__(self, broker):
        self._broker, self.ensure_queue = broker, broker.ensure_queue

    async def publish(self, events, *, together):
        return await self._broker.publish(events)

    def consume(self, queue_id, prefetch=None):
        return self._broker.consume(queue_id)
