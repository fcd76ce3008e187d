"""A whole deployment on virtual time, with everything going wrong. One seed, one history."""

import random
from contextlib import asynccontextmanager, suppress

import attrs
import trio
import trio.testing

from tests.simulation.chaos import Chaos, ExpiringToken
from thumbtrio import ConsumeSettings, Limits, ServiceError, Specification
from thumbtrio.api.thumbnails.requests import AssociateRequest
from thumbtrio.api.thumbnails.service import Thumbnails
from thumbtrio.brokers.policy import DEFAULT_POLICY
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.consumer import Consumer
from thumbtrio.core.addresses import Resource
from thumbtrio.core.events import storage_created, storage_deleted
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.feeder import Feeder
from thumbtrio.pipeline.layout import Layout, WritePolicy
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.scan import ScanCounts, Scanner
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.worker import Worker, verdict_of
from thumbtrio.records.association import Association
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.testing.rendering import FakeRenderer
from thumbtrio.testing.storage import MemoryStorage

ROOT = "mem://bucket/photos/"
SOURCES = [ROOT + name for name in ("a.jpg", "trips/b%20c.png", "a.png")]
BYSTANDER = ROOT + "contract.pdf"
CONTENTS = [b"cat", b"cat#retagged", b"dog", b"fox", b"corrupt"]
SPECIFICATIONS = [Specification(256, 256), Specification(512, 512)]
MIRRORED = Layout(PathTemplate.mirroring(ROOT, ROOT + ".thumbs/"), SPECIFICATIONS, exclusive=True)
BESIDE = "{resource_path}/.thumbs/{width}x{height}/{resource_filename}.auto.{output_encoding}"
OMNIVERSE = Layout(PathTemplate.parse(BESIDE), SPECIFICATIONS)
RECORDS = "mem://records/all/"
QUEUES = Queues([ROOT])


