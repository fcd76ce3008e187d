"""The retry budget, against the real broker at its defaults: prefetch 20, and 11 deliveries."""

import functools
from collections import Counter

import pytest
import trio

import thumbtrio
from thumbtrio import Event, FilterGroup, Outcome
from thumbtrio.brokers.sqlite import open_sqlite_broker


async def work_off(names, handle, seconds):
    """Returns when each name was acknowledged."""
    finished = {}

    async def handler(delivery):
        name = delivery.events[0].message["name"]
        if (outcome := await handle(name)) is not Outcome.RETRY:
            finished[name] = trio.current_time()
        return outcome

    async with open_sqlite_broker(None) as broker, trio.open_nursery() as nursery:
        consume = functools.partial(thumbtrio.consume, broker, "q", [FilterGroup("t")], handler)
        await nursery.start(consume)
        await broker.publish([Event("t", {"name": name}) for name in names])
        await trio.sleep(seconds)
        nursery.cancel_scope.cancel()
    return finished


@pytest.mark.parametrize("backlog", [1, 10, 11, 15, 20, 21, 500])
@pytest.mark.parametrize("latency", [0, 0.05, 30])
async def test_a_five_minute_outage_loses_nothing(autojump_clock, backlog, latency):
    names = [f"{kind} {n}" for n in range(backlog) for kind in ("work", "skip")]
    attempts = Counter()

    async def handle(name):
        if name.startswith("skip"):
            return Outcome.SKIPPED
        if trio.current_time() > 300:
            return Outcome.DONE
        attempts[name] += 1
        await trio.sleep(latency)
        return Outcome.RETRY

    assert (await work_off(names, handle, seconds=420)).keys() == set(names)
    assert max(attempts.values()) <= 6


@pytest.mark.parametrize("latency", [0, 0.05])
async def test_failing_messages_do_not_hold_up_healthy_ones(autojump_clock, latency):
    healthy = [f"healthy {n}" for n in range(200)]

    async def handle(name):
        await trio.sleep(latency)
        return Outcome.DONE if name in healthy else Outcome.RETRY

    finished = await work_off([f"failing {n}" for n in range(15)] + healthy, handle, seconds=15)
    assert finished.keys() == set(healthy)


async def test_an_outage_admits_one_delivery_at_a_time_until_a_success(script, autojump_clock):
    await script.start(max_held_nacks=1, nack_delay=1000)
    script.stream.deliver("retry#held")
    await trio.sleep(10)
    script.stream.deliver("retry 1#a", "skip 1", "retry 1#b")
    await trio.sleep(10)
    starts = [time for time, _ in script.handled[1:]]
    assert starts[0] == 10
    assert starts[1] >= 11
    assert 12 < starts[2] < 13  # Some failure came before it, and so a backoff.
    script.stream.deliver("done 1#probe")
    await trio.sleep(0.5)
    script.stream.deliver("done 1#x", "done 1#y")
    await trio.sleep(10)
    assert [time for time, _ in script.handled[4:]] == [20, 21, 21]
