"""The REST API of the real command, through curl, requests and sseclient."""

import codecs
import json
import os
import subprocess
import sys

import pytest

from tests.broker.command import group, name_in, rest_event, unique, wait_for
from tests.support import PATIENCE

QUEUES, STREAM, DURABLE = "/queues/durable", "/events/stream", "/events/stream-durable"
CREATED = "omni.storage.created"


def as_json(method, body):
    return "-X", method, "-H", "Content-Type: application/json", "-d", json.dumps(body)


def test_a_queue_from_creation_to_deletion_with_curl(server):
    kind, other = unique(), unique()
    groups = [group(kind, "/in/", "starts_with_greedy")]
    status, generated = server.curl(QUEUES, *as_json("POST", {"filter_groups": groups}))
    assert (status, generated["created"]) == (200, True)
    create = as_json("POST", {"queue_id": kind, "filter_groups": groups})
    assert server.curl(QUEUES, *create) == (201, {"queue_id": kind, "created": True})
    assert server.curl(QUEUES, *create) == (200, {"queue_id": kind, "created": False})
    new = [*groups, {"event_type": other, "filters": []}]
    change = {"queue_id": kind, "current_filter_groups": groups, "new_filter_groups": new}
    assert server.curl(QUEUES, *as_json("PATCH", change)) == (200, {"success": True})

    sent = rest_event(other, {"name": "é\n"}) | {"resource": None}
    result = {"event": sent, "success": True, "failure_reason": None}
    assert server.curl("/events", *as_json("POST", {"event": sent})) == (200, {"result": result})
    with server.sse(DURABLE, queue_id=kind) as frames:
        assert next(frames)[0] == "connected"
        _, data = next(frames)
        assert data.pop("published_at").endswith("Z")
        del sent["resource"]
        assert data == sent | {"principal_identity": ""}
        assert server.curl(f"{QUEUES}?queue_id={kind}", "-X", "DELETE") == (200, {"success": True})
        [(name, error)] = frames
        assert (name, error["status_code"], error["grpc_code"]) == ("error", 404, [5, "not found"])
    assert server.curl(f"{QUEUES}?queue_id={kind}", "-X", "DELETE")[0] == 404
    assert server.curl(QUEUES, *as_json("PATCH", change))[0] == 404
    assert server.curl(f"{DURABLE}?queue_id={kind}")[0] == 404


def test_curl_streams_frames_as_they_come(server):
    kind = unique()
    query = ["-G", "--data-urlencode", f"filter_groups={json.dumps([group(kind)], indent=2)}"]
    run = ["curl", "-sN", "--noproxy", "*", "-m", str(PATIENCE), server.api + STREAM, *query]
    with subprocess.Popen(run, stdout=subprocess.PIPE) as curl:

        def frame():
            lines = iter(curl.stdout.readline, b"\r\n")
            return dict(line.decode().removesuffix("\r\n").split(": ", 1) for line in lines)

        hello = frame()
        server.publish(kind, "a")
        first = frame()
        curl.terminate()
    assert (hello["event"], hello["id"]) == (
        "connected",
        json.loads(hello["data"])["reconnect_token"],
    )
    assert (first.keys(), json.loads(first["data"])["message"]) == (
        {"event", "data"},
        {"name": "a"},
    )


@pytest.mark.parametrize("in_header", [True, False])
def test_a_token_resumes_a_stream_and_updates_its_filters(server, in_header):
    old, new = unique(), unique()
    with server.sse(STREAM, filter_groups=[group(old)]) as frames:
        token = next(frames)[1]["reconnect_token"]
    carrier = {"headers": {"Last-Event-ID": token}} if in_header else {"reconnect_token": token}
    server.wait_no_streams()
    server.publish(old, "meanwhile")
    with server.sse(STREAM, **carrier) as frames:
        assert next(frames)[1]["reconnect_token"] == token
        assert name_in(next(frames)) == "meanwhile"
    change = {"filter_groups": [group(new)], "previous_filter_groups": [group(old)]}
    with server.sse(STREAM, **carrier, **change) as frames:
        next(frames)
        server.publish(old, "old")
        server.publish(new, "new")
        assert "old" not in wait_for("new", frames)


def test_a_browsers_reconnect_keeps_the_filters(server):
    kind = unique()
    with server.sse(STREAM, filter_groups=[group(kind)]) as frames:
        header = {"Last-Event-ID": next(frames)[1]["reconnect_token"]}
    with server.sse(STREAM, header, filter_groups=[group("other")], reconnect_token="x") as frames:
        next(frames)
        server.publish(kind, "kept")
        assert name_in(next(frames)) == "kept"


@pytest.mark.slow
def test_a_stream_with_no_acks_outruns_its_window_and_head_takes_nothing(server):
    queue = server.queue()
    server.publish(queue, *range(600))
    assert server.rest("HEAD", DURABLE, params={"queue_id": queue}).status_code == 405
    with server.sse(DURABLE, queue_id=queue) as frames:
        next(frames)
        assert wait_for(599, frames) == list(range(600))


