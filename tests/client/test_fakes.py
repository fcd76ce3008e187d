"""The test kit tells the truth: the fake behaves like the real client, and errors are seen."""

import json
from datetime import UTC, datetime, timedelta, timezone
from random import Random

import attrs
import httpx
import pytest
import trio

import thumbtrio
from thumbtrio import Code, Event, FilterGroup, Outcome, ServiceError, testing
from thumbtrio.cli.operating.notation import json_object

ALL = [FilterGroup.below("t")]
NOON = datetime(2025, 1, 1, 12, 0, 0, 123456)

GOOD = [0, -0.0, 7, 1.5, 2**53, 2**70, 1e300, True, None, "", "\u00e9\0", (), {}]
BAD = [2**53 + 1, -(10**30), 10**400, float("nan"), "\ud800", b"x", NOON, {1}, {1: 2}, "x" * 70_000]
TIMES = [NOON, NOON.replace(tzinfo=timezone(timedelta(hours=5))), NOON.replace(1960, tzinfo=UTC)]


def random_value(random, depth=0):
    if depth < 3 and random.random() < 0.4:
        items = [random_value(random, depth + 1) for _ in range(random.randrange(3))]
        return random.choice([items, tuple(items), dict(zip("xy", items, strict=False))])
    return random.choice(BAD if random.random() < 0.1 else GOOD)


def random_event(random):
    return Event(
        random.choice(["t"] * 9 + ["T", "other", "", "a/b", "a.b.c.d.e.f", "omni.storage.created"]),
        {name: random_value(random) for name in "abc"[: random.choice([0, 1, 1, 2, 2, 3])]},
        random.choice(["", "/r", "/r", "/a/b", "/\u00e9", "r" * 3000]),
        random.choice([*TIMES * 3, datetime.fromtimestamp(0, UTC)]),
        random.choice([None, NOON]),
        random.choice(["", "forged"]),
    )


def exactly(event):
    """JSON text tells 7 from 7.0 and from True."""
    message = json.dumps(event.message, sort_keys=True)
    return repr(attrs.evolve(event, message=message, published_at=bool(event.published_at)))


async def observe(client, events):
    await client.create_queue("q", ALL)
    async with client.subscribe(ALL) as live, client.broker.consume("q") as stream:
        with pytest.raises(thumbtrio.PublishError) as refusal:
            await client.publish(*events, Event("t", {"last": True}, occurred_at=NOON))
        subscribed, consumed = [], []
        while not consumed or "last" not in consumed[-1].message:
            delivery = await stream.receive()
            await stream.settle([delivery.tag])
            consumed += delivery.events
            subscribed.append(await anext(live))
    refused = [(id(event), error.code) for event, error in refusal.value.failures]
    return refused, list(map(exactly, consumed)), list(map(exactly, subscribed))


async def test_both_clients_refuse_and_deliver_the_same(real_client):
    random = Random(1)
    events = [random_event(random) for _ in range(200)]
    async with testing.open_fake_broker() as broker:
        fake = await observe(testing.FakeClient(broker), events)
    assert fake == await observe(real_client, events)
    assert min(map(len, fake)) > 40


@pytest.mark.parametrize(
    ("queue_id", "groups"),
    [
        ("a queue", ALL),
        ("q", []),
        ("q", [FilterGroup.below("a/b")]),
        ("q", [FilterGroup("omni.storage.created")]),
    ],
)
async def test_both_clients_refuse_the_same_queues(real_client, queue_id, groups):
    refusals = set()
    async with testing.open_fake_broker() as broker:
        for client in real_client, testing.FakeClient(broker):
            with pytest.raises(ServiceError) as refusal:
                await client.create_queue(queue_id, groups)
            refusals.add((refusal.value.code, refusal.value.message))
    assert len(refusals) == 1


@pytest.mark.parametrize("number", [9007199254740993, -9007199254740993, 10**30])
async def test_no_way_of_publishing_rounds_an_integer(real_broker, real_client, number):
    message = {"exact": [2**60, 2**70], "order": {"ids": [1, number]}}
    with pytest.raises(thumbtrio.PublishError, match=r"message\.order\.ids\[1\]: .* rounded") as e:
        await real_client.publish(Event("t", message))
    assert e.value.code is Code.INVALID_ARGUMENT
    assert json_object(json.dumps(message)) == message  # So `events publish` is refused too.
    event = {"event_type": "t", "message": message, "occurred_at": "2025-01-01T12:00:00Z"}
    exact = event | {"message": {"exact": message["exact"]}}
    await real_client.create_queue("q", ALL)
    async with httpx.AsyncClient(base_url=real_broker.http, trust_env=False, verify=False) as http:
        single = await http.post("/api/v1beta/events", json={"event": event})
        batch = await http.post("/api/v1beta/events/batch", json={"events": [event, exact]})
    results = [single.json()["result"], *batch.json()["results"]]
    assert [result["failure_reason"] for result in results] == [e.value.message] * 2 + [None]
    async with real_client.broker.consume("q") as stream:
        assert (await stream.receive()).events[0].message == exact["message"]


@pytest.fixture
def run(fake_broker, fake_client):
    """Runs a handler that takes these steps in turn, and then repeats the last."""

    async def run(*steps, **options):
        remaining = list(steps)

        async def handle(delivery):
            step = remaining.pop(0) if len(remaining) > 1 else remaining[0]
            if isinstance(step, Exception):
                raise step
            return step

        await fake_client.create_queue("q", ALL)
        await fake_client.publish(Event("t", {"a": 1}))
        service = thumbtrio.consume, fake_client, "q", ALL, handle
        await testing.run_until_idle(fake_broker, "q", *service, **options)

    return run


@pytest.mark.parametrize(
    "steps",
    [
        [AssertionError("wrong")],
        [AssertionError("wrong once"), None],
        [ExceptionGroup("in a nursery", [AssertionError()]), None],
        [KeyError("a")],
        [KeyError("a"), Outcome.RETRY],
    ],
)
async def test_a_handlers_own_exception_fails_the_test(run, steps):
    with pytest.raises(type(steps[0])) as caught:
        await run(*steps, expected=OSError)
    assert caught.value is steps[0]


@pytest.mark.queue_policy(delivery_limit=None)
async def test_a_handlers_exception_explains_a_queue_that_is_never_idle(run):
    with pytest.raises(KeyError):
        await run(KeyError("a"), patience=600)


@pytest.mark.queue_policy(delivery_limit=2)
@pytest.mark.parametrize(
    ("steps", "options", "dead"),
    [
        ([Outcome.RETRY], {}, 1),
        ([OSError("not yet"), None], {}, 0),
        ([OSError("never")], {"expected": OSError}, 1),
    ],
)
async def test_deliberate_retries_pass(run, fake_client, steps, options, dead):
    await run(*steps, **options)
    assert trio.current_time() >= 60
    async with fake_client.dead_letters() as letters:
        assert len(await letters.next_batch()) == dead
