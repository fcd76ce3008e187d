"""A whole deployment on virtual time, with everything going wrong. One seed, one history."""

import random
from contextlib import suppress

import trio
import trio.testing

from tests.simulation.chaos import Process
from tests.simulation.clips import clip
from tests.simulation.places import RESCAN, ROOT, VARIANTS, Fleet, Folder, Omniverse
from thumbtrio import Code, ServiceError, UsageError
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.addresses import Resource
from thumbtrio.core.events import storage_created, storage_deleted
from thumbtrio.pipeline.jobs import Job
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.runtime.tasks import ungrouped
from thumbtrio.testing.storage import MemoryStorage

SOURCES = [ROOT + name for name in ("a.jpg", "trips/b%20c.png", "a.png", "d.mp4", "e.mp4")]
BYSTANDERS = [ROOT + name for name in ("contract.odt", "banana.jpg.txt", ".old/a.jpg")]
CONTENTS = [b"cat", b"cat#retagged", b"dog", b"fox", b"corrupt", b"crash"]
UNREADABLE = ROOT + "unreadable/"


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


class _Storage(MemoryStorage):
    async def read(self, version, max_bytes):
        if version.address.startswith(UNREADABLE):
            raise ServiceError(Code.UNAVAILABLE, "input/output error")
        return await super().read(version, max_bytes)


class World:
    """A `lossy` world drops events, deletes queues, and refuses calls for good."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.kind = self.random.choice([Folder, Fleet, Omniverse])
        self.lossy = self.random.random() < 0.3
        self.storage = _Storage(content_identities=self.random.random() < 0.5)
        self.sources, self.truth = SOURCES, dict.fromkeys(BYSTANDERS, b"not ours")
        self._favoured = SOURCES if self.random.random() < 0.7 else SOURCES[::-1]
        self.stormy = self.slow = True
        self.trouble = self.random.choice([0, 0.01, 0.05])
        self.history, self.violations = [], []
        self.healthy_wait = 0

    async def run(self):
        policy = QueuePolicy(prefetch=self.kind.prefetch, message_ttl=None, idle_expiry=None)
        async with (
            open_sqlite_broker(None, policy) as self.broker,
            open_sqlite_ledger(None) as self.ledger,
        ):
            self.place = place = self.kind(self)
            await self._set_up()
            async with trio.open_nursery() as processes:
                for number, role in enumerate(place.roles()):
                    processes.start_soon(self._keep_running, number, role)
                await self._use_storage()
                await trio.sleep(self.random.choice([0, 5, 100]))
                self.stormy = False
                await self._come_to_rest()
                self.lost_jobs = self.lossy or await self._has_dead_letters()
                if self.lost_jobs:
                    await place.heal(Process(self, "heal"))
                    await self._come_to_rest()
                self.stored = dict(self.storage.objects)
                self.records = {source: await place.records.load(source) for source in SOURCES}
                if self.kind is not Omniverse:
                    self.status = await place.status(Process(self, "status"))
                if self.random.random() < 0.1:
                    await self._time_a_healthy_source()
                processes.cancel_scope.cancel()

    def destinations(self, source):
        return [self.place.layout.job(Resource(source), v).destination for v in VARIANTS]

    async def _set_up(self):
        if self.random.random() < 0.2:
            self.truth[self.destinations(SOURCES[1])[0]] = b"hand-made"
        for address, data in self.truth.items():
            self.storage.put(address, data)
        queues = self.place.queues
        await self.broker.ensure_queue(queues.storage_id, queues.storage_filters)
        await self.broker.ensure_queue(queues.worker_id, queues.worker_filters)

    async def _use_storage(self):
        async with trio.open_nursery() as notifications:
            for _ in range(self.random.randint(4, 16)):
                await trio.sleep(self.random.choice([0, 0.1, 0.5, 1, 2, 20]) * self.random.random())
                address = self.random.choice(self._favoured[: self.random.randint(1, len(SOURCES))])
                event = self._change(address)
                for _ in range(self.random.choice([0, 1, 2] if self.lossy else [1, 1, 2])):
                    notifications.start_soon(self._notify, event)
                if self.random.random() < 0.15:
                    await self._meddle(address)

    def _change(self, address):
        if self.random.random() < 0.35:
            self.truth.pop(address, None)
            self.storage.objects.pop(address, None)
            return storage_deleted(address)
        picture = self.random.choice(CONTENTS)
        self.truth[address] = clip(picture) if address.endswith(".mp4") else picture
        return self._upload(address, self.truth[address])

    def _upload(self, address, data):
        return storage_created(address, self.storage.put(address, data).identity)

    async def _notify(self, event):
        await trio.sleep(self.random.choice([0, 0, 1, 30]) * self.random.random())
        await self.place.notify(event)

    async def _meddle(self, address):
        victim = self.random.choice(BYSTANDERS)
        if address in self.truth:
            await self.place.meddle(address, victim)
        await self.broker.publish([Job(Resource(address, "s"), victim, VARIANTS[0]).to_event({})])
        if self.lossy:
            with suppress(ServiceError):
                await self.broker.delete_queue(self.random.choice(self.place.queues.ids))

    async def _come_to_rest(self):
        # Long enough for consumers to put back a deleted queue, and for a scan.
        for pause in (0, RESCAN + 100, 0):
            await trio.sleep(pause)
            with trio.fail_after(24 * 3600):
                await self.broker.wait_backlog(self.place.queues.ids, 0)

    async def _has_dead_letters(self):
        with trio.move_on_after(1):
            async with self.broker.dead_letters() as letters:
                return bool(await letters.receive())
        return False

    async def _time_a_healthy_source(self):
        """Behind more failing sources than a window holds, and beside a file that never rests."""

        async def never_rest():
            while True:
                await self.place.notify(self._upload(ROOT + "webcam.jpg", self.random.randbytes(8)))
                await trio.sleep(0.04)

        self.slow = False
        for number in range(150 if self.kind is not Omniverse else 50):
            await self.place.notify(self._upload(f"{UNREADABLE}{number}.jpg", b"%d" % number))
        await trio.sleep(self.random.choice([0, 10, 61, 130]))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(never_rest)
            await trio.sleep(self.random.choice([0, 4]))
            began = trio.current_time()
            await self.place.notify(self._upload(ROOT + "healthy.jpg", b"healthy"))
            with trio.move_on_after(2 * self.kind.longest_wait):
                while not {*self.destinations(ROOT + "healthy.jpg")} <= self.storage.objects.keys():
                    await trio.sleep(0.1)
            self.healthy_wait = trio.current_time() - began
            nursery.cancel_scope.cancel()

    async def _keep_running(self, number, role):
        """One process, restarted after each crash or shutdown."""
        while True:
            process = Process(self, number)
            with process.life, suppress(ServiceError, UsageError), ungrouped():
                await role(process)
            await trio.sleep(self.random.random() * 3)
