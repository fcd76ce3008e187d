"""`watch --json` and the webhook."""

import subprocess
from contextlib import asynccontextmanager
from datetime import datetime

import httpx
import pytest
import trio

from tests.mirror.library import json_lines
from tests.mirror.receiver import SECRET
from tests.support import eventually
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.changes import Notice
from thumbtrio.mirror.webhook import Receiver, open_webhook
from thumbtrio.pipeline.observer import Result

READY, FAILED, REMOVED = (f"thumbnail.{kind}" for kind in ("ready", "failed", "removed"))


@pytest.mark.slow
def test_both_carry_one_event_for_each_source_with_its_description(library, receiver):
    library.add("a.jpg")
    command = library.command("watch", "--json", "--webhook", receiver.url)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        library.started.append(process)
        printed = process.stdout.readline()
        described = library.ls()["a.jpg"]
        library.add("notes", b"no picture")
        library.add("bad.jpg", b"words")
        printed += process.stdout.readline()
        (library.source / "a.jpg").unlink()
        eventually(lambda: len(receiver.received) == 3)
        process.terminate()
        printed += process.stdout.read()
        assert "not-for-logs" not in process.stderr.read()
    ready, failed, _ = events = json_lines(printed)
    assert library.ls()["bad.jpg"] == failed["data"]
    assert (list(ready), ready["data"]) == (["type", "timestamp", "data"], described)
    assert datetime.fromisoformat(ready["timestamp"]).tzinfo
    assert receiver.events() == [(FAILED, "bad.jpg"), (READY, "a.jpg"), (REMOVED, "a.jpg")]
    assert [{name: event[name] for name in ready} for event in receiver.received] == events


def test_sync_delivers_before_it_ends_and_does_not_remember_the_url(library, receiver):
    library.add("\u00e9.jpg")
    library.sync("--webhook", receiver.url)
    assert receiver.events() == [(READY, "\u00e9.jpg")]
    library.sync("--webhook", receiver.url)
    library.add("b.jpg")
    library.sync()
    assert len(receiver.attempts) == 1


@pytest.mark.slow
def test_a_receiver_that_hangs_delays_no_thumbnail_and_a_kill_loses_no_event(library, receiver):
    names = [f"{number}.jpg" for number in range(100, 250)]
    for name in names:
        library.add(name)
    receiver.answering.clear()
    receiver.status = 500
    process = library.watch("--webhook", receiver.url)
    eventually(lambda: len(library.thumbnails()) > 100 and receiver.attempts)
    process.kill()
    process.wait()
    unanswered = set(receiver.attempts)
    receiver.answering.set()
    library.sync("--dry-run")
    receiver.status = 204
    library.sync("--webhook", receiver.url)
    assert set(receiver.events()) == {(READY, name) for name in names}
    assert unanswered <= {event["id"] for event in receiver.received}


@pytest.mark.slow
def test_sync_keeps_what_a_receiver_refuses_and_follows_no_redirect(library, receiver):
    library.add("a.jpg")
    receiver.status = 307
    done = library.run("sync", "--webhook", receiver.url)
    assert (done.returncode, "answered 307" in done.stderr) == (0, True)
    assert "not-for-logs" not in done.stderr
    receiver.status = 204
    assert library.sync("--webhook", receiver.url) == {"unchanged": 1}
    assert receiver.events() == [(READY, "a.jpg")]


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("localhost/hook", SECRET, "http://"),
        ("http://localhost:99999/", SECRET, "http://"),
        ("http://localhost/", "", "THUMBTRIO_WEBHOOK_SECRET"),
        ("http://localhost/", "my pass phrase", "THUMBTRIO_WEBHOOK_SECRET"),
    ],
)
def test_a_webhook_needs_a_url_and_a_key(library, monkeypatch, url, secret, message):
    monkeypatch.setenv("THUMBTRIO_WEBHOOK_SECRET", secret)
    with pytest.raises(UsageError, match=message):
        library.sync("--webhook", url)
    assert not library.out.exists()


@asynccontextmanager
async def sending(count, answer):
    """That many events, on virtual time."""
    receiver, transport = Receiver.parse("http://app/", SECRET), httpx.MockTransport(answer)
    notices = [Notice(f"msg_{n}", "{}", "a.jpg", Result.GENERATED, 0) for n in range(count)]
    async with (
        open_sqlite_broker(None, QueuePolicy(prefetch=64).unbounded()) as broker,
        open_webhook(broker, receiver, transport) as webhook,
    ):
        await broker.publish([notice.to_event() for notice in notices])
        yield webhook


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["down", "hangs"])
async def test_a_days_outage_loses_no_event(autojump_clock, outage):
    day, received, attempts = 24 * 3600, [], []

    async def answer(request):
        attempts.append(request)
        if trio.current_time() < day:
            await trio.sleep(0 if outage == "down" else day)
            raise httpx.ConnectError("refused")
        received.append(request.headers["webhook-id"])
        return httpx.Response(200)

    async with sending(30, answer):
        await trio.sleep(day + 600)
    assert sorted(received) == sorted(f"msg_{number}" for number in range(30))
    assert len(attempts) < 3000


@pytest.mark.parametrize(("seconds", "is_taken"), [(12, True), (3600, False)])
async def test_sync_waits_for_a_slow_receiver_but_not_for_ever(autojump_clock, seconds, is_taken):
    async def answer(request):
        await trio.sleep(seconds)
        return httpx.Response(200)

    async with sending(40, answer) as webhook:
        assert await webhook.flush() == is_taken
    assert trio.current_time() < 60