@pytest.mark.parametrize(
    ("query", "header", "status"),
    [
        ({}, None, 400),
        ({"filter_groups": "[]"}, None, 400),
        ({"filter_groups": "[{"}, None, 400),
        ({"filter_groups": "[" * 20_000}, None, 400),
        ({"filter_groups": '[{"event_type": "a"}]'}, None, 400),
        ({"filter_groups": json.dumps([group("a/b")])}, None, 400),
        ({"filter_groups": json.dumps([group("a", "", "eq")])}, None, 422),
        ({"filter_groups": json.dumps([group("a", "/", "glob")])}, None, 422),
        ({"filter_groups": "x" * 65537}, None, 422),
        ({"filter_groups": json.dumps([group("a")]), "reconnect_token": "t"}, None, 400),
        ({"previous_filter_groups": json.dumps([group("a")])}, "t", 400),
        ({"reconnect_token": "sécret"}, None, 422),
        ({}, "secret word", 422),
        ({}, "unknown", 404),
    ],
)
def test_a_bad_stream_is_refused_with_a_status(server, query, header, status):
    response = server.rest("GET", STREAM, params=query, headers={"Last-Event-ID": header})
    assert response.status_code == status
    assert response.json()["detail"]
    assert "cret" not in response.text


@pytest.mark.parametrize(
    ("groups", "status"),
    [
        ([group("a", "/", kind) for kind in ("EQ", "starts_with_lazy", "UNSPECIFIED", 0)], 200),
        ([group("a.b.c.d.e", "/a" * 35), group("a", "/a" * 99, "eq")], 200),
        ([group(CREATED, "s3://b/"), group("omni.storage.dir_created", "/a/", 2)], 200),
        ([], 422),
        ([group("a")] * 101, 422),
        ([group("a.b.c.d.e.f")], 400),
        ([group("a", "/a" * 36)], 422),
        ([group("a", "/", True)], 422),
        ([group("a", "/", [])], 422),
        ([{"event_type": CREATED, "filters": []}], 422),
        ([group(CREATED, "/a")], 422),
        ([group(CREATED.upper(), "/a/", "eq")], 422),
        ([group("omni.storage.dir_deleted", "/a/")], 422),
    ],
)
def test_the_rules_for_filters(server, groups, status):
    assert server.rest("POST", QUEUES, json={"filter_groups": groups}).status_code == status


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"event_type": "a b"}, 422, "event_type"),
        ({"event_type": "a\n"}, 422, "event_type"),
        ({"occurred_at": "2024-01-01 00:00:00"}, 422, "occurred_at"),
        ({"occurred_at": "2024-13-01T00:00:00Z"}, 422, "occurred_at"),
        ({"occurred_at": "0001-01-01T00:00:00+01:00"}, 422, "occurred_at"),
        ({"message": []}, 422, "message"),
        ({"message": {"a": "é" * 11_000}}, 422, "message"),
        ({"message": {"a": json.loads("[" * 30 + "]" * 30)}}, 422, "message"),
        ({"message": {}}, 400, None),
        ({"event_type": CREATED, "resource": None}, 400, None),
    ],
)
def test_a_bad_event_is_named(server, change, status, field):
    good = rest_event("a", {"n": 1})
    response = server.rest("POST", "/events/batch", json={"events": [good, good | change]})
    assert response.status_code == status
    detail = response.json()["detail"]
    assert detail[0]["loc"] == ["body", "events", 1, field] if field else "events[1]" in detail


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff", b"[" * 2**21, b'{"event": "\\ud800"}', b'{"event": NaN}', b"[]"],
    ids=lambda body: repr(body[:20]),
)
def test_a_body_that_is_no_request_is_refused(server, body):
    assert server.rest("POST", "/events", data=body).status_code == 422


def test_a_saved_file_and_any_time_zone_reach_a_grpc_consumer(server):
    queue = server.queue()
    sent = rest_event(queue, {"a": json.loads("[" * 29 + "]" * 29)})
    sent["occurred_at"] = "1970-01-02T01:00:00.123456789+01:00"
    saved = (
        codecs.BOM_UTF8 + json.dumps({"events": [sent]}, indent=1).replace("\n", "\r\n").encode()
    )
    assert server.rest("POST", "/events/batch", data=saved).json()["results"][0]["success"]
    with server.with_acks(queue) as stream:
        time = next(stream).events[0].occurred_at
    assert (time.seconds, time.nanos) == (86400, 123456000)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_may_be_four_mebibytes_and_no_more(server, chunked):
    def post(size):
        body = json.dumps({"event": rest_event("a", {"n": 1})}).ljust(size).encode()
        return server.rest("POST", "/events", data=iter([body]) if chunked else body)

    assert post(4 * 2**20).status_code == 200
    refusal = post(4 * 2**20 + 1)
    assert (refusal.status_code, refusal.headers["connection"]) == (413, "close")


def test_health_and_metrics(server):
    def published():
        text = server.web.get(f"{server.url}/metrics").text
        return float(text.split("\nthumbtrio_broker_events_published_total ")[1].split()[0])

    assert server.web.get(f"{server.url}/api/v1/health").json() == {"status": "healthy"}
    before = published()
    server.publish(unique(), "a", "b")
    assert published() == before + 2


@pytest.mark.slow
def test_schemathesis_finds_no_fault(server, tmp_path):
    """Without the streams, which never end. Their bad requests are in the table above."""
    options = ["--seed=1", "--max-examples=10", "--phases=fuzzing", "--exclude-path-regex=stream"]
    run = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "*"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Tested: 7" in run.stdout
