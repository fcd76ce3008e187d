"""The client: on virtual time against the fake, and over gRPC against ours and the peer."""

import pytest
import trio

import thumbtrio
from tests.client.conftest import make_dead_letters, make_dead_letters_at
from tests.rpc.conftest import eventually, raises
from thumbtrio import ActionOutcome, Code, Event, FilterGroup
from thumbtrio.client import remote
from thumbtrio.client.quirks import BrokerQuirks
from thumbtrio.testing import run_until_idle

ALL = [FilterGroup.below("t")]


def numbered(count, resource_id="/r"):
    return [Event("t", {"number": number}, resource_id) for number in range(count)]


def numbers(items):
    return [event.message["number"] for item in items for event in item.events]


@pytest.fixture
async def at_nvidia(nvidia, monkeypatch):
    """The peer has none of the service's delays, so there is less to wait for."""
    monkeypatch.setattr(remote, "_NVIDIA_QUIRKS", BrokerQuirks(quiet=1, costly_looks=True))
    async with thumbtrio.connect(nvidia.endpoint) as client:
        yield client


# Publishing and queues


@pytest.mark.slow
async def test_a_bad_event_is_named_and_the_rest_are_stored(real_client):
    queue = await real_client.create_queue(None, ALL)
    bad = Event("t", {})
    with pytest.raises(thumbtrio.PublishError, match="1 of 6 events failed") as caught:
        await real_client.publish(*numbered(2), bad, *numbered(3))
    [(event, error)] = caught.value.failures
    assert (event, error.code) == (bad, Code.INVALID_ARGUMENT)
    assert await real_client.drain_queue(queue.queue_id) == 5


async def test_each_bad_event_has_its_own_reason(real_client):
    with pytest.raises(thumbtrio.PublishError) as caught:
        await real_client.publish(Event("t", {}), Event("omni.storage.created", {"a": 1}))
    [(_, empty), (_, placeless)] = caught.value.failures
    assert "must not be empty" in empty.message
    assert "needs a resource_id" in placeless.message


async def test_a_forbidden_type_is_refused_in_one_call(nvidia, at_nvidia):
    nvidia.forbidden_types = {"t"}
    with raises(Code.PERMISSION_DENIED):
        await at_nvidia.publish(*numbered(500))
    assert nvidia.count("BatchPublishEvents") == 1


async def test_a_drain_outlasts_a_slow_broker(fake_client, faults):
    await fake_client.create_queue("q", ALL)
    await fake_client.publish(*numbered(600))
    around = faults.around

    async def stalling(method, call):
        if method == "receive" and 300 <= faults.calls[method] < 304:
            faults.calls[method] += 1
            await trio.sleep_forever()
        return await around(method, call)

    faults.around = stalling
    assert await fake_client.drain_queue("q") == 600


async def test_a_drain_spares_what_is_published_meanwhile(fake_client, faults, nursery):
    await fake_client.create_queue("q", ALL)
    await fake_client.publish(*numbered(3))
    faults.delay("consume", 2)
    faults.delay("publish", 1)
    nursery.start_soon(fake_client.publish, *numbered(2))
    assert await fake_client.drain_queue("q") == 3
    assert await fake_client.drain_queue("q") == 2


async def test_a_missing_queue_is_not_an_empty_one(real_client, at_nvidia):
    for client in real_client, at_nvidia:
        with raises(Code.NOT_FOUND):
            await client.drain_queue("missing")


@pytest.mark.slow
async def test_an_update_at_nvidia_keeps_a_filter_that_is_in_both_lists(at_nvidia):
    await at_nvidia.create_queue("q", [FilterGroup.below("t", "/a/", "/b/")])
    await at_nvidia.update_queue(
        "q",
        remove=[FilterGroup.below("t", "/a/", "/b/")],
        add=[FilterGroup.below("t", "/a/", "/c/")],
    )
    await at_nvidia.publish(*numbered(1, "/a/x"), *numbered(2, "/b/x"), *numbered(4, "/c/x"))
    assert await at_nvidia.drain_queue("q") == 5