def simulate(seed):
    """Returns the world at rest."""
    # Trio shuffles its tasks with this generator, in an order that only this flag makes repeatable.
    runner = trio._core._run
    before, runner._ALLOW_DETERMINISTIC_SCHEDULING = runner._ALLOW_DETERMINISTIC_SCHEDULING, True
    runner._r.seed(seed)
    random.seed(seed)
    try:
        world = World(seed)
        trio.run(world.run, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        runner._ALLOW_DETERMINISTIC_SCHEDULING = before
    return world


class World:
    """`place` is where it runs: see the branches in `_open_records`, `_stores` and `_worker`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.place = self.random.choice(["folder", "fleet", "omniverse"])
        self.lossy = self.place != "omniverse" and self.random.random() < 0.3
        self.storage = MemoryStorage(content_identities=self.random.random() < 0.5)
        self.layout = OMNIVERSE if self.place == "omniverse" else MIRRORED
        self.bucket = MemoryStorage(content_identities=True)
        self.stormy = True
        self.trouble = self.random.choice([0, 0.01, 0.05])
        self.truth = {BYSTANDER: b"not ours"}
        self.history, self.violations = [], []
        self.worker_queue_was_deleted = False

    async def run(self):
        self.storage.put(BYSTANDER, self.truth[BYSTANDER])
        async with (
            open_sqlite_broker(None, DEFAULT_POLICY.unbounded()) as self.broker,
            self._open_records() as self.records,
            trio.open_nursery() as processes,
        ):
            await self.broker.ensure_queue(QUEUES.storage_id, QUEUES.storage_filters)
            await self.broker.ensure_queue(QUEUES.worker_id, QUEUES.worker_filters)
            roles = [self._worker, self._worker, self._orchestrator, self._orchestrator]
            for number, role in enumerate(roles[: self.random.randint(3, 4)]):
                processes.start_soon(self._keep_running, number, role)
            await self._use_storage()
            await trio.sleep(self.random.choice([0, 5, 100]))
            self.stormy = False
            await self._come_to_rest()
            if self.lossy:
                await self._reconcile()
                await self._come_to_rest()
            self.entries = {source: await self.records.find(source) for source in SOURCES}
            self.failures = {source: await self.records.find_failures(source) for source in SOURCES}
            processes.cancel_scope.cancel()

    @asynccontextmanager
    async def _open_records(self):
        if self.place == "fleet":
            yield BucketLedger(self.bucket, RECORDS, ROOT)
        else:
            async with open_sqlite_ledger(None) as ledger:
                yield ledger

    async def _use_storage(self):
        async with trio.open_nursery() as notifications:
            for _ in range(self.random.randint(4, 16)):
                await trio.sleep(self.random.choice([0, 0.1, 0.5, 1, 2, 20]) * self.random.random())
                address = self.random.choice(SOURCES[: self.random.randint(1, 3)])
                event = self._change(address)
                for _ in range(self.random.choice([0, 1, 2] if self.lossy else [1, 1, 2])):
                    notifications.start_soon(self._notify, event)
                if self.random.random() < 0.1:
                    await self._meddle(address)

    def _change(self, address):
        if self.random.random() < 0.35:
            self.truth.pop(address, None)
            self.storage.objects.pop(address, None)
            return storage_deleted(address)
        self.truth[address] = self.random.choice(CONTENTS)
        return storage_created(address, self.storage.put(address, self.truth[address]).identity)

    async def _notify(self, event):
        await trio.sleep(self.random.choice([0, 0, 1, 30]) * self.random.random())
        await self.broker.publish([event])

    async def _meddle(self, address):
        if self.place == "omniverse" and address in self.truth:
            # Any caller of the API can claim that we generated somebody else's file.
            claim = Association.generated(
                Resource(address, "s"), Resource(BYSTANDER, "t"), SPECIFICATIONS[0]
            )
            await self.records.add(claim)
        elif self.lossy:
            queue_id = self.random.choice(QUEUES.ids)
            self.worker_queue_was_deleted |= queue_id == QUEUES.worker_id
            with suppress(ServiceError):
                await self.broker.delete_queue(queue_id)

    async def _come_to_rest(self):
        with trio.fail_after(24 * 3600):
            await self.broker.wait_backlog(QUEUES.ids, 0)
        await trio.sleep(200)  # For consumers to put back a deleted queue.

    async def _reconcile(self):
        scanner = Scanner(
            sources=self.storage,
            outputs=self.storage,
            ledger=self.records,
            layout=self.layout,
            eligibility=Eligibility(self.layout.template),
            verdict_of=verdict_of(Limits()),
        )
        await scanner.scan(ROOT, Feeder(self.broker, QUEUES).feed, ScanCounts())

    async def _keep_running(self, number, role):
        """One process, restarted after each crash or shutdown."""
        while True:
            token = ExpiringToken(self)
            chaos = Chaos(self, number, token)
            settings = ConsumeSettings(
                nack_delay=self.random.choice([1, 60]),
                max_held_nacks=self.random.choice([1, 10]),
                cleanup_timeout=self.random.choice([0.5, 30]),
            )
            broker = chaos.wrap(self.broker)
            subscription = role(chaos, broker).subscription(QUEUES)
            consumer = Consumer(
                broker, subscription, settings, credentials=token, shutdown=chaos.shutdown
            )
            with chaos.life, suppress(ServiceError):
                await consumer.run()
            await trio.sleep(self.random.random() * 3)

    def _stores(self, chaos):
        storage, records = chaos.wrap(self.storage), self.records
        if self.place == "fleet":  # Its records are several calls to storage, and each can fail.
            records = BucketLedger(chaos.wrap(self.bucket), RECORDS, ROOT)
        else:
            records = chaos.wrap(records)
        ledger = None if self.place == "omniverse" else records
        return Stores(sources=storage, outputs=storage, associations=records, ledger=ledger)

    def _worker(self, chaos, broker):
        stores, layout = self._stores(chaos), self.layout
        if self.place == "omniverse":  # A worker there has no template, and associates by RPC.
            api = _ThroughTheApi(self._orchestrator(chaos, broker), self.records)
            stores, layout = attrs.evolve(stores, associations=chaos.wrap(api)), None
        renderer = chaos.wrap(FakeRenderer(seconds=self.random.random()))
        return Worker(stores=stores, renderer=renderer, write_policy=WritePolicy([ROOT], layout))

    def _orchestrator(self, chaos, broker):
        # The Notification API delivers a source's jobs one by one.
        publisher = _OneByOne(broker) if self.place == "omniverse" else broker
        return Orchestrator(
            layout=self.layout,
            eligibility=Eligibility(self.layout.template),
            stores=self._stores(chaos),
            publisher=publisher,
        )


class _ThroughTheApi:
    """The Thumbnail API without its wire. Its own calls to storage can fail too."""

    def __init__(self, orchestrator, records):
        self.find, self.remove = records.find, records.remove
        self._stores = orchestrator.stores
        self._api = Thumbnails(
            orchestrator=orchestrator, prefixes=[ROOT], verifier=None, stores_for=None
        )

    async def add(self, association):
        request = AssociateRequest.read(association.associated_event().message)
        await self._api.associate(self._stores, request, retire=False)


@attrs.frozen
class _OneByOne:
    broker: object

    async def publish(self, events, *, together):
        return await self.broker.publish(events)
