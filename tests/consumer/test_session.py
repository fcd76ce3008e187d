import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.consumer.script import HANG
from thumbtrio import Code


async def test_a_delivery_is_acknowledged_when_its_handler_ends(script, autojump_clock):
    await script.start()
    script.stream.deliver("done 5", "skip 2", None)
    await trio.sleep(10)
    assert (script.stream.acks, script.stream.nacks) == ({1: 5, 2: 2, 3: 0}, {})


async def test_ready_settlements_share_a_message(script, autojump_clock):
    await script.start()
    script.stream.deliver(*(f"done 5#{n}" for n in range(50)))
    await trio.sleep(10)
    assert len(script.stream.acks) == 50
    assert len(script.stream.messages) == 1


@pytest.mark.parametrize(("settings", "permits"), [({}, 100), ({"max_concurrent": 3}, 3)])
async def test_at_saturation_the_stream_is_not_read(
    script, autojump_clock, caplog, settings, permits
):
    await script.start(**settings)
    script.stream.deliver(*(f"done 5#{n}" for n in range(permits - 1)))
    await trio.sleep(1)
    assert "[BACKPRESSURE]" not in caplog.text
    script.stream.deliver("done 5#last permit", "done 5#one too many")
    await trio.sleep(1)
    assert script.stream.received == permits
    assert "[BACKPRESSURE]" in caplog.text
    await trio.sleep(10)
    assert script.stream.acks[permits + 1] == 10


@pytest.mark.parametrize("name", ["retry", "raise"])
@pytest.mark.parametrize(("settings", "delay"), [({}, 60), ({"nack_delay": 7}, 7)])
async def test_a_failure_is_nacked_on_time_even_at_saturation(
    script, autojump_clock, name, settings, delay
):
    await script.start(max_concurrent=1, **settings)
    script.stream.deliver(name, "done 1000")
    await trio.sleep(100)
    assert script.stream.nacks == {1: delay}
    assert len(script.streams) == 1


@pytest.mark.parametrize(("settings", "bound"), [({}, 10), ({"max_held_nacks": 2}, 2)])
async def test_past_the_bound_a_failure_is_nacked_at_once(script, autojump_clock, settings, bound):
    await script.start(**settings)
    script.stream.deliver(*(f"retry 1#{n}" for n in range(bound + 3)))
    await trio.sleep(100)
    assert sorted(script.stream.nacks.values()) == [1] * 3 + [61] * bound


async def test_an_early_redelivery_is_not_handled(script, autojump_clock, caplog):
    await script.start()
    script.stream.deliver("retry")
    await trio.sleep(20)
    script.stream.deliver("retry")
    await trio.sleep(41)
    script.stream.deliver("retry")
    await trio.sleep(1)
    assert script.handled == [(0, "retry"), (61, "retry")]
    assert script.stream.nacks == {1: 60, 2: 60}
    assert "[NACK] 'retry' came back before it was due" in caplog.text


@pytest.mark.parametrize(("settings", "limit"), [({}, 5), ({"early_redelivery_limit": 2}, 2)])
async def test_early_redeliveries_in_a_row_recycle_the_session(
    script, autojump_clock, caplog, settings, limit
):
    await script.start(**settings)
    for _ in range(limit):
        script.stream.deliver("retry")
        await trio.sleep(1)
    assert "[CIRCUIT_BREAKER]" not in caplog.text
    script.stream.deliver("retry")
    await trio.sleep(1)
    assert "[CIRCUIT_BREAKER]" in caplog.text
    assert script.opened == [0, limit]
    assert script.streams[0].nacks == dict.fromkeys(range(1, limit + 2), limit)
    script.stream.deliver("retry")
    await trio.sleep(1)
    assert len(script.handled) == 1  # The new session still knows when it is due.


@pytest.mark.parametrize(("idle", "attempts"), [(3500, 1), (3700, 2)])
async def test_a_key_is_forgotten_after_an_idle_hour(script, autojump_clock, idle, attempts):
    await script.start(nack_delay=10_000)
    script.stream.deliver("retry")
    await trio.sleep(idle)
    script.stream.deliver("retry")
    await trio.sleep(1)
    assert len(script.handled) == attempts


async def test_a_quiet_stream_stays_open_and_reports_itself(script, autojump_clock, caplog):
    await script.start(nack_delay=10_000)
    await trio.sleep(100)
    script.stream.deliver("skip", "retry", "done 10000")
    await trio.sleep(850)
    reports = [record.message for record in caplog.records if "[STATS]" in record.message]
    assert len(reports) == 3
    assert reports[0] == (
        "[STATS] queue=q total=3 filtered=1 permits=1/100 pending=0 stream_age=300s "
        "unacknowledged=2 deferred=1 since_last_delivery=200s"
    )
    assert script.opened == [0]


@pytest.mark.parametrize(("settings", "timeout"), [({}, 30), ({"cleanup_timeout": 8}, 8)])
async def test_shutdown_stops_reading_then_drains_then_flushes(
    script, autojump_clock, settings, timeout
):
    await script.start(**settings)
    script.stream.deliver("retry", "done 5", "done 999")
    await trio.sleep(1)
    script.shutdown.set()
    await trio.sleep(1)
    script.stream.deliver("done")
    await trio.sleep(100)
    assert script.stream.received == 3
    assert (script.stream.acks, script.stream.nacks) == ({2: 5}, {1: 1 + timeout})
    assert script.returned_at == script.stream.closed_at == 1 + timeout


async def test_an_idle_shutdown_is_immediate(script, autojump_clock):
    await script.start()
    script.stream.deliver("retry")
    await trio.sleep(1)
    script.shutdown.set()
    await wait_all_tasks_blocked()
    assert (script.returned_at, script.stream.nacks) == (1, {1: 1})


async def test_shutdown_abandons_a_connection_attempt(script, autojump_clock):
    script.on_open = [HANG]
    await script.start()
    script.shutdown.set()
    await wait_all_tasks_blocked()
    assert script.returned_at == 0


async def test_the_flush_has_two_seconds(script, autojump_clock):
    await script.start()
    script.stream.on_settle = HANG
    script.stream.deliver("retry")
    await trio.sleep(1)
    script.shutdown.set()
    await trio.sleep(100)
    assert script.returned_at == 3


async def test_cancellation_still_flushes(script, autojump_clock, caplog):
    async with trio.open_nursery() as script.nursery:
        await script.start()
        script.stream.deliver("retry", "done 999")
        await trio.sleep(1)
        script.nursery.cancel_scope.cancel()
    assert (script.stream.acks, script.stream.nacks) == ({}, {1: 1})
    assert "[RECONNECT]" not in caplog.text


async def test_work_of_an_ended_session_is_never_settled_on_the_next(script, autojump_clock):
    await script.start()
    script.stream.deliver("done 20")
    await trio.sleep(1)
    script.stream.end(Code.UNAVAILABLE)
    await trio.sleep(100)
    assert [stream.messages for stream in script.streams] == [[], []]
