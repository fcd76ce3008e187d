"""`backfill`: its pacing on virtual time, and the command against the peers."""

import json

import attrs
import pytest
import trio

from tests.peers.associations import MemoryAssociations
from tests.rpc.conftest import raises
from tests.service.running import ROOT, SETTINGS, thumbnail_of
from tests.support import eventually, picture
from thumbtrio.core.errors import Code
from thumbtrio.core.events import Delivery
from thumbtrio.core.specification import Specification
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.backfill import Backfill
from thumbtrio.pipeline.caller import Caller
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.pipeline.window import Window
from thumbtrio.pipeline.worker import Worker
from thumbtrio.testing.faults import Faults
from thumbtrio.testing.rendering import FakeRenderer
from thumbtrio.testing.storage import MemoryStorage

WINDOW, PATIENCE = 10, 30
TEMPLATE = PathTemplate.parse(SETTINGS["THUMBNAIL_PATH_TEMPLATE"])


@attrs.define
class World:
    """A queue whose depth can be seen, and one worker that takes 10 s a file."""

    associations: MemoryAssociations = attrs.field(factory=MemoryAssociations)
    storage: MemoryStorage = attrs.field(factory=MemoryStorage)
    faults: Faults = attrs.field(factory=Faults)
    queue: list = attrs.field(factory=list)
    deepest: int = 0
    published: int = 0

    def put(self, count, content=b"picture"):
        for _ in range(count):
            self.storage.put(f"{ROOT}{len(self.storage.objects)}.jpg", content)

    async def publish(self, events, together):
        self.queue += events
        self.published += len(events)
        self.deepest = max(self.deepest, len(self.queue))
        return [None] * len(events)

    async def work(self):
        stores = Caller.over(self.storage, self.associations, None).stores
        worker = Worker(stores=stores, renderer=FakeRenderer(10), policy=WritePolicy([ROOT]))
        while True:
            await trio.sleep(0.1)
            while self.queue:
                await worker.handle(Delivery(1, (self.queue.pop(0),)))

    async def backfill(self, patience=PATIENCE):
        storage = self.faults.wrap(self.storage)
        orchestrator = Orchestrator(
            layout=Layout(TEMPLATE, [Variant(Specification(64, 64))]),
            eligibility=Eligibility(TEMPLATE),
            stores=Caller.over(storage, self.associations, None).stores,
            publisher=self.faults.wrap(self),
        )
        window = Window(WINDOW, patience)
        run = Backfill(orchestrator=orchestrator, prefixes=[ROOT], window=window)
        await run.run([ROOT])
        return dict(+run.counts), run.failures


@pytest.fixture
def world():
    return World()


async def test_a_slow_worker_is_neither_flooded_nor_given_up_on(world, nursery, autojump_clock):
    world.put(50)
    nursery.start_soon(world.work)
    assert await world.backfill() == ({"generated": 50}, {})
    assert (world.deepest, world.published) == (WINDOW, 50)


async def test_with_no_worker_it_stops_at_one_window(world, autojump_clock):
    world.put(50)
    with raises(Code.DEADLINE_EXCEEDED, "Is a worker running"):
        await world.backfill()
    assert world.published == WINDOW


async def test_bad_files_are_named_and_do_not_use_up_the_window(world, nursery, autojump_clock):
    for _ in range(WINDOW + 2):
        world.put(1, b"corrupt"), world.put(3)
    nursery.start_soon(world.work)
    counts, failures = await world.backfill(patience=120)  # Bad files can come in a row.
    assert counts == {"generated": 36}
    assert set(failures) == {f"{ROOT}{number}.jpg" for number in range(0, 48, 4)}


async def test_a_second_run_queues_only_what_the_first_left(world, nursery, autojump_clock):
    world.put(50)
    nursery.start_soon(world.work)
    with trio.move_on_after(200):
        await world.backfill()
    await trio.sleep(200)
    done = world.published
    assert 0 < done < 50
    assert await world.backfill() == ({"generated": 50 - done, "unchanged": done}, {})
    assert world.published == 50


async def test_a_file_deleted_while_it_waits_is_no_failure(world, nursery, autojump_clock):
    async def delete():
        await trio.sleep(1)
        world.storage.objects.clear()

    world.put(1)
    nursery.start_soon(delete)
    assert await world.backfill() == ({"skipped": 1}, {})


async def test_a_blip_is_ridden_out_and_an_outage_ends_the_run(world, nursery, autojump_clock):
    world.put(150)
    nursery.start_soon(world.work)
    world.faults.fail("publish")
    with raises(Code.UNAVAILABLE, "cannot queue jobs"):
        await world.backfill()
    world.faults.fail("publish", times=3)
    assert await world.backfill() == ({"generated": 150}, {})
    world.faults.fail("stat")
    with raises(Code.UNAVAILABLE, "storage keeps failing"):
        await world.backfill()


@pytest.mark.slow
def test_the_command_makes_up_for_every_lost_event(deployment, peers):
    def backfill(*args):
        command = deployment.start("backfill", "--json", *args)
        return command.wait(), {name: n for name, n in json.loads(command.stdout).items() if n}

    storage = peers.storage
    deployment.both()
    for name in "kept.png", "changed.png", "deleted.png", "bare.png":
        deployment.convert(name)
    deployment.wait_idle()
    storage.announce = lambda *_: None
    storage.put(ROOT + "changed.png", picture("blue"))
    storage.put(ROOT + "deep/new.png", picture())
    storage.put(ROOT + "notes.txt", b"")
    storage.remove(ROOT + "deleted.png")
    storage.remove(thumbnail_of("bare.png", 512))
    entry = next(iter(deployment.entries(ROOT + "kept.png").values()))
    entry["thumbnail"]["resource_identity"] = "long gone"
    storage.set_metadata(ROOT + "kept.png", "thumbnail_256x256_PNG_stale", entry)

    before, found = storage.addresses(), {"unchanged": 1, "removed": 1, "skipped": 1}
    assert backfill("--dry-run") == (1, {"pending": 3, **found})
    assert (storage.addresses(), len(deployment.entries(ROOT + "kept.png"))) == (before, 3)

    assert backfill(ROOT, ROOT + "deep") == (0, {"generated": 3, **found})
    sources = "kept.png", "changed.png", "bare.png", "deep/new.png"
    made = {thumbnail_of(name, side) for name in sources for side in (256, 512)}
    assert {address for address in storage.addresses() if "/.thumbs/" in address} == made
    eventually(lambda: all(len(deployment.entries(ROOT + name)) == 2 for name in sources))
    assert not deployment.entries(ROOT + "deleted.png")


@pytest.mark.slow
def test_jobs_wait_for_the_first_worker_and_sigterm_says_how_to_go_on(deployment, peers):
    for number in range(5):
        peers.storage.put(f"{ROOT}{number}.png", picture())
    backfill = deployment.start("backfill", "--window=2")
    eventually(lambda: (deployment.queue("worker") or {}).get("ready") == 4)
    assert (backfill.stop(), deployment.queue("worker")["ready"]) == (1, 4)
    assert "run again" in backfill.stderr
