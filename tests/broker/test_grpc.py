"""The gRPC API of the real command, through grpcio."""

import uuid

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.broker.command import (
    OCCURRED,
    BrokerProcess,
    event,
    group,
    name_in,
    refused,
    unique,
    wait_for,
)
from tests.peers import wire
from tests.support import PATIENCE

NON_DURABLE = "ConsumeNonDurableEvents"
REPLAY, DISCARD, LEAVE = 1, 2, 3


def nested(depth):
    return {"a": nested(depth - 1) if depth > 1 else 1}


def test_a_published_event_is_echoed_and_delivered(server):
    queue = server.queue()
    sent = event(queue, {"name": "é", "deep": nested(29), "list": [1.5, None, True]})
    result = server.publisher.PublishEvent({"event": sent}).result
    assert (result.success, result.failure_reason) == (True, "")
    assert result.event.resource.resource_id == "/r"
    with server.with_acks(queue) as stream:
        [delivered] = next(stream).events
    assert (delivered.event_type, delivered.message) == (queue, result.event.message)
    assert delivered.published_at.seconds > delivered.occurred_at.seconds == OCCURRED


def test_a_batch_reports_on_each_event_in_order(server):
    types = ["a", "a/b", "a.b.c.d.e", "a.b.c.d.e.f"]
    batch = {"events": [event(kind, {"n": 1}) for kind in types]}
    results = server.publisher.BatchPublishEvents(batch).results
    assert [result.event.event_type for result in results] == types
    assert [(r.success, bool(r.failure_reason)) for r in results] == [(1, 0), (0, 1)] * 2


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        ({"event_type": ""}, "events[1].event_type"),
        ({"event_type": "a" * 257}, "events[1].event_type"),
        ({"resource": {"resource_id": "é" * 2049}}, "resource_id"),
        ({"message": {}}, "events[1].message"),
        ({"message": {"a": "x" * 65528}}, "events[1].message"),
        ({"message": {"a": [0] * 100_000}}, "events[1].message"),
        ({"message": nested(31)}, "nested"),
        ({"message": {"a": float("nan")}}, "not JSON"),
        ({"occurred_at": {}}, "occurred_at"),
        ({"occurred_at": {"seconds": 2**60}}, "occurred_at"),
        ({"event_type": "omni.storage.created", "resource": {}}, "resource_id"),
    ],
)
def test_one_bad_event_refuses_the_whole_batch(server, change, naming):
    queue = server.queue()
    good = event(queue, {"name": "refused"})
    with refused("INVALID_ARGUMENT", naming):
        server.publisher.BatchPublishEvents({"events": [good, good | change]})
    server.publish(queue, "accepted")
    with server.with_acks(queue) as stream:
        assert name_in(next(stream)) == "accepted"


def test_the_limits_of_a_batch_are_inclusive(server):
    def publish(*events):
        return server.publisher.BatchPublishEvents({"events": events}).results

    small, largest = event("a", {"n": 1}), event("a" * 256, {"a": "x" * 65527}, "é" * 2048)
    assert all(result.success for result in publish(largest, *[small] * 999))
    with refused("INVALID_ARGUMENT", "1000"):
        publish(*[small] * 1001)
    with refused("INVALID_ARGUMENT"):
        publish()
    with refused("RESOURCE_EXHAUSTED"):
        publish(*[largest] * 64)


