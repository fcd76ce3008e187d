"""What the SQLite broker promises beyond the conformance suite."""

import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest
import trio

from thumbtrio.brokers import Action, ActionOutcome, DeathReason
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import join_sqlite_broker, open_sqlite_broker, store
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup

ALL = [FilterGroup.below("t")]
DAY = 86400


@pytest.fixture
def path(tmp_path):
    return tmp_path / "broker.db"


async def fill(broker, *names):
    await broker.ensure_queue("q", ALL)
    await broker.publish([Event("t", {"name": name}) for name in names])


async def take(stream):
    with trio.fail_after(60):
        item = await stream.receive()
    return item.events[0].message["name"], item


def die_holding_a_delivery(opener):
    program = f"""
        import os, trio
        from pathlib import Path
        from thumbtrio.brokers.sqlite import *
        store.LEASE = 0.5
        async def main():
            async with {opener} as broker, broker.consume("q") as stream:
                await stream.receive()
                os.kill(os.getpid(), 9)
        trio.run(main)
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program)]).returncode == -9


def edit(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as connection:
        connection.execute(statement)


async def test_a_message_that_kills_its_consumer_runs_out_of_attempts(path):
    policy = QueuePolicy(delivery_limit=1)
    async with open_sqlite_broker(path, policy) as broker:
        await fill(broker, "poison")
    for _ in range(2):
        die_holding_a_delivery(f"open_sqlite_broker(Path({str(path)!r}))")
    async with open_sqlite_broker(path, policy) as broker, broker.dead_letters() as letters:
        name, letter = await take(letters)
    assert (name, letter.reason, letter.delivery_count) == ("poison", DeathReason.DELIVERY_LIMIT, 2)


async def test_time_spent_down_does_not_make_a_queue_idle(path):
    async with open_sqlite_broker(path) as broker:
        await fill(broker, "kept")
    edit(path, f"UPDATE queues SET idle_since = idle_since - {2 * DAY}")
    async with open_sqlite_broker(path) as broker, broker.consume("q") as stream:
        assert (await take(stream))[0] == "kept"


async def test_a_second_owner_is_refused_under_any_name(path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    async with open_sqlite_broker(path):
        with pytest.raises(ServiceError, match="in use by another"):
            async with open_sqlite_broker(tmp_path / "link"):
                pass


@pytest.mark.slow
async def test_a_secondary_and_the_owner_see_each_others_work(path):
    async with open_sqlite_broker(path, QueuePolicy(delivery_limit=0)) as owner:
        await fill(owner, "held")
        async with owner.consume("q") as stream:
            _, held = await take(stream)
            async with join_sqlite_broker(path) as secondary:
                await secondary.ensure_queue("tail", [FilterGroup.below("other")], durable=False)
                await fill(secondary, "from the secondary")
                assert (await take(stream))[0] == "from the secondary"
                await owner.publish([Event("other", {"name": "from the owner"})])
                async with secondary.consume("tail") as tail:
                    assert (await take(tail))[0] == "from the owner"
                await stream.settle(nacks=[held.tag])
                async with secondary.dead_letters() as letters:
                    _, letter = await take(letters)
                    assert await letters.act(letter.tag, Action.REPLAY) is ActionOutcome.REPLAYED
                assert (await take(stream))[0] == "held"
                await secondary.delete_queue("q")
            with pytest.raises(ServiceError, match="Queue not found"):
                await take(stream)
            await owner.wait_backlog(["q"], 0)


async def test_a_secondary_enforces_no_bounds_of_its_own(path):
    async with open_sqlite_broker(path, QueuePolicy().unbounded()) as owner:
        await fill(owner, "old")
    edit(path, f"UPDATE messages SET queued_at = queued_at - {2 * DAY}")
    async with join_sqlite_broker(path) as secondary, secondary.consume("q") as stream:
        assert (await take(stream))[0] == "old"


async def test_what_a_killed_secondary_held_comes_back(path):
    async with open_sqlite_broker(path) as owner:
        await fill(owner, "held")
        die_holding_a_delivery(f"join_sqlite_broker(Path({str(path)!r}))")
        async with owner.consume("q") as stream:
            assert (await take(stream))[0] == "held"


def test_a_secondary_creates_no_file(path):
    with pytest.raises(ServiceError, match="no broker at"):
        join_sqlite_broker(path)


async def test_a_failed_commit_costs_only_its_own_publish(monkeypatch, autojump_clock):
    def disk_full(self, bodies):
        enqueue(self, bodies)
        raise sqlite3.OperationalError("database or disk is full")

    enqueue = store.Store._enqueue
    async with open_sqlite_broker(None, QueuePolicy(prefetch=3)) as broker:
        await fill(broker, *range(4))
        async with broker.consume("q") as stream:
            await stream.settle([(await take(stream))[1].tag])
            with monkeypatch.context() as patch:
                patch.setattr(store.Store, "_enqueue", disk_full)
                with pytest.raises(ServiceError, match="disk is full"):
                    await fill(broker, "refused")
            await fill(broker, 4)
            for expected in range(1, 5):
                name, delivery = await take(stream)
                assert name == expected
                await stream.settle([delivery.tag])
        with trio.fail_after(1):
            await broker.wait_backlog(["q"], 0)


async def test_an_event_that_is_not_json_fails_alone():
    bad, good = Event("t", {"name": "\udc80"}), Event("t", {"name": "good"})
    async with open_sqlite_broker(None) as broker:
        await fill(broker)
        error, none = await broker.publish([bad, good])
        assert (error.code, none) == (Code.INVALID_ARGUMENT, None)
        with pytest.raises(ServiceError, match="not JSON"):
            await broker.publish([bad, good], together=True)


async def test_consumers_with_room_take_turns(autojump_clock):
    async with open_sqlite_broker(None) as broker:
        await fill(broker)
        async with broker.consume("q") as one, broker.consume("q") as other:
            for number, stream in enumerate([one, other] * 3):
                await fill(broker, number)
                name, delivery = await take(stream)
                assert name == number
                await stream.settle([delivery.tag])


async def test_the_default_bounds_fall_due_on_time_with_no_polling(autojump_clock, monkeypatch):
    def counted(self):
        transactions.append(trio.current_time())
        return finish(self)

    finish, transactions = store.Store.finish, []
    monkeypatch.setattr(store.Store, "finish", counted)
    async with open_sqlite_broker(None, QueuePolicy(idle_expiry=None)) as broker:
        await fill(broker, "slow")
        with pytest.raises(ServiceError, match="cancelled this stream"):  # noqa: PT012
            async with broker.consume("q") as stream:
                await stream.receive()
                await stream.receive()
        assert trio.current_time() == 1800
        async with broker.dead_letters() as letters:
            assert (await letters.receive()).reason is DeathReason.EXPIRED
        assert trio.current_time() == DAY
        await trio.sleep(30 * DAY)
    assert len(transactions) < 20


async def test_thousands_expire_at_once_in_order(autojump_clock):
    async with open_sqlite_broker(None, QueuePolicy(message_ttl=5)) as broker:
        await fill(broker, *range(2000))
        await broker.wait_backlog(["q"], 0)
        assert trio.current_time() == 5
        async with broker.dead_letters() as letters:
            assert [(await take(letters))[0] for _ in range(20)] == list(range(20))
