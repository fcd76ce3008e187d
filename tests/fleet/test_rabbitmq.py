import logging
import uuid

import pytest
import trio

from tests.fleet.servers import HOST, PASSWORD, free_ports
from thumbtrio import Client
from thumbtrio.brokers import Action
from thumbtrio.brokers.amqp import amqp_url
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.rabbitmq import open_rabbitmq, sender
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.testing.conformance.broker import BrokerSuite

EVERYTHING = [FilterGroup.below("thing")]


def thing(number, resource_id="/r"):
    return Event("thing", {"number": number}, resource_id)


async def numbers(broker, count, queue_id="q"):
    async with broker.consume(queue_id) as stream:
        deliveries = [await stream.receive() for _ in range(count)]
        await stream.settle([delivery.tag for delivery in deliveries])
    return sorted(delivery.events[0].message["number"] for delivery in deliveries)


@pytest.fixture
def namespace():
    return uuid.uuid4().hex


@pytest.fixture
def policy():
    return QueuePolicy()


@pytest.fixture
async def broker(rabbitmq, bridge, namespace, policy):
    async with open_rabbitmq(bridge, rabbitmq.url, namespace, policy) as broker:
        yield broker


class TestRabbitMQ(BrokerSuite):
    pass


async def test_namespaces_share_nothing(rabbitmq, bridge, broker):
    async with open_rabbitmq(bridge, rabbitmq.url, "other") as other:
        for each in [broker, other]:
            assert (await each.ensure_queue("q", EVERYTHING)).created
        for number, each in enumerate([broker, other]):
            await each.publish([thing(number)])
        assert (await numbers(broker, 1), await numbers(other, 1)) == ([0], [1])
        await broker.wait_backlog(["q"], 0)


async def test_filters_are_exact_at_any_depth_and_ids_may_be_any_text(broker):
    deep, queue_id = "/d" * 500, "é ~#%/*"
    await broker.ensure_queue(queue_id, [FilterGroup.below("thing", deep + "/a")])
    await broker.publish([thing(0, deep + "/b/x"), thing(1, deep + "/a/x")])
    assert await numbers(broker, 1, queue_id) == [1]


async def test_a_queue_outlives_a_change_of_policy(rabbitmq, bridge, namespace, broker):
    await broker.ensure_queue("q", EVERYTHING)
    async with open_rabbitmq(bridge, rabbitmq.url, namespace, QueuePolicy().unbounded()) as other:
        assert not (await other.ensure_queue("q", EVERYTHING)).created


async def test_a_backlog_lasts_while_another_process_holds_work(
    rabbitmq, bridge, namespace, broker
):
    """One message hops between two queues, and is nearly always held by some consumer."""
    hops, queues = 300, ["a", "b"]
    reached = 0

    async def pass_on(other, queue_id):
        nonlocal reached
        async with other.consume(queue_id) as stream:
            while True:
                delivery = await stream.receive()
                reached = delivery.events[0].message["number"]
                if reached < hops:
                    await other.publish([thing(reached + 1, queues[reached % 2])])
                await stream.settle([delivery.tag])

    for queue_id in queues:
        await broker.ensure_queue(queue_id, [FilterGroup.below("thing", queue_id)])
    await broker.publish([thing(0, "a")])
    async with open_rabbitmq(bridge, rabbitmq.url, namespace) as other, trio.open_nursery() as n:
        for queue_id in queues * 2:
            n.start_soon(pass_on, other, queue_id)
        await broker.wait_backlog(queues, 0)
        assert reached == hops
        # Consumers that paused for the backlog poll resume.
        await broker.publish([thing(hops + 1, "a")])
        while reached == hops:
            await trio.sleep(0.01)
        n.cancel_scope.cancel()