def test_a_queue_is_ensured_updated_and_deleted(server):
    old, new = unique(), unique()
    made = server.consumer.CreateDurableQueue({"filter_groups": [group(old)]})
    named = {"queue_id": made.queue_id}
    again = server.consumer.CreateDurableQueue(named | {"filter_groups": [group(new)]})
    assert (made.created, again.created, again.queue_id) == (True, False, made.queue_id)
    change = {"current_filter_groups": [group(old)], "new_filter_groups": [group(new)]}
    server.publish(new, "too early")
    server.consumer.UpdateDurableQueue(named | change)
    server.publish(old, "too late")
    server.publish(new, "wanted")
    with server.with_acks(made.queue_id) as stream:
        assert name_in(next(stream)) == "wanted"
        server.consumer.DeleteDurableQueue(named)
        with refused("NOT_FOUND", "Queue not found"):
            next(stream)
    for call in (
        lambda: server.consumer.DeleteDurableQueue(named),
        lambda: server.consumer.UpdateDurableQueue(named | change),
        lambda: next(server.consumer.ConsumeDurableEvents(named)),
    ):
        with refused("NOT_FOUND"):
            call()


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"queue_id": "a b", "filter_groups": [group("a")]},
        {"queue_id": "a:nd", "filter_groups": [group("a")]},
        {"queue_id": "a" * 201, "filter_groups": [group("a")]},
        {"filter_groups": [group("")]},
        {"filter_groups": [group("a", "/", 9)]},
        {"filter_groups": [group("a", "x" * 4097)]},
        {"filter_groups": [{"event_type": "a", "filters": group("a")["filters"] * 101}]},
    ],
)
def test_a_bad_queue_is_refused(server, request_):
    with refused("INVALID_ARGUMENT"):
        server.consumer.CreateDurableQueue(request_)


def test_a_stream_needs_a_queue_id_unless_it_ends_first(server):
    with refused("INVALID_ARGUMENT", "Queue ID is missing"), server.with_acks("") as stream:
        next(stream)
    assert list(server.consumer.ConsumeDurableEventsWithAcks(iter([]), timeout=PATIENCE)) == []


def test_acks_win_nacks_repeat_and_strange_tags_are_ignored(server):
    queue = server.queue()
    server.publish(queue, "acked", "nacked")
    with server.with_acks(queue) as stream:
        first, second = next(stream).delivery_tag, next(stream).delivery_tag
        stream.send(ack_delivery_tags=[first, -5], nack_delivery_tags=[first, second, 10**12])
        assert name_in(next(stream)) == "nacked"
    server.wait_no_streams()
    server.publish(queue, "last")
    with server.with_acks(queue) as stream:
        assert wait_for("last", stream) == ["nacked", "last"]


def test_deliveries_go_on_after_a_half_close(server):
    queue = server.queue()
    with server.with_acks(queue) as stream:
        stream.half_close()
        for name in "ab":
            server.publish(queue, name)
            assert name_in(next(stream)) == name


@pytest.mark.slow
def test_the_deprecated_call_acknowledges_by_itself(tmp_path):
    flags = "--auto-ack-delay", "10ms", "--auto-ack-window", "2"
    with BrokerProcess(tmp_path / "db", *flags) as server:
        queue = server.queue()
        server.publish(queue, *range(10))
        stream = server.consumer.ConsumeDurableEvents({"queue_id": queue}, timeout=PATIENCE)
        assert wait_for(9, stream) == list(range(10))
        stream.cancel()
        server.wait_no_streams()
        server.publish(queue, "last")
        with server.with_acks(queue) as rest:
            assert set(wait_for("last", rest)) <= {8, 9, "last"}


def test_a_non_durable_stream_resumes_by_its_token(server):
    kind = unique()
    with server.call(NON_DURABLE, {"filter_groups": [group(kind, "/in/")]}) as stream:
        opening = next(stream)
        token = opening.reconnect_token
        assert (uuid.UUID(token).version, opening.events) == (4, [])
        server.publish(kind, "elsewhere", resource="/out/a")
        server.publish(kind, "live", resource="/in/a/b")
        live = next(stream)
        assert (name_in(live), live.reconnect_token) == ("live", token)
        assert live.supports_filter_update_acks
    server.publish(kind, "meanwhile", resource="/in/c")
    with server.call(NON_DURABLE, {"reconnect_token": token}) as stream:
        assert not next(stream).HasField("filter_update_ack")
        assert set(wait_for("meanwhile", stream)) <= {"live", "meanwhile"}


