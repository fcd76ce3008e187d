"""The retry budget in an outage, against the embedded broker, which allows 11 deliveries."""

from collections import Counter

import pytest
import trio

from tests.consumer.workload import ignore_prefetch, in_memory, names
from thumbtrio import Outcome

slow = pytest.mark.slow


def down_for(seconds, latency=0.05, then=Outcome.DONE):
    async def handle(name):
        if name.startswith("skip"):
            return Outcome.SKIPPED
        outcome = then if trio.current_time() > seconds else Outcome.RETRY
        await trio.sleep(latency)
        return outcome

    return handle


@pytest.mark.parametrize("backlog", [1, 10, 11, 15, 20, 21, 300, pytest.param(3500, marks=slow)])
@pytest.mark.parametrize("latency", [0, 0.05, 30])
async def test_a_five_minute_outage_loses_nothing_and_ends_promptly(
    autojump_clock, backlog, latency
):
    work = [f"{kind} {number}" for number in range(backlog) for kind in ("work", "skip")]

    async def handle(name):
        if name.startswith("work") and trio.current_time() > 300:
            return Outcome.DONE
        return await down_for(300, latency)(name)

    async with in_memory(handle, prefetch=20) as workload:
        await workload.publish(*work)
        await workload.start()
        await trio.sleep(300 + 60 + latency + 1)
        assert workload.finished.keys() == set(work)
        assert max(map(len, workload.attempts.values())) <= 7


@pytest.mark.parametrize("backlog", [45, 300])
async def test_a_fleet_does_not_pass_failures_around_until_they_die(autojump_clock, backlog):
    async with in_memory(down_for(300), prefetch=20) as workload:
        ignore_prefetch(workload.broker)
        for _ in range(4):
            await workload.start()
        await workload.publish(*names("work", backlog))
        await trio.sleep(430)
        assert len(workload.finished) == backlog


async def test_an_outage_ends_even_if_the_work_turns_out_to_be_done(autojump_clock):
    async with in_memory(down_for(1000, then=Outcome.SKIPPED)) as workload:
        await workload.publish(*names("work", 100))
        await workload.start()
        await trio.sleep(1070)
        assert len(workload.finished) == 100


@slow
@pytest.mark.parametrize(("hours", "most_dead"), [(1, 0), (6, 1200)])
async def test_a_long_outage_costs_little_of_a_large_backlog(autojump_clock, hours, most_dead):
    async with in_memory(down_for(hours * 3600), prefetch=20) as workload:
        ignore_prefetch(workload.broker)
        await workload.publish(*names("work", 6000))
        consumer = await workload.start()
        await trio.sleep(hours * 3600 + 90)
        assert len(workload.finished) >= 6000 - most_dead
        assert not consumer.statistics().totals.session_ends


async def test_in_an_outage_retries_are_single_probes_until_their_latest_time(autojump_clock):
    async with in_memory(down_for(10_000, latency=0)) as workload:
        await workload.publish(*names("work", 100))
        await workload.start(max_held_nacks=1)
        await trio.sleep(179)
        assert 9 <= Counter(map(len, workload.attempts.values()))[2] <= 15
        await trio.sleep(2)
        assert min(map(len, workload.attempts.values())) == 2


async def test_a_new_failure_is_probed_before_old_ones(autojump_clock):
    async def handle(name):
        recovered = name == "flaky" and len(workload.attempts[name]) > 1
        return Outcome.DONE if recovered else Outcome.RETRY

    async with in_memory(handle) as workload:
        await workload.publish(*names("bad", 100))
        await workload.start()
        await trio.sleep(2000)
        assert await workload.seconds_for("flaky") <= 120


async def test_retries_that_succeed_get_more_permits(autojump_clock):
    async with in_memory(down_for(30, latency=1)) as workload:
        await workload.publish(*names("work", 500))
        await workload.start()
        await trio.sleep(100)
        starts = Counter(int(times[-1]) for times in workload.attempts.values())
        assert len(workload.finished) == 500
        assert max(starts.values()) == 50