async def test_a_consumer_retries_over_the_wire(real_broker, real_client):
    seen = []

    async def handle(delivery):
        seen.extend(numbers([delivery]))
        if seen.count(1) == 1 and seen[-1] == 1:
            raise OSError("not yet")

    async def serve():
        settings = thumbtrio.ConsumeSettings(nack_delay=0.01)
        await thumbtrio.consume(real_client, "q", ALL, handle, settings=settings)

    await real_client.create_queue("q", ALL)
    await real_client.publish(*numbered(3))
    await run_until_idle(real_broker, "q", serve)
    assert sorted(seen) == [0, 1, 1, 2]


# Connecting


@pytest.mark.parametrize("endpoint", [None, "", "no port", "amqp://host:1"])
def test_a_bad_endpoint_is_a_usage_error(endpoint):
    with pytest.raises(thumbtrio.UsageError):
        thumbtrio.connect(endpoint)


async def test_the_environments_token_goes_only_to_its_endpoint(nvidia, monkeypatch):
    monkeypatch.setenv("NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT", nvidia.endpoint)
    monkeypatch.setenv("THUMBTRIO_TOKEN", "secret")
    for endpoint in None, nvidia.endpoint:
        async with thumbtrio.connect(endpoint) as client:
            await client.create_queue("q", ALL)
    assert [sent.get("authorization") for _, sent in nvidia.calls] == ["Bearer secret", None]


async def test_publishing_may_have_its_own_endpoint(nvidia, real_broker):
    async with thumbtrio.connect(real_broker.grpc, publisher=nvidia.endpoint) as client:
        await client.create_queue("q", ALL)
        await client.publish(*numbered(1))
    assert (len(nvidia.published("t")), nvidia.queues()) == (1, {})


async def test_a_rejected_token_is_fetched_again(nvidia):
    tokens = iter(["first", "second"])

    async def fetch():
        return next(tokens)

    nvidia.accepts = lambda token: token == "second"
    async with thumbtrio.connect(nvidia.endpoint, token=fetch) as client:
        assert (await client.create_queue("q", ALL)).created
        nvidia.accepts = lambda token: False
        with raises(Code.UNAUTHENTICATED, "the token function raised"):
            await client.delete_queue("q")


async def test_an_error_leaves_the_blocks_as_itself(real_broker):
    with pytest.raises(KeyError):
        async with (
            thumbtrio.connect(real_broker.grpc) as client,
            client.subscribe(ALL),
            client.dead_letters(),
        ):
            raise KeyError


async def test_a_silent_server_is_not_an_empty_queue(monkeypatch):
    monkeypatch.setenv("OUTBOUND_REQUEST_TIMEOUT", "100ms")
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    port = listener.socket.getsockname()[1]
    async with listener, thumbtrio.connect(f"127.0.0.1:{port}") as client:
        with raises(Code.DEADLINE_EXCEEDED):
            await client.drain_queue("q")


# Subscriptions


async def test_a_subscription_keeps_order_past_its_buffer(fake_client):
    async with fake_client.subscribe(ALL) as live:
        await fake_client.publish(*numbered(1000))
        await trio.sleep(1)
        await live.update([FilterGroup.below("other")])
        await fake_client.publish(*numbered(1), Event("other", {"number": 1000}))
        assert [(await anext(live)).message["number"] for _ in range(1001)] == list(range(1001))


@pytest.mark.parametrize(("outage", "expected"), [(10, (0, "during")), (60, (1, "after"))])
async def test_a_subscription_resumes_or_counts_a_gap(fake_client, faults, outage, expected):
    async with fake_client.subscribe(ALL) as live:
        await trio.sleep(1)
        faults.fail("consume")
        faults.fail("settle")
        await fake_client.publish(Event("t", {"when": "during"}))
        await trio.sleep(outage)
        faults.heal()
        await trio.sleep(10)
        await fake_client.publish(Event("t", {"when": "after"}))
        assert (live.gaps, (await anext(live)).message["when"]) == expected


async def test_a_subscription_resumes_over_the_wire(real_client, faults):
    async with real_client.subscribe(ALL) as live:
        await eventually(lambda: faults.calls["receive"])
        faults.fail("receive", Code.INTERNAL, times=1)
        await real_client.publish(*numbered(5))
        seen = set()
        while len(seen) < 5:
            seen.add((await anext(live)).message["number"])
        assert (faults.calls["consume"], faults.calls["ensure_queue"], live.gaps) == (2, 1, 0)


