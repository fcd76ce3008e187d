"""Deliveries that always fail delay no other, and get their attempts at the usual pace."""

import itertools

import pytest
import trio

from tests.consumer.workload import failing_in, ignore_prefetch, in_memory, names
from thumbtrio import Outcome
from thumbtrio.telemetry import Monitor

slow = pytest.mark.slow


@pytest.mark.parametrize("latency", [0, 0.2])
@pytest.mark.parametrize(
    ("count", "prefetch"), [(15, 64), (64, 64), (100, 20), pytest.param(1000, 64, marks=slow)]
)
async def test_a_good_delivery_never_waits_for_bad_ones(autojump_clock, count, prefetch, latency):
    async with in_memory(failing_in(latency), prefetch=prefetch) as workload:
        if prefetch == 20:
            ignore_prefetch(workload.broker)
        await workload.publish(*names("bad", count))
        await workload.start()
        assert await workload.seconds_for("good") < 5
        for name, pause in zip(names("good", 12), itertools.cycle([58, 1, 1, 200])):
            await trio.sleep(pause)
            assert await workload.seconds_for(name) < 1


async def test_bad_deliveries_leave_a_whole_window_for_good_ones(autojump_clock):
    async with in_memory(failing_in(1), prefetch=20) as workload:
        ignore_prefetch(workload.broker)
        await workload.start()
        for name in names("bad", 39):
            await workload.publish(name)
            await trio.sleep(1)
        await workload.publish(*names("good", 20))
        await trio.sleep(1.5)
        assert len(workload.finished) == 20


async def test_slow_retries_leave_the_permits_to_first_attempts(autojump_clock):
    async def handle(name):
        if name.startswith("good"):
            return Outcome.DONE
        await trio.sleep(30 if len(workload.attempts[name]) > 1 else 0)
        return Outcome.RETRY

    async with in_memory(handle) as workload:
        await workload.publish(*names("bad", 500))
        consumer = await workload.start()
        for name in names("good", 60):
            await trio.sleep(60.5)
            assert await workload.seconds_for(name) == 0
            assert consumer.statistics().handling <= 10
        # They queued for longer than the broker's 30 minutes, which would have ended a stream.
        assert not consumer.statistics().totals.session_ends


@pytest.mark.parametrize("count", [1, 10, 11, 100])
@pytest.mark.parametrize("permits", [1, 100])
async def test_every_delivery_is_an_attempt_and_they_are_a_delay_apart(
    autojump_clock, count, permits
):
    async with in_memory() as workload:
        await workload.publish(*(bad := names("bad", count)))
        await workload.start(max_concurrent=permits)
        for name in names("good", 100):
            await workload.seconds_for(name)
            await trio.sleep(7)
        assert sorted(await workload.dead_letters()) == sorted(bad)
    for name in bad:
        gaps = [later - earlier for earlier, later in itertools.pairwise(workload.attempts[name])]
        assert len(gaps) == 10
        assert all(60 <= round(gap, 6) <= 67 for gap in gaps), gaps


@slow
async def test_with_every_nack_held_thousands_of_failures_end_in_seconds(autojump_clock):
    async with in_memory(delivery_limit=2) as workload:
        await workload.publish(*names("bad", 5000))
        await workload.start(nack_delay=1, max_held_nacks=10_000)
        await workload.broker.wait_backlog(["q"], 0)
        assert trio.current_time() < 15
        assert {len(times) for times in workload.attempts.values()} == {3}


async def test_a_consumer_is_not_ready_while_nothing_can_reach_it(autojump_clock):
    async def handle(name):
        return Outcome.DONE if trio.current_time() > 30 else Outcome.RETRY

    async with in_memory(handle, prefetch=20) as workload:
        ignore_prefetch(workload.broker)
        consumer = await workload.start()
        monitor = Monitor(workload.shutdown, consumers=[consumer])
        for kind, count, set_aside, ready in ("a", 479, 479, True), ("b", 50, 480, False):
            await workload.publish(*names(kind, count))
            await trio.sleep(1)
            assert (consumer.statistics().set_aside, monitor.ready()) == (set_aside, ready)
        await trio.sleep(70)
        assert (consumer.statistics().set_aside, monitor.ready()) == (0, True)


@pytest.mark.parametrize("count", [1, 100])
async def test_coalescing_keeps_one_delivery_for_each_key(autojump_clock, count):
    async with in_memory() as workload:
        consumer = await workload.start(coalesce=True)
        for _ in range(8):
            await workload.publish(*names("bad", count))
            await trio.sleep(1)
        assert consumer.statistics().set_aside == count
        with trio.fail_after(1):
            await workload.broker.wait_backlog(["q"], count)
        await trio.sleep(200)
        assert min(map(len, workload.attempts.values())) >= 2
        assert not consumer.statistics().totals.session_ends


async def test_coalescing_spares_what_arrives_during_an_attempt(script, autojump_clock):
    await script.start(coalesce=True)
    for pause in 61 + 5, 1, 1:
        script.stream.deliver("retry 5")
        await trio.sleep(pause)
    assert [time for time, _ in script.handled] == [0, 66, 67]
    assert script.stream.acks == {}


async def test_coalescing_keeps_the_newer_which_may_be_the_same_message(script, autojump_clock):
    await script.start(coalesce=True)
    for pause in 1, 100:
        script.stream.deliver("retry")
        await trio.sleep(pause)
    assert (script.stream.acks, script.stream.nacks) == ({1: 1}, {2: 60})


async def test_duplicates_do_not_use_up_their_attempts_on_the_circuit_breaker(autojump_clock):
    async with in_memory() as workload:
        await workload.publish("bad")
        consumer = await workload.start()
        await trio.sleep(1)
        await workload.publish(*["bad"] * 7)
        await trio.sleep(50)
        assert consumer.statistics().totals.session_ends == {"recycle": 1}
        assert await workload.dead_letters() == []
