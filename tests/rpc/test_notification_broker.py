"""The Notification API adapter, against grpcio."""

from datetime import UTC, datetime

import pytest
import trio

from tests.peers.notification import Delivered, NotificationPeer
from tests.rpc.conftest import eventually, raises
from thumbtrio.brokers import Action, DeadLetter, DeathReason
from thumbtrio.brokers.notification import NotificationSettings, open_notification_broker
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.rpc import notification_api as api
from thumbtrio.rpc.endpoints import endpoint
from thumbtrio.rpc.messages import MAX_JSON_DEPTH, runtime
from thumbtrio.runtime.tasks import gather
from thumbtrio.testing.conformance.broker import BrokerSuite, Feature

EVERYTHING = [FilterGroup.below("t")]


@pytest.fixture
def peer():
    with NotificationPeer() as peer:
        yield peer


@pytest.fixture
async def broker(channels, peer):
    where = endpoint(peer.endpoint)
    settings = NotificationSettings(consumer_endpoint=where, publisher_endpoint=where)
    async with open_notification_broker(channels, settings) as broker:
        yield broker


@pytest.mark.slow
class TestConformance(BrokerSuite):
    lacks = frozenset(Feature)

    @pytest.fixture(autouse=True)
    def _bounded(self, peer, policy):
        peer.prefetch, peer.delivery_limit = policy.prefetch, policy.delivery_limit


def event(number=0, event_type="t", **more):
    return Event(event_type, {"number": number, **more})


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else 0


async def test_overlapping_publishes_share_calls_within_the_limits(broker, peer):
    small = [[event(n) for n in range(30)]] * 100
    large = [[event(text="x" * 60_000)] * 100]
    for results in await gather(broker.publish, small + large):
        assert not any(results)
    assert len(peer.published("t")) == 3100
    assert peer.count("BatchPublishEvents") < 20


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (Event("t", {}), Code.INVALID_ARGUMENT),
        (event(text="x" * 70_000), Code.INVALID_ARGUMENT),
        (event(text="x" * 5_000_000), Code.INVALID_ARGUMENT),
        (event(text="\udcff"), Code.INVALID_ARGUMENT),
        (event(float("nan")), Code.INVALID_ARGUMENT),
        (event(10**400), Code.INVALID_ARGUMENT),
        (event(b"bytes"), Code.INVALID_ARGUMENT),
        (event({1: "a key that is not text"}), Code.INVALID_ARGUMENT),
        (Event("t", nested(MAX_JSON_DEPTH + 1)), Code.INVALID_ARGUMENT),
        (event(event_type="forbidden"), Code.PERMISSION_DENIED),
        (event(event_type="failing"), Code.UNAVAILABLE),
    ],
)
async def test_a_bad_event_fails_alone(broker, peer, bad, code):
    peer.forbidden_types, peer.failing_types = {"forbidden"}, {"failing"}
    calls = [[event(n)] for n in range(20)]
    calls[7].append(bad)
    results = await gather(broker.publish, calls)
    assert results[7].pop().code is code
    assert results == [[None]] * 20
    assert sorted(message["number"] for _, message in peer.published("t")) == list(range(20))
    with raises(code):
        await broker.publish([bad])


async def test_the_deepest_message_allowed_survives_the_trip(broker):
    await broker.ensure_queue("q", EVERYTHING)
    await broker.publish([Event("t", nested(MAX_JSON_DEPTH))])
    async with broker.consume("q") as stream:
        assert (await stream.receive()).events[0].message == nested(MAX_JSON_DEPTH)


async def test_a_rejected_token_is_refreshed_once(broker, peer, channels):
    peer.accepts = lambda token: token == "token-1"
    with raises(Code.UNAUTHENTICATED):
        await broker.ensure_queue("q", EVERYTHING)
    assert channels.credentials.refreshes == 0
    assert await broker.publish([event()]) == [None]
    peer.accepts = lambda token: False
    with raises(Code.UNAUTHENTICATED):
        await broker.publish([event()])
    assert (channels.credentials.refreshes, peer.count("BatchPublishEvents")) == (2, 4)


async def test_missing_endpoints_are_named(channels):
    async with open_notification_broker(channels, NotificationSettings()) as broker:
        with raises(Code.UNAVAILABLE, "NOTIFICATIONS_EVENT_AGGREGATION_ENDPOINT"):
            await broker.publish([event()])
        with raises(Code.FAILED_PRECONDITION, "NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT"):
            await broker.ensure_queue("q", EVERYTHING)
        with raises(Code.UNIMPLEMENTED):
            await broker.ensure_queue("q", EVERYTHING, durable=False)


async def test_a_silent_stream_is_open(broker, peer):
    await broker.ensure_queue("q", EVERYTHING)
    async with broker.consume("q"):
        await eventually(lambda: peer.queues()["q"]["streams"] == 1)
    await eventually(lambda: peer.queues()["q"]["streams"] == 0)


@pytest.mark.parametrize(
    "raw",
    [
        b"\x0a\x01\xff",
        Delivered(occurred_at={"seconds": 2**60}).SerializeToString(),
        Delivered(message={"number": float("inf")}).SerializeToString(),
    ],
    ids=["not UTF-8", "time", "number"],
)
async def test_an_unreadable_event_can_still_be_settled(broker, peer, raw):
    await broker.ensure_queue("q", EVERYTHING)
    peer.inject("q", raw)
    await broker.publish([event()])
    async with broker.consume("q") as stream:
        unreadable, readable = await stream.receive(), await stream.receive()
        await stream.settle([unreadable.tag, readable.tag])
    assert (len(unreadable.events), len(readable.events)) == (0, 1)
    await eventually(lambda: peer.queues()["q"]["acked"] == 2)


async def test_an_action_that_would_get_no_answer_is_refused(broker):
    async with broker.dead_letters() as letters:
        with raises(Code.NOT_FOUND):
            await letters.act(99, Action.DISCARD)


async def test_a_lost_server_ends_both_kinds_of_stream(broker, peer):
    await broker.ensure_queue("q", EVERYTHING)
    async with broker.consume("q") as stream, broker.dead_letters() as letters:
        await trio.to_thread.run_sync(peer.stop)
        for call in stream.receive, letters.receive, lambda: stream.settle([1]):
            with pytest.raises(ServiceError) as caught:
                await call()
            # A server that stops may cancel its calls just before it closes the connection.
            assert caught.value.code in (Code.UNAVAILABLE, Code.CANCELLED)


@pytest.mark.parametrize("reason", DeathReason)
def test_a_dead_letter_survives_the_wire(reason):
    then = datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC)
    letter = DeadLetter(3, (Event("t", {"a": []}, "/r", then, then, "me"),), reason, "q", 11, then)
    response = runtime(api.consumer.ManageDeadLetteredEventsResponse)()
    api.write_dead_letter(response.dead_lettered_event, letter)
    assert response.dead_lettered_event.origin_queue == "event-queue:q"
    assert api.read_dead_letter(response.dead_lettered_event) == letter
