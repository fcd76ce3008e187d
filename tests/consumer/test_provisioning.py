import pytest
import trio

from tests.consumer.script import HANG, assert_backoffs
from thumbtrio import Code, ServiceError
from thumbtrio.brokers import EnsuredQueue
from thumbtrio.consumer import ConsumerRole
from thumbtrio.core.settings import load


@pytest.mark.parametrize(
    ("environment", "consumes"),
    [
        ({}, True),
        ({"EVENT_CONSUMER_SERVER": "grpc"}, True),
        ({"EVENT_CONSUMER_SERVER": "NONE"}, False),
        ({"EVENT_CONSUMER_SERVER": "HTTP", "DISABLE_EVENT_CONSUMPTION": "True"}, False),
    ],
)
def test_two_settings_gate_the_consumer(environment, consumes):
    assert load(ConsumerRole, {}, environment).consumes is consumes


@pytest.mark.parametrize(("created", "logged"), [(True, "created"), (False, "already existed")])
async def test_attaches_once_the_queue_exists(script, autojump_clock, caplog, created, logged):
    script.on_ensure = [EnsuredQueue("q", created)]
    await script.start()
    assert script.opened == [0]
    assert f"[PROVISION] Durable queue {logged}" in caplog.text


async def test_nothing_is_called_before_there_is_a_token(script, autojump_clock):
    script.token_at = 42
    await script.start()
    assert script.ensured == script.opened == [42]


async def test_an_excused_consumer_attaches_without_permission_to_create(
    script, autojump_clock, caplog
):
    script.on_ensure = [Code.PERMISSION_DENIED]
    await script.start(excused=True)
    assert script.opened == [0]
    assert [r.levelname for r in caplog.records if "[PROVISION]" in r.message] == ["WARNING"]


@pytest.mark.parametrize(
    "reply",
    [
        Code.PERMISSION_DENIED,
        Code.INVALID_ARGUMENT,
        Code.UNIMPLEMENTED,
        EnsuredQueue("other", True),
    ],
)
async def test_misconfiguration_fails_the_start_at_once(script, autojump_clock, reply):
    script.on_ensure = [reply]
    with pytest.raises(ServiceError, match="could not create queue q"):
        await script.build().run()
    assert (script.ensured, script.opened) == ([0], [])


async def test_a_rejected_token_is_refreshed_once(script, autojump_clock):
    script.on_ensure = [Code.UNAUTHENTICATED]
    await script.start()
    assert (script.ensured, script.refreshed, script.opened) == ([0, 0], [0], [0])


async def test_a_second_rejection_fails_the_start(script, autojump_clock):
    script.on_ensure = [Code.UNAUTHENTICATED] * 2
    with pytest.raises(ServiceError, match="UNAUTHENTICATED"):
        await script.build().run()
    assert (script.ensured, script.refreshed) == ([0, 0], [0])


@pytest.mark.parametrize("code", [Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED])
@pytest.mark.parametrize(
    ("settings", "intervals"),
    [({}, [5, 10, 20, 40]), ({"provisioning_retries": 1}, [5]), ({"provisioning_retries": 0}, [])],
)
async def test_an_unreachable_broker_is_retried(script, autojump_clock, code, settings, intervals):
    script.on_ensure = [code] * 9
    with pytest.raises(ServiceError, match=code.name):
        await script.build(**settings).run()
    assert_backoffs(script.ensured, intervals)


@pytest.mark.parametrize(("settings", "seconds"), [({}, 90), ({"stream_timeout": 7}, 7)])
async def test_each_attempt_is_bounded(script, autojump_clock, settings, seconds):
    script.on_ensure = [HANG]
    with pytest.raises(ServiceError, match="DEADLINE_EXCEEDED"):
        await script.build(provisioning_retries=0, **settings).run()
    assert trio.current_time() == seconds


async def test_shutdown_during_the_backoff_is_clean(script, autojump_clock, nursery):
    script.on_ensure = [Code.UNAVAILABLE] * 9
    nursery.start_soon(script.start)
    await trio.sleep(1)
    script.shutdown.set()
    await trio.sleep(100)
    assert (script.returned_at, script.ensured, script.opened) == (1, [0], [])
