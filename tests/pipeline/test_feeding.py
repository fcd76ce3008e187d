import functools

import trio

import thumbtrio
from tests.pipeline.conftest import ROOT
from thumbtrio import Event
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.events import storage_deleted
from thumbtrio.pipeline.announcer import open_announcer
from thumbtrio.pipeline.feeder import Feeder
from thumbtrio.pipeline.queues import Queues
from thumbtrio.testing.faults import Faults


async def test_a_backlog_longer_than_the_queue_waits(autojump_clock):
    queues, handled, faults = Queues([ROOT]), [], Faults()
    addresses = [f"{ROOT}{number}" for number in range(500)]

    async def handle(delivery):
        await trio.sleep(1)
        handled.append(delivery.events[0].resource_id)

    async with (
        open_sqlite_broker(None, QueuePolicy(max_length=40)) as broker,
        trio.open_nursery() as nursery,
    ):
        await nursery.start(
            functools.partial(
                thumbtrio.consume, broker, queues.storage_id, queues.storage_filters, handle
            )
        )
        faults.fail("publish", times=2)
        await Feeder(faults.wrap(broker), queues, window=40).feed(
            [*map(storage_deleted, addresses)]
        )
        await broker.wait_backlog(queues.ids, 0)
        nursery.cancel_scope.cancel()
    assert sorted(handled) == sorted(addresses)


async def test_announcements_never_fail_the_work_and_are_flushed(autojump_clock, caplog):
    published, faults = [], Faults()

    class Publisher:
        async def publish(self, events):
            published.extend(event.event_type for event in events)
            return [None] * len(events)

    faults.fail("publish", times=1)
    faults.delay("publish", 1)
    async with open_announcer(faults.wrap(Publisher())) as announce:
        announce(Event("lost", {}))
        await trio.sleep(5)
        announce(Event("last", {}))
    assert published == ["last"]
    assert "Could not publish 1 association events" in caplog.text