def test_filters_change_on_a_live_stream_and_each_change_is_acknowledged(server):
    old, new = group(unique()), group(unique())
    with server.call(NON_DURABLE, {"filter_groups": [old]}) as stream:
        assert len(next(stream).filter_update_ack.applied_filter_groups) == 1
        stream.send()
        stream.send(filter_groups=[old], previous_filter_groups=[old])
        assert next(stream).filter_update_ack.unchanged
        stream.send(filter_groups=[new], previous_filter_groups=[old])
        ack = next(stream).filter_update_ack
        assert (ack.unchanged, ack.applied_filter_groups[0].event_type) == (0, new["event_type"])
        server.publish(old["event_type"], "old")
        server.publish(new["event_type"], "new")
        assert name_in(next(stream)) == "new"
        stream.send(filter_groups=[old])
        with refused("INVALID_ARGUMENT", "previous_filter_groups"):
            next(stream)


@pytest.mark.parametrize(
    "opening",
    [
        {},
        {"previous_filter_groups": [group("a")]},
        {"filter_groups": [group("a")], "previous_filter_groups": [group("a")]},
        {"reconnect_token": "t", "filter_groups": [group("a")]},
        {"reconnect_token": "t", "previous_filter_groups": [group("a")]},
        {"reconnect_token": "two words"},
    ],
)
def test_a_bad_non_durable_opening_is_refused(server, opening):
    with refused("INVALID_ARGUMENT"), server.call(NON_DURABLE, opening) as stream:
        next(stream)


def test_a_reconnect_token_cannot_name_a_durable_queue(server):
    with refused("NOT_FOUND"), server.call(NON_DURABLE, {"reconnect_token": server.queue()}) as s:
        next(s)


def test_dead_letters_are_explained_and_only_discarding_loses_one(tmp_path):
    def act(stream, letter, action):
        stream.send(actions=[{"delivery_tag": letter.delivery_tag, "action": action}])
        report = next(stream).action_outcome
        assert report.delivery_tag == letter.delivery_tag
        return type(report).Outcome.Name(report.outcome), report.detail

    with BrokerProcess(tmp_path / "db", "--delivery-limit", "1", "--max-length", "1") as server:
        queue = server.queue()
        server.publish(queue, "evicted", "discarded", "poison")
        with server.with_acks(queue) as stream:
            for _ in range(2):
                stream.send(nack_delivery_tags=[next(stream).delivery_tag])
            with server.call("ManageDeadLetteredEvents", {}) as triage:
                evicted, discarded, poison = (next(triage).dead_lettered_event for _ in range(3))
                assert (evicted.reason, poison.reason, poison.delivery_count) == (3, 1, 2)
                assert (poison.origin_queue, poison.resource_id) == (f"event-queue:{queue}", "/r")
                triage.send(actions=[{"delivery_tag": 999, "action": DISCARD}])
                triage.send(actions=[{"delivery_tag": poison.delivery_tag}])
                assert act(triage, discarded, DISCARD)[0] == "OUTCOME_DISCARDED"
                assert act(triage, evicted, REPLAY)[0] == "OUTCOME_REPLAYED"
                assert name_in(next(stream)) == "evicted"
                server.consumer.DeleteDurableQueue({"queue_id": queue})
                outcome, detail = act(triage, poison, REPLAY)
                assert (outcome, queue in detail) == ("OUTCOME_ORIGIN_QUEUE_DELETED", True)
                assert act(triage, poison, LEAVE)[0] == "OUTCOME_LEFT"
        with server.call("ManageDeadLetteredEvents", {}) as triage:
            letter = next(triage).dead_lettered_event
            assert letter.event.message["name"] == "poison"
            tag = letter.delivery_tag
            triage.send(actions=[{"delivery_tag": tag, "action": n} for n in (LEAVE, DISCARD)])
            assert [next(triage).action_outcome.outcome for _ in range(2)] == [LEAVE, DISCARD]


def test_health_and_reflection(server):
    check = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest())
    assert check.status == check.SERVING
    services = ProtoReflectionDescriptorDatabase(server.channel).get_services()
    assert {wire.PUBLISHER, wire.CONSUMER} <= set(services)
