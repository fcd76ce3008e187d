"""`queue`, `dlq` and `events` as real processes, on each kind of broker."""

import hashlib
import json
import signal
import socket

import pytest
import trio
from click.testing import CliRunner

import thumbtrio
from tests.broker.command import BrokerProcess, unique
from tests.client.conftest import Operator, make_dead_letters, make_dead_letters_at
from tests.peers.notification import LEAVE
from tests.support import RED, colour_of, eventually
from thumbtrio.cli import main
from thumbtrio.cli.operating.notation import filter_group
from thumbtrio.core.filters import Router, bindings

HOSTILE = "\x1b]0;title\x07\x9b2J\u202e\nforged"


def lines(count, event_type="t"):
    events = (
        {"event_type": event_type, "resource_id": f"/{n % 2}/{n}", "message": {"number": n}}
        for n in range(count)
    )
    return "".join(json.dumps(event) + "\n" for event in events)


def fill_dead_letters(server, queue_id, count):
    async def nack():
        async with thumbtrio.connect(server.address) as client:
            await make_dead_letters(client, queue_id, count)

    trio.run(nack)


OURS = ["api", "file", "rabbitmq"]


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture(params=["api", *slow("file", "rabbitmq", "nvidia")])
def anywhere(request, tmp_path):
    """An operator, and a server of the same queues through which to make dead letters."""
    if request.param == "nvidia":
        yield Operator("--broker", request.getfixturevalue("nvidia").endpoint), None
    elif request.param == "rabbitmq":
        url, flags = request.getfixturevalue("rabbitmq").url, ["--namespace", unique()[:32]]
        with BrokerProcess(url, "--delivery-limit", "0", *flags) as server:
            yield Operator(*flags, THUMBTRIO_BROKER=url), server
    else:
        server = request.getfixturevalue("server")
        where = server.address if request.param == "api" else tmp_path / "broker.db"
        yield Operator("--broker", where), server


@pytest.mark.slow
def test_the_life_of_a_queue(anywhere):
    operator, _ = anywhere
    assert operator.json("queue", "create", "q", "t=/0/") == {"queue_id": "q", "created": True}
    operator.run("queue", "update", "q", "--add", "t=/1/*", "--remove", "t=/0/", input="y\n")
    assert operator.json("events", "publish", input=lines(31)) == {"published": 31, "failures": []}
    assert operator.json("queue", "drain", "q", "--yes") == {"queue_id": "q", "discarded": 15}
    operator.run("queue", "delete", "q", input="yes\n")
    operator.run("queue", "drain", "q", "--yes", exits=1)
    assert "password" not in operator.stderr


@pytest.mark.slow
@pytest.mark.parametrize("anywhere", OURS, indirect=True)
def test_the_life_of_dead_letters(anywhere):
    operator, server = anywhere
    queue = server.queue()
    operator.run("events", "publish", input=lines(12, queue))
    fill_dead_letters(server, queue, 12)
    listed = operator.json("dlq", "list", "--queue", queue)
    assert listed["complete"]
    numbers = [one["events"][0]["message"]["number"] for one in listed["letters"]]
    assert sorted(numbers) == list(range(12))
    assert {(one["reason"], one["delivery_count"]) for one in listed["letters"]} == {
        ("delivery_limit", 1)
    }
    replayed = operator.json("dlq", "replay", "--filter", f"{queue}=/1/", "--limit", "4")
    assert replayed == {"replayed": 4, "kept": 0, "complete": False}
    with server.with_acks(queue) as call:
        assert [next(call).events[0].message["number"] % 2 for _ in range(4)] == [1] * 4
        server.consumer.DeleteDurableQueue({"queue_id": queue})
    assert operator.json("dlq", "replay", exits=1) == {"replayed": 0, "kept": 8, "complete": True}
    assert f"queue {queue} is gone" in operator.stderr
    assert operator.json("dlq", "discard", input="y\n")["discarded"] == 8
    assert "Discard 8 dead letters" in operator.stderr


def test_tail_prints_what_publish_reads(anywhere):
    operator, _ = anywhere
    with operator.start("events", "tail", "t", "--json") as tail:
        try:
            assert tail.stderr.readline().startswith("Listening")
            operator.run("events", "publish", "t", '{"name": "\u00e9"}', "--resource", "/r")
            first = tail.stdout.readline()
            operator.run("events", "publish", input=first)
            again = json.loads(tail.stdout.readline())
        finally:
            tail.send_signal(signal.SIGINT)
    assert tail.returncode == 0
    assert again["message"] == {"name": "\u00e9"}
    assert again["occurred_at"] == json.loads(first)["occurred_at"]


