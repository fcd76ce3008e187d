"""What every Broker promises.

Subclass `BrokerSuite` and supply a `broker` fixture: an empty broker that is bounded by the
`policy` fixture. The suite runs on real or virtual time.
"""

import enum
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar, Protocol, TypeVar

import attrs
import pytest
import trio

from thumbtrio.brokers import (
    Action,
    ActionOutcome,
    Broker,
    DeathReason,
    DeliveryStream,
    MeteredBroker,
)
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, Event
from thumbtrio.core.filters import FilterGroup, FilterType, ResourceFilter

T_co = TypeVar("T_co", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

TIMEOUT = 60.0  # How long to wait for something that must happen.
QUIET = 0.3  # How long to watch for something that must not.
TYPE = "test.thing"
EVERYTHING = [FilterGroup.below(TYPE)]

EQ, LAZY, GREEDY = FilterType.EQ, FilterType.STARTS_WITH_LAZY, FilterType.STARTS_WITH_GREEDY
RESOURCES = ["", "/a", "/a/", "a", "/a/b", "/a/b/c", "/ab/c", "/A/b", "/a//b", "s3://b/a.*#"]
# A filter, and which of RESOURCES it matches.
MATCHES = [
    (None, [""]),
    (ResourceFilter(FilterType.UNSPECIFIED, ""), [""]),
    (ResourceFilter(EQ, "/a"), ["/a", "/a/"]),
    (ResourceFilter(EQ, "s3://b/a.*#"), ["s3://b/a.*#"]),
    (ResourceFilter(LAZY, "/a/"), ["/a/b"]),
    (ResourceFilter(LAZY, "/"), ["/a", "/a/", "a", "/a//b"]),
    (ResourceFilter(LAZY, ""), ["", "/a", "/a/", "a", "/a//b"]),
    (ResourceFilter(GREEDY, "/a/"), ["/a", "/a/", "/a/b", "/a/b/c"]),
    (ResourceFilter(GREEDY, "s3://b/"), ["s3://b/a.*#"]),
    (ResourceFilter(GREEDY, "s3://"), []),
    (ResourceFilter(GREEDY, ""), RESOURCES),
]


class Feature(enum.Enum):
    """What a broker may lack. A subclass names these in `lacks`, and their tests are skipped."""

    TOGETHER = "events published together arrive as one delivery"
    RESOURCE_IDS = "delivered events have their resource id"
    NON_DURABLE = "ensure_queue makes non-durable queues"
    BACKLOG = "wait_backlog"
    PROMPT_EXPIRY = "messages and idle queues expire within seconds of their time"
    ACK_TIMEOUT = "an acknowledgement timeout of about a second"
    EXACT_LENGTH = "length bounds are kept to the message"
    BROWSE_PAST_LEFT = "a dead letter that was left makes way for the next"


def _given(*needs: Feature, **bounds: Any) -> Callable[[F], F]:
    """Note on a test what it needs of the broker, and how the policy is to differ."""

    def note(test: F) -> F:
        vars(test).update(needs=needs, bounds=bounds)
        return test

    return note


class _Receiver(Protocol[T_co]):
    async def receive(self) -> T_co: ...


async def _take(stream: _Receiver[T_co], count: int) -> list[T_co]:
    with trio.fail_after(TIMEOUT):
        return [await stream.receive() for _ in range(count)]


async def _assert_quiet(stream: _Receiver[object]) -> None:
    with trio.move_on_after(QUIET):
        pytest.fail(f"nothing was due, but {await stream.receive()} arrived")


def _event(name: object, resource_id: str = "/r", event_type: str = TYPE) -> Event:
    return Event(event_type, {"name": name}, resource_id)


def _names(deliveries: Sequence[Any]) -> list[Any]:
    return [event.message["name"] for delivery in deliveries for event in delivery.events]


async def _fill(broker: Broker, *names: object) -> None:
    await broker.ensure_queue("q", EVERYTHING)
    assert list(await broker.publish([_event(name) for name in names])) == [None] * len(names)


async def _ack(stream: DeliveryStream, count: int) -> list[Delivery]:
    deliveries = []
    for _ in range(count):
        deliveries += await _take(stream, 1)
        await stream.settle([deliveries[-1].tag])
    return deliveries


async def _assert_holds(broker: Broker, names: Sequence[object], queue_id: str = "q") -> None:
    async with broker.consume(queue_id) as stream:
        assert _names(await _ack(stream, len(names))) == names
        await _assert_quiet(stream)


async def _make_dead_letters(broker: Broker, *names: object) -> None:
    """Make dead letters, under a delivery limit of 1."""
    await _fill(broker, *names)
    async with broker.consume("q") as stream:
        for _ in range(2 * len(names)):
            [delivery] = await _take(stream, 1)
            await stream.settle(nacks=[delivery.tag])


async def _assert_not_found(broker: Broker, queue_id: str) -> None:
    with pytest.raises(ServiceError) as caught:
        async with broker.consume(queue_id) as stream:
            await _take(stream, 1)
    assert caught.value.code is Code.NOT_FOUND


@pytest.mark.trio
class BrokerSuite:
    lacks: ClassVar[frozenset[Feature]] = frozenset()
    base_policy: ClassVar[QueuePolicy] = QueuePolicy(prefetch=4, delivery_limit=2)

    @pytest.fixture
    def policy(self, request: pytest.FixtureRequest) -> QueuePolicy:
        if missing := self.lacks.intersection(getattr(request.function, "needs", ())):
            pytest.skip("this broker lacks: " + "; ".join(sorted(f.value for f in missing)))
        return attrs.evolve(self.base_policy, **getattr(request.function, "bounds", {}))

    # Queues and filters

    async def test_a_queue_that_exists_keeps_its_filters_and_messages(self, broker: Broker) -> None:
        first = await broker.ensure_queue("q", EVERYTHING)
        await broker.publish([_event("before")])
        second = await broker.ensure_queue("q", [FilterGroup.below("test.other")])
        await broker.publish([_event("other", event_type="test.other"), _event("after")])
        assert (first.queue_id, first.created, second.created) == ("q", True, False)
        await _assert_holds(broker, ["before", "after"])

    async def test_an_event_that_no_queue_takes_is_dropped(self, broker: Broker) -> None:
        assert list(await broker.publish([_event("early")])) == [None]
        await _fill(broker, "late")
        await _assert_holds(broker, ["late"])

    async def test_filters_match_by_whole_segments(self, broker: Broker) -> None:
        end = FilterGroup.below("test.end")
        for number, (wanted, _) in enumerate(MATCHES):
            group = FilterGroup(TYPE, [wanted] if wanted else [])
            await broker.ensure_queue(f"q{number}", [group, end])
        await broker.publish([_event(resource, resource) for resource in RESOURCES])
        await broker.publish([_event("end", event_type="test.end")])
        for number, (wanted, expected) in enumerate(MATCHES):
            async with broker.consume(f"q{number}") as stream:
                assert _names(await _ack(stream, len(expected) + 1)) == [*expected, "end"], wanted

    async def test_types_match_whole_and_in_any_case(self, broker: Broker) -> None:
        await broker.ensure_queue("q", [FilterGroup.below("Test.Thing")])
        kinds = ["test", "test.thing.part", "test.things", "TEST.thing"]
        await broker.publish([_event(kind, event_type=kind) for kind in kinds])
        await _assert_holds(broker, ["TEST.thing"])

    async def test_an_event_that_matches_twice_is_queued_once(self, broker: Broker) -> None:
        await broker.ensure_queue("q", [FilterGroup.below(TYPE, "/a/", "/a/b/"), *EVERYTHING])
        await broker.publish([_event("once", "/a/b/c")])
        await _assert_holds(broker, ["once"])

    async def test_an_update_keeps_what_old_and_new_filters_share(self, broker: Broker) -> None:
        old, new = FilterGroup.below(TYPE, "/a/", "/b/"), FilterGroup.below(TYPE, "/b/", "/c/")
        await broker.ensure_queue("q", [old])
        await broker.publish([_event("queued", "/a/1")])
        await broker.update_queue("q", [old], [new])
        await broker.publish([_event(name, f"/{name}/1") for name in "abc"])
        await _assert_holds(broker, ["queued", "b", "c"])

    async def test_a_missing_queue_is_not_found(self, broker: Broker) -> None:
        await _assert_not_found(broker, "q")
        with pytest.raises(ServiceError) as updating:
            await broker.update_queue("q", [], EVERYTHING)
        with pytest.raises(ServiceError) as deleting:
            await broker.delete_queue("q")
        assert updating.value.code is deleting.value.code is Code.NOT_FOUND

    async def test_deleting_a_queue_ends_its_streams_and_messages(self, broker: Broker) -> None:
        await _fill(broker, "old")
        with pytest.raises(ServiceError) as caught:  # noqa: PT012
            async with broker.consume("q") as stream:
                await _take(stream, 1)
                await broker.delete_queue("q")
                await _take(stream, 1)
        assert caught.value.code is Code.NOT_FOUND
        await _fill(broker, "new")
        await _assert_holds(broker, ["new"])

    # Deliveries

    async def test_an_event_arrives_as_it_was_published(self, broker: Broker) -> None:
        message = {"text": "é\n\U0001f5bc", "list": [1, 2.5, None, True], "map": {"empty": {}}}
        sent = Event(TYPE, message, "/r", datetime(2024, 2, 29, 1, 2, 3, tzinfo=UTC))
        await broker.ensure_queue("q", EVERYTHING)
        async with broker.consume("q") as stream:
            await broker.publish([sent])
            [delivery] = await _ack(stream, 1)
        [event] = delivery.events
        assert event.published_at is not None
        assert event.published_at > sent.occurred_at
        assert attrs.evolve(event, published_at=None, resource_id="/r") == sent
        assert Feature.RESOURCE_IDS in self.lacks or event.resource_id == "/r"

    @_given(Feature.TOGETHER)
    async def test_events_published_together_are_one_delivery(self, broker: Broker) -> None:
        await broker.ensure_queue("q", EVERYTHING)
        assert list(await broker.publish([_event("a"), _event("b")], together=True)) == [None] * 2
        async with broker.consume("q") as stream:
            assert _names(await _take(stream, 1)) == ["a", "b"]

    async def test_acknowledged_messages_stay_gone(self, broker: Broker) -> None:
        await _fill(broker, *range(30))
        await _assert_holds(broker, list(range(30)))
        await _assert_holds(broker, [])

    async def test_prefetch_bounds_what_is_unsettled(self, broker: Broker) -> None:
        await _fill(broker, *range(6))
        async with broker.consume("q") as stream:
            window = await _take(stream, 4)
            await _assert_quiet(stream)
            await stream.settle([window[2].tag])
            assert _names(await _take(stream, 1)) == [4]
            await _assert_quiet(stream)

    async def test_a_nack_redelivers_under_a_new_tag(self, broker: Broker) -> None:
        await _fill(broker, "a")
        async with broker.consume("q") as stream:
            [first] = await _take(stream, 1)
            await stream.settle(nacks=[first.tag])
            [second] = await _take(stream, 1)
        assert second.events == first.events
        assert second.tag != first.tag

    async def test_ack_wins_and_unknown_tags_are_ignored(self, broker: Broker) -> None:
        await _fill(broker, "a")
        async with broker.consume("q") as stream:
            [first] = await _take(stream, 1)
            await stream.settle([first.tag, first.tag, 999], [first.tag, 998])
            await stream.settle([first.tag], [first.tag])
            await broker.publish([_event("b")])
            assert _names(await _ack(stream, 1)) == ["b"]
        await _assert_holds(broker, [])

    async def test_a_cancelled_consumer_gives_back_what_it_held(self, broker: Broker) -> None:
        await _fill(broker, "a", "b")
        with trio.CancelScope() as scope:
            async with broker.consume("q") as stream:
                await _take(stream, 2)
                scope.cancel()
                await trio.sleep_forever()
        async with broker.consume("q") as stream:
            assert sorted(_names(await _ack(stream, 2))) == ["a", "b"]

    async def test_cancelling_a_receive_loses_nothing(self, broker: Broker) -> None:
        await _fill(broker, *range(10))
        received: list[Delivery] = []
        async with broker.consume("q") as stream:
            with trio.fail_after(TIMEOUT):
                while len(received) < 10:
                    for timeout in (0, 0.0001, 0.01):
                        with trio.move_on_after(timeout) as waiting:
                            received.append(await stream.receive())
                        if not waiting.cancelled_caught:
                            await stream.settle([received[-1].tag])
        assert _names(received) == list(range(10))

    async def test_competing_consumers_split_a_queue(self, broker: Broker) -> None:
        await _fill(broker, *range(8))
        async with broker.consume("q") as one, broker.consume("q") as other:
            assert sorted(_names(await _take(one, 4) + await _take(other, 4))) == list(range(8))

    # Bounds

    async def test_nacks_and_disconnects_spend_one_budget(self, broker: Broker) -> None:
        await _fill(broker, "poison")
        async with broker.consume("q") as stream:
            await _take(stream, 1)
        async with broker.consume("q") as stream:
            for _ in range(2):
                [delivery] = await _take(stream, 1)
                await stream.settle(nacks=[delivery.tag])
            await _assert_quiet(stream)
        async with broker.dead_letters() as letters:
            [letter] = await _take(letters, 1)
        assert (letter.reason, letter.queue_id) == (DeathReason.DELIVERY_LIMIT, "q")
        assert (letter.delivery_count, _names([letter])) == (3, ["poison"])
        assert letter.events[0].resource_id == "/r"

    @_given(Feature.EXACT_LENGTH, max_length=3)
    async def test_overflow_dead_letters_the_oldest(self, broker: Broker) -> None:
        await _fill(broker, *range(5))
        async with broker.dead_letters() as letters:
            dead = await _take(letters, 2)
        assert _names(dead) == [0, 1]
        assert {letter.reason for letter in dead} == {DeathReason.MAXLEN}
        await _assert_holds(broker, [2, 3, 4])

    @_given(Feature.PROMPT_EXPIRY, message_ttl=0.3)
    async def test_a_message_that_waits_too_long_is_dead_lettered(self, broker: Broker) -> None:
        await _fill(broker, "stale")
        async with broker.dead_letters() as letters:
            [letter] = await _take(letters, 1)
        assert (letter.reason, _names([letter])) == (DeathReason.EXPIRED, ["stale"])
        await _assert_holds(broker, [])

    @_given(Feature.PROMPT_EXPIRY, idle_expiry=1.0)
    async def test_only_a_consumer_keeps_a_queue_alive(self, broker: Broker) -> None:
        await broker.ensure_queue("q", EVERYTHING)
        async with broker.consume("q") as stream:
            await trio.sleep(1.5)
            await broker.publish([_event("alive")])
            assert _names(await _ack(stream, 1)) == ["alive"]
        await trio.sleep(3)
        await _assert_not_found(broker, "q")

    @_given(Feature.NON_DURABLE, Feature.PROMPT_EXPIRY, non_durable_grace=1.5)
    async def test_a_non_durable_queue_lasts_for_the_grace(self, broker: Broker) -> None:
        queue_id = (await broker.ensure_queue("q", EVERYTHING, durable=False)).queue_id
        async with broker.consume(queue_id):
            pass
        await broker.publish([_event("meanwhile")])
        await _assert_holds(broker, ["meanwhile"], queue_id)
        await trio.sleep(3.5)
        await _assert_not_found(broker, queue_id)

    @_given(Feature.ACK_TIMEOUT, ack_timeout=1.0)
    async def test_a_consumer_that_never_settles_is_cancelled(self, broker: Broker) -> None:
        await _fill(broker, "slow")
        with pytest.raises(ServiceError) as caught:
            async with broker.consume("q") as stream:
                await _take(stream, 2)
        assert caught.value.code is Code.INTERNAL
        await _assert_holds(broker, ["slow"])

    @_given(Feature.BACKLOG)
    async def test_the_backlog_includes_what_is_unsettled(self, broker: MeteredBroker) -> None:
        await _fill(broker, "a", "b")
        async with broker.consume("q") as stream:
            for left, delivery in zip((1, 0), await _take(stream, 2), strict=True):
                with trio.move_on_after(QUIET):
                    await broker.wait_backlog(["q"], left)
                    pytest.fail(f"the backlog is more than {left}")
                await stream.settle([delivery.tag])
                with trio.fail_after(TIMEOUT):
                    await broker.wait_backlog(["q"], left)

    # Dead letters

    @_given(delivery_limit=1)
    async def test_only_replay_and_discard_remove_a_dead_letter(self, broker: Broker) -> None:
        await _make_dead_letters(broker, *(action.name for action in Action), "untouched")
        async with broker.dead_letters() as letters:
            tags = {_names([letter])[0]: letter.tag for letter in await _take(letters, 4)}
            outcomes = [await letters.act(tags[action.name], action) for action in Action]
        assert outcomes == [ActionOutcome.REPLAYED, ActionOutcome.DISCARDED, ActionOutcome.LEFT]
        await _assert_holds(broker, ["REPLAY"])
        async with broker.dead_letters() as letters:
            assert sorted(_names(await _take(letters, 2))) == ["LEAVE", "untouched"]
            await _assert_quiet(letters)

    @_given(delivery_limit=1)
    async def test_a_replay_waits_for_its_queue_and_has_a_new_budget(self, broker: Broker) -> None:
        await _make_dead_letters(broker, "orphan")
        async with broker.dead_letters() as letters:
            [letter] = await _take(letters, 1)
            await broker.delete_queue("q")
            outcome = await letters.act(letter.tag, Action.REPLAY)
        assert outcome is ActionOutcome.ORIGIN_QUEUE_DELETED
        await broker.ensure_queue("q", [FilterGroup.below("test.other")])
        await broker.ensure_queue("bystander", EVERYTHING)
        async with broker.dead_letters() as letters:
            [letter] = await _take(letters, 1)
            assert await letters.act(letter.tag, Action.REPLAY) is ActionOutcome.REPLAYED
        async with broker.consume("q") as stream:
            await _take(stream, 1)
        await _assert_holds(broker, ["orphan"])
        await _assert_holds(broker, [], "bystander")

    @_given(delivery_limit=1)
    async def test_looking_at_a_dead_letter_does_not_wear_it_out(self, broker: Broker) -> None:
        await _make_dead_letters(broker, "kept")
        for _ in range(25):
            async with broker.dead_letters() as letters:
                [letter] = await _take(letters, 1)
                assert letter.delivery_count == 2

    @_given(Feature.BROWSE_PAST_LEFT, delivery_limit=1)
    async def test_a_browse_can_leave_more_than_a_window(self, broker: Broker) -> None:
        await _make_dead_letters(broker, *range(10))
        seen = []
        async with broker.dead_letters() as letters:
            for _ in range(10):
                seen += await _take(letters, 1)
                await letters.act(seen[-1].tag, Action.LEAVE)
            await _assert_quiet(letters)
        assert sorted(_names(seen)) == list(range(10))

    @_given(Feature.EXACT_LENGTH, max_length=1, dead_letter_max_length=2)
    async def test_the_oldest_dead_letters_make_room(self, broker: Broker) -> None:
        await _fill(broker, *range(5))
        await _assert_holds(broker, [4])
        async with broker.dead_letters() as letters:
            assert _names(await _take(letters, 2)) == [2, 3]
            await _assert_quiet(letters)

    @_given(Feature.PROMPT_EXPIRY, delivery_limit=1, dead_letter_ttl=0.3)
    async def test_dead_letters_expire(self, broker: Broker) -> None:
        await _make_dead_letters(broker, "forgotten")
        await trio.sleep(1.5)
        async with broker.dead_letters() as letters:
            await _assert_quiet(letters)
