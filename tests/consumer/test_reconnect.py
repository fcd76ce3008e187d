"""One test for each way that a session can end."""

import pytest
import trio

from tests.consumer.script import HANG, assert_backoffs
from thumbtrio import Code, ServiceError
from thumbtrio.consumer import supervise


async def test_a_token_near_expiry_is_refreshed_at_the_next_tick(script, autojump_clock):
    await script.start()
    await trio.sleep(40)
    script.expiring = True
    await trio.sleep(100)
    assert (script.refreshed, script.opened) == ([60], [0, 60])


@pytest.mark.parametrize("refresh", [None, Code.UNAVAILABLE])
async def test_a_refresh_that_does_not_help_backs_off(script, autojump_clock, refresh):
    script.expiring, script.refresh_helps, script.on_refresh = True, False, [refresh]
    await script.start()
    await trio.sleep(40)
    assert_backoffs([30, script.opened[1]], [5])


async def test_only_a_repeated_rejection_backs_off(script, autojump_clock):
    script.on_open = [Code.UNAUTHENTICATED] * 2
    await script.start()
    await trio.sleep(100)
    assert script.opened[:2] == script.refreshed == [0, 0]
    assert_backoffs(script.opened[1:], [5])
    script.stream.end(Code.UNAUTHENTICATED)
    await trio.sleep(1)
    assert script.opened[3:] == [100]


async def test_a_nack_that_cannot_be_sent_recycles_at_once(script, autojump_clock):
    await script.start()
    script.stream.on_settle = Code.UNAVAILABLE
    script.stream.deliver("retry")
    await trio.sleep(100)
    assert script.opened == [0, 60]
    assert script.consumer.statistics().totals.session_ends == {"recycle": 1}


async def test_a_deleted_queue_is_created_again(script, autojump_clock):
    await script.start()
    await trio.sleep(10)
    script.stream.end(Code.NOT_FOUND)
    await trio.sleep(1)
    assert script.ensured == script.opened == [0, 10]


async def test_failing_to_create_it_again_names_the_queue_and_backs_off(
    script, autojump_clock, caplog
):
    await script.start(excused=True)
    script.on_ensure = [Code.PERMISSION_DENIED]
    script.stream.end(Code.NOT_FOUND)
    await trio.sleep(10)
    assert_backoffs(script.opened, [5])
    [error] = [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert "could not create queue q" in error


async def test_a_queue_that_stays_missing_is_no_busy_loop(script, autojump_clock):
    script.on_open = [Code.NOT_FOUND] * 3
    await script.start()
    await trio.sleep(100)
    assert_backoffs(script.opened, [0, 5, 10])


@pytest.mark.parametrize("code", [Code.UNAVAILABLE, Code.PERMISSION_DENIED, Code.INTERNAL])
async def test_any_other_end_logs_one_error_and_backs_off(script, autojump_clock, caplog, code):
    await script.start()
    script.stream.end(code)
    await trio.sleep(10)
    assert_backoffs(script.opened, [5])
    [error] = [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert error.startswith(f"[RECONNECT] Lost queue q: {code.name}")


async def test_a_connection_attempt_is_bounded(script, autojump_clock):
    script.on_open = [HANG]
    await script.start()
    await trio.sleep(200)
    assert_backoffs([90, script.opened[1]], [5])


@pytest.mark.parametrize(
    ("settings", "intervals"),
    [
        ({}, [5, 10, 20, 40, 60, 60]),
        ({"base_backoff": 1}, [1, 2, 4, 8, 16, 16]),
        ({"backoff_doublings": 1}, [5, 10, 10, 10, 10, 10]),
        ({"max_backoff": 8}, [5, 8, 8, 8, 8, 8]),
    ],
)
async def test_backoff_doubles_up_to_its_caps(script, autojump_clock, settings, intervals):
    script.on_open = [Code.UNAVAILABLE] * 6
    await script.start(**settings)
    await trio.sleep(1000)
    assert_backoffs(script.opened, intervals)
    script.stream.end(Code.UNAVAILABLE)
    await trio.sleep(100)
    assert_backoffs([1000, script.opened[-1]], intervals[:1])  # A healthy session restarts it.


@pytest.mark.parametrize(("settings", "warnings"), [({}, 2), ({"health_warning_interval": 4}, 6)])
async def test_a_long_outage_is_jittered_and_summarised(
    script, autojump_clock, caplog, settings, warnings
):
    script.on_open = [Code.UNAVAILABLE] * 25
    await script.start(backoff_doublings=0, **settings)
    await trio.sleep(1000)
    assert len({round(time % 2.5, 6) for time in script.opened}) > 20
    assert caplog.text.count("[HEALTH]") == warnings


async def test_after_a_crash_provisioning_failures_are_no_longer_fatal(script, autojump_clock):
    await script.start()
    script.on_ensure = [Code.INVALID_ARGUMENT]
    script.stream.end(RuntimeError("a bug in the adapter"))
    await trio.sleep(100)
    assert (script.ensured, script.opened) == ([0, 10, 20], [0, 20])


@pytest.mark.parametrize(
    ("error", "delay"), [(None, 5), (ServiceError(Code.UNAVAILABLE, "down"), 10), (KeyError(), 10)]
)
async def test_the_supervisor_restarts_after_any_end(autojump_clock, error, delay):
    starts, shutdown = [], trio.Event()

    async def run():
        starts.append(trio.current_time())
        if len(starts) == 3:
            shutdown.set()
        if error:
            raise error

    await supervise("task", run, shutdown)
    assert starts == [0, delay, 2 * delay]
    assert trio.current_time() == 2 * delay