@pytest.mark.slow
def test_nothing_is_destroyed_without_consent(server, tmp_path):
    operator, queue = Operator("--broker", tmp_path / "broker.db"), server.queue()
    server.publish(queue, "dead")
    fill_dead_letters(server, queue, 1)
    server.publish(queue, "waiting")
    operator.run("queue", "drain", queue, input="n\n", exits=1)
    operator.run("queue", "update", queue, "--remove", queue, input="\n", exits=1)
    operator.run("dlq", "discard", input="no\ny\n", exits=1)
    operator.run("queue", "delete", queue, exits=2)
    assert "--yes" in operator.stderr
    with operator.start("queue", "delete", queue) as asking:
        assert asking.stderr.read(6) == "Delete"
        asking.send_signal(signal.SIGINT)
        assert asking.wait() == 1
    server.publish(queue, "later")
    assert operator.json("queue", "drain", queue, "--yes")["discarded"] == 2
    assert operator.json("dlq", "discard", "--reason", "expired", "--yes")["discarded"] == 0
    assert operator.json("dlq", "discard", "--yes")["discarded"] == 1


@pytest.mark.slow
def test_text_from_events_cannot_drive_the_terminal(server):
    operator, queue = Operator("--broker", server.address), server.queue()
    with operator.start("events", "tail", queue, "--count", "1") as tail:
        tail.stderr.readline()
        server.publish(queue, HOSTILE, resource="/" + HOSTILE)
        tailed = tail.stdout.read()
    fill_dead_letters(server, queue, 1)
    for printed in tailed, operator.run("dlq", "list"), operator.run("dlq", "list", "--json"):
        assert "forged" in printed
        assert printed.removesuffix("\n").isprintable()
    assert json.loads(printed)["letters"][0]["events"][0]["message"] == {"name": HOSTILE}


def test_a_bad_line_costs_only_itself(server):
    bad = [
        "{",
        "[]",
        '{"event_type": "t"}',
        '{"event_type": "t", "message": {"a": 1}, "resource": "/a"}',
        '{"event_type": "t", "message": {"a": 1}, "occurred_at": "2025-01-01T12:00:00"}',
        '{"event_type": "omni.storage.created", "message": {"a": 1}}',
    ]
    text = lines(1) + "\n" + "\n".join(bad) + "\n" + lines(1).strip()
    result = Operator("--broker", server.address).json("events", "publish", input=text, exits=1)
    assert result["published"] == 2
    assert [failure["line"] for failure in result["failures"]] == [3, 4, 5, 6, 7, 8]


@pytest.mark.slow
def test_an_unreachable_broker_is_an_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        operator = Operator("--broker", f"127.0.0.1:{reserved.getsockname()[1]}")
        for words in ("dlq", "list"), ("events", "tail", "t"), ("events", "publish"):
            operator.run(*words, input=lines(1), exits=1)
            assert "cannot connect" in operator.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("dlq list", "say which broker"),
        ("dlq list --broker missing", "is not HOST:PORT"),
        ("dlq list --broker .", "is not HOST:PORT"),
        ("dlq list --broker amqp:/user:hunter2@host", "is not HOST:PORT"),
        ("dlq list --broker ampq://user:hunter2@host", "password"),
        ("dlq list --broker empty.db --namespace a", "only for an amqp://"),
        ("dlq list --broker empty.db --reason boredom", "delivery_limit"),
        ("queue create q t=/a/** --broker empty.db", "no pattern"),
        ("queue create q /photos/ --broker empty.db", "an event type"),
        ("queue update q --broker empty.db", "--add"),
        ("queue ids a,,b", "blank"),
        ("events publish t --broker empty.db", "message"),
        ("events publish t {name} --broker empty.db", "not JSON"),
        ("events publish --resource /a --broker empty.db", "--resource"),
    ],
)
def test_bad_usage_is_explained(words, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.db").touch()
    result = CliRunner().invoke(main, words.split())
    assert result.exit_code == 2
    assert complaint in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("t", ["", "/a", "/a/b", "/a/b/c"]),
        ("t=/a/", ["/a", "/a/b", "/a/b/c"]),
        ("t=/a/*", ["/a/b"]),
        ("t=/a", ["/a"]),
        ("t=", [""]),
    ],
)
def test_the_filter_notation(text, taken):
    router = Router()
    router.bind(0, bindings([filter_group(text)]))
    assert [one for one in ["", "/a", "/a/b", "/a/b/c"] if router.route("t", one)] == taken