async def test_refused_filters_leave_the_old_ones(real_client):
    with raises(Code.INVALID_ARGUMENT):
        async with real_client.subscribe([FilterGroup.below("a/b")]):
            pass
    async with real_client.subscribe(ALL) as live:
        for refused in [], [FilterGroup.below("a/b")]:
            with raises(Code.INVALID_ARGUMENT):
                await live.update(refused)
        await real_client.publish(*numbered(1))
        assert (await anext(live)).event_type == "t"


@pytest.mark.parametrize("answers", [True, False])
async def test_widening_a_subscription_at_nvidia_loses_no_filter(nvidia, at_nvidia, answers):
    nvidia.answers_updates = answers
    async with at_nvidia.subscribe([FilterGroup.below("t", "/a/")]) as live:
        await live.update([FilterGroup.below("t", "/a/", "/b/")])
        if not answers:
            await eventually(lambda: any(len(queue.keys) == 2 for queue in nvidia._queues.values()))
        await at_nvidia.publish(*numbered(1, "/a/x"), Event("t", {"number": 1}, "/b/x"))
        assert [(await anext(live)).message["number"] for _ in range(2)] == [0, 1]


async def test_a_subscription_ends_when_its_only_token_is_rejected(nvidia):
    async with (
        thumbtrio.connect(nvidia.endpoint, token="only") as client,
        client.subscribe(ALL) as live,
    ):
        nvidia.accepts = lambda token: False
        nvidia.delete_queue(*nvidia.queues())
        with raises(Code.UNAUTHENTICATED):
            await anext(live)


# Dead letters


@pytest.mark.slow
@pytest.mark.queue_policy(delivery_limit=0, prefetch=3)
async def test_any_letter_seen_can_be_acted_on(real_client):
    await real_client.create_queue("q", ALL)
    await real_client.publish(*numbered(10))
    await make_dead_letters(real_client, "q", 10)
    async with real_client.dead_letters() as letters:
        seen = [letter async for letter in letters]
        assert (numbers(seen), letters.may_be_incomplete) == (list(range(10)), False)
        assert await letters.discard(seen[0]) == [ActionOutcome.DISCARDED]
        assert await letters.replay(*seen[2:]) == [ActionOutcome.REPLAYED] * 8
    async with real_client.dead_letters() as letters:
        assert numbers(await letters.next_batch()) == [1]


@pytest.mark.slow
@pytest.mark.queue_policy(max_length=1)
async def test_a_browse_ends_while_letters_keep_dying(real_client, nursery):
    async def overflow():
        while True:
            await real_client.publish(*numbered(2))
            await trio.sleep(0.02)

    await real_client.create_queue("q", ALL)
    nursery.start_soon(overflow)
    async with real_client.dead_letters() as letters:
        assert [letter async for letter in letters]
        assert letters.may_be_incomplete
    nursery.cancel_scope.cancel()


@pytest.mark.slow
async def test_a_refused_replay_at_nvidia_is_tried_once(nvidia, at_nvidia):
    make_dead_letters_at(nvidia, "q", 3)
    nvidia.refuses_replays = True
    async with at_nvidia.dead_letters() as letters:
        outcomes = [await letters.replay(letter) async for letter in letters]
    assert outcomes == [[ActionOutcome.REPLAY_FAILED]] * 3
    await eventually(lambda: nvidia.looks() == [2, 2, 2])


async def test_no_replay_at_nvidia_unless_the_queue_is_known_to_exist(nvidia, at_nvidia):
    make_dead_letters_at(nvidia, "q", 1)
    nvidia.fail("UpdateDurableQueue", "PERMISSION_DENIED")
    async with at_nvidia.dead_letters() as letters:
        letter = await anext(letters)
        with raises(Code.PERMISSION_DENIED, "whether queue q still exists"):
            await letters.replay(letter)
        assert nvidia.actions == []
        assert await letters.replay(letter, check_origin=False) == [ActionOutcome.REPLAYED]
    assert nvidia.count("UpdateDurableQueue") == 1
