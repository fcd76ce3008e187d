"""The session's further streams, on every broker, in real time."""

import pytest
import trio

from tests.consumer.brokers import PROMISED, open_broker
from tests.consumer.workload import names, open_workload
from tests.fleet.conftest import rabbitmq  # noqa: F401
from tests.peers.base import Refusal
from tests.peers.together import Peers
from tests.rpc.conftest import eventually
from tests.service.running import ROOT, Deployment
from tests.support import picture
from thumbtrio import Outcome

pytestmark = pytest.mark.slow


@pytest.fixture(params=PROMISED)
def kind(request):
    return request.param


@pytest.fixture
def server(kind, request):
    return request.getfixturevalue("rabbitmq") if kind == "rabbitmq" else None


@pytest.fixture
async def workload(kind, tmp_path, server):
    async with open_broker(kind, tmp_path, server) as broker, open_workload(broker) as workload:
        yield workload


async def test_a_good_delivery_gets_past_before_any_bad_one_is_due(kind, workload):
    await workload.publish(*names("bad", count := PROMISED[kind][0]), "good")
    consumer = await workload.start(nack_delay=3600)
    await eventually(lambda: "good" in workload.finished)
    await eventually(lambda: consumer.statistics().set_aside == count)
    await workload.publish("good too")
    await eventually(lambda: "good too" in workload.finished)
    assert {len(times) for times in workload.attempts.values()} == {1}
    assert not consumer.statistics().totals.session_ends


async def test_an_outage_loses_nothing(kind, workload):
    async def succeed(name):
        return Outcome.DONE

    await workload.publish(*(work := names("work", 500 + 3 * PROMISED[kind][0])))
    consumer = await workload.start(nack_delay=1)
    await eventually(lambda: consumer.statistics().blocked)
    await eventually(lambda: max(map(len, workload.attempts.values())) >= 3)
    workload.handle = succeed
    await eventually(lambda: len(workload.finished) == len(work))
    if kind in ("sqlite", "rabbitmq"):
        with trio.fail_after(60):
            await workload.broker.wait_backlog(["q"], 0)
    assert await workload.dead_letters() == []


async def test_closing_many_streams_spends_few_attempts(kind, workload):
    await workload.publish(*names("bad", count := PROMISED[kind][0]))
    async with open_workload(workload.broker) as stopped:
        consumer = await stopped.start(nack_delay=3600)
        await eventually(lambda: consumer.statistics().set_aside == count)
        stopped.shutdown.set()
        await eventually(lambda: consumer.statistics().connected_at is None)
    consumer = await workload.start(nack_delay=0.01, max_held_nacks=count)
    await eventually(lambda: len(workload.attempts) == count)
    dead = []
    with trio.fail_after(120):
        while len(dead) < count:
            dead += await workload.dead_letters()
    assert min(map(len, workload.attempts.values())) >= 6


def test_a_worker_gets_past_a_hundred_unreadable_sources():
    def read_unless_bad(request, context):
        if "/bad" in request.resource_identity.encoded_identity:
            raise Refusal("INTERNAL", "I/O error")
        return read(request, context)

    with Peers() as peers, Deployment(peers, NACK_REDELIVERY_DELAY_SECS="3600") as deployment:
        read, peers.storage.Read = peers.storage.Read, read_unless_bad
        _, worker = deployment.both()
        for number in range(100):
            peers.storage.put(f"{ROOT}bad{number}.png", picture())
        deployment.convert("good.png")
        deployment.convert("later.png")
        assert deployment.queue("worker")["unsettled"] >= 190
        assert (deployment.queue("worker")["dead"], worker.status("/readyz")) == (0, 200)
        assert worker.stop() == 0