@pytest.mark.slow
def test_ids_depend_on_the_set_of_prefixes():
    digest = hashlib.sha256(b"s3://a/,s3://b/").hexdigest()
    assert Operator().json("queue", "ids", "s3://b/, s3://a/", "s3://b/") == {
        kind: f"thumbnail-service-{kind}-{digest}" for kind in ("storage", "worker")
    }


# NVIDIA's service


@pytest.fixture
def in_pod(nvidia):
    nvidia.accepts = lambda token: token == "secret"
    return Operator(NOTIFICATIONS_EVENT_CONSUMER_ENDPOINT=nvidia.endpoint, THUMBTRIO_TOKEN="secret")


@pytest.mark.slow
def test_a_listing_at_nvidia_asks_and_then_looks_once_at_one_window(nvidia, in_pod):
    make_dead_letters_at(nvidia, "q", 25)
    in_pod.run("dlq", "list", input="n\n", exits=1)
    assert "21st" in in_pod.stderr
    assert not nvidia.count("ManageDeadLetteredEvents")
    listed = in_pod.json("dlq", "list", input="y\n")
    assert (len(listed["letters"]), listed["complete"]) == (10, False)
    assert "one prefetch window" in in_pod.stderr
    eventually(lambda: sorted(nvidia.looks()) == [0] * 15 + [1] * 10)
    assert nvidia.actions == []


@pytest.mark.slow
def test_a_replay_at_nvidia_loses_no_letter_of_a_deleted_queue(nvidia, in_pod):
    make_dead_letters_at(nvidia, "gone", 3)
    make_dead_letters_at(nvidia, "q", 25)
    nvidia.delete_queue("gone")
    result = in_pod.json("dlq", "replay", "--yes", exits=1)
    assert (result["replayed"], result["kept"], nvidia.queues()["q"]["ready"]) == (25, 3, 25)
    eventually(lambda: nvidia.looks() == [1, 1, 1])
    assert in_pod.json("dlq", "discard", "--limit", "3", input="y\n")["discarded"] == 3
    assert nvidia.looks() == []
    assert LEAVE not in nvidia.actions
    nvidia.publish("q", {"the filters": "are still there"})
    assert nvidia.queues()["q"]["ready"] == 26


@pytest.mark.slow
def test_two_brokers_in_the_environment_are_not_guessed_between(nvidia, in_pod):
    in_pod.environment["THUMBTRIO_BROKER"] = nvidia.endpoint
    in_pod.run("queue", "delete", "q", "--yes", exits=2)
    assert not nvidia.calls


# The embedded state


@pytest.mark.slow
@pytest.mark.parametrize("outside", [False, True])
def test_a_running_watch_picks_up_a_replay(library, outside):
    if outside:
        library.use_outside_folder()
    library.add("first.jpg")
    library.sync("--size", "256x256")
    obstacle = library.out / "256x256/trip"
    obstacle.write_text("a file, where a folder has to go")
    library.add("trip/a.jpg")
    library.watch("--size", "256x256", "--nack-redelivery-delay-secs", "10ms")
    operator = Operator("--broker", library.out if outside else library.source)
    [letter] = eventually(lambda: operator.json("dlq", "list")["letters"])
    assert letter["queue_id"] == Operator().json("queue", "ids", "/")["worker"]
    obstacle.unlink()
    assert not library.thumbnail("trip/a.jpg").exists()
    assert operator.json("dlq", "replay")["replayed"] == 1
    eventually(library.thumbnail("trip/a.jpg").exists)
    assert colour_of(library.thumbnail("trip/a.jpg")) == RED


@pytest.mark.slow
def test_the_state_can_be_used_with_no_owner_running(library):
    library.add("a.jpg")
    library.sync("--state", library.base / "state")
    operator = Operator("--broker", library.base / "state")
    assert operator.json("dlq", "list") == {"letters": [], "complete": True}