async def test_neither_a_restart_nor_a_crash_loses_anything(rabbitmq, broker, caplog):
    caplog.set_level(logging.DEBUG)
    await broker.ensure_queue("q", EVERYTHING)
    # In this order: RabbitMQ 4.2 does not recover a queue that it made just before a crash.
    for end in [rabbitmq.stop, rabbitmq.kill]:
        async with broker.consume("q") as stream:
            await broker.publish([thing(number) for number in range(10)])
            for _ in range(10):
                await stream.receive()
            await trio.to_thread.run_sync(end)
            try:
                for call in [stream.receive, lambda: broker.publish([thing(-1)])]:
                    with pytest.raises(ServiceError) as caught:
                        await call()
                    assert caught.value.code is Code.UNAVAILABLE
                    assert PASSWORD not in caught.value.message
            finally:
                await trio.to_thread.run_sync(rabbitmq.start)
        assert await numbers(broker, 10) == list(range(10))
    assert PASSWORD not in caplog.text


async def test_a_later_format_is_refused_and_left_in_the_queue(broker, monkeypatch):
    await broker.ensure_queue("q", EVERYTHING)
    with monkeypatch.context() as later:
        later.setattr(sender, "_FORMAT", "thumbtrio.v2")
        await broker.publish([thing(1)])
    with pytest.raises(ServiceError, match=r"thumbtrio\.v2.*upgrade thumbtrio"):
        await numbers(broker, 1)
    monkeypatch.setattr(sender, "_FORMAT", "thumbtrio.v2")
    assert await numbers(broker, 1) == [1]


async def test_a_browse_shows_each_of_many_dead_letters_once(rabbitmq, bridge, namespace):
    async with open_rabbitmq(bridge, rabbitmq.url, namespace, QueuePolicy(max_length=1)) as broker:
        client = Client(broker)
        await client.create_queue("q", EVERYTHING)
        await client.publish(*map(thing, range(1001)))
        assert await numbers(broker, 1) == [1000]
        for wanted in range(1000), range(1, 1000, 2):
            seen = []
            async with broker.dead_letters() as letters:
                for _ in wanted:
                    letter = await letters.receive()
                    seen.append(letter.events[0].message["number"])
                    await letters.act(letter.tag, Action.LEAVE if seen[-1] % 2 else Action.DISCARD)
                with trio.move_on_after(0.3):
                    seen.append(await letters.receive())
            assert sorted(seen) == list(wanted)


async def test_tls_verifies_the_server(rabbitmq, bridge, namespace):
    async with open_rabbitmq(
        bridge, f"{rabbitmq.tls_url}?cafile={rabbitmq.ca_file}", namespace
    ) as b:
        assert (await b.ensure_queue("q", EVERYTHING)).created
    async with open_rabbitmq(bridge, rabbitmq.tls_url, namespace) as broker:
        with pytest.raises(ServiceError, match="CERTIFICATE_VERIFY_FAILED"):
            await broker.ensure_queue("q", EVERYTHING)


async def test_refusals_name_the_cause_but_not_the_password(rabbitmq, bridge):
    [closed_port] = free_ports(1)
    for url, code, cause in [
        (rabbitmq.url.replace(PASSWORD, PASSWORD * 2), Code.UNAUTHENTICATED, "ACCESS_REFUSED"),
        (rabbitmq.url + "nowhere", Code.PERMISSION_DENIED, "nowhere"),
        (f"amqp://u:{PASSWORD}@{HOST}:{closed_port}", Code.UNAVAILABLE, f"{HOST}:{closed_port}"),
    ]:
        async with open_rabbitmq(bridge, url) as broker:
            with pytest.raises(ServiceError, match=cause) as caught:
                await broker.ensure_queue("q", EVERYTHING)
        assert caught.value.code is code
        assert PASSWORD not in caught.value.message


@pytest.mark.parametrize(
    "text", ["amqp://u:hunter/2@h", "amqp://u:123#hunter@h", "amqp://u:1?hunter@h", "u:hunter@h"]
)
def test_a_bad_url_is_refused_without_being_repeated(text):
    with pytest.raises(ValueError, match="expected amqp://") as caught:
        amqp_url(text)
    assert "hunter" not in str(caught.value)
