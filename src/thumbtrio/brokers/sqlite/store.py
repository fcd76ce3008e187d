"""The rules of the queues, as SQL. Nothing here waits, and all of it runs inside a transaction.

The tables hold all state, so after a crash, a rollback or another process's commit it is enough to
read them again. A transaction is `begin`, any changes, then `finish`. A change marks its queue as
dirty, and `finish` processes only dirty queues, so idle ones cost nothing.
"""

import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from thumbtrio.brokers import Action, ActionOutcome, DeathReason
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite.catalog import Catalog, Queue, bindings_text
from thumbtrio.brokers.sqlite.schema import DEAD, OWNER
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.filters import Binding

LEASE = 30.0  # A secondary process's consumers are detached unless it renews within this time.

_WAITING = "FROM messages WHERE queue = ?1 AND holder = 0"
_LISTED = "id IN (SELECT value FROM json_each(?))"


class Message(NamedTuple):
    id: int
    attempts: int
    queued_at: float
    reason: str
    origin: str
    body: bytes


@attrs.define
class Report:
    """The results of one transaction for this process."""

    assigned: dict[int, list[Message]] = attrs.Factory(dict)  # by consumer
    lengths: dict[str, int] = attrs.Factory(dict)  # by queue name; only those that may have changed
    attached: set[int] | None = None  # our consumers, if any may have been detached
    due_in: float = math.inf  # seconds until something expires


class Store:
    _connection: sqlite3.Connection

    def __init__(self, policy: QueuePolicy, process: int, clock: Callable[[], float]) -> None:
        self.policy = policy
        self.process = process
        self.catalog = Catalog()
        self._clock = clock
        self._version: int | None = None
        self._dirty: set[int] = set()
        self._report = Report()
        self._consumers_changed = False
        self._opened_at = self._now = self._due = clock()

    def may_route(self, event_type: str) -> bool:
        """False only if no queue takes this type. Also valid between transactions."""
        unsure = self._version is None or self.process != OWNER
        return unsure or self.catalog.router.knows(event_type)

    def begin(self, connection: sqlite3.Connection) -> None:
        self._connection, self._now, self._report = connection, self._clock(), Report()
        [(version,)] = self._sql("PRAGMA data_version")  # It changes only with others' commits.
        if version != self._version:
            known = self.catalog.by_name
            rows = self._sql("SELECT id, name, durable, bindings FROM queues")
            self.catalog, self._version = Catalog.from_rows(rows), version
            self._report.lengths = dict.fromkeys(known, 0)
            self._consumers_changed, self._due = True, self._now
        if self._now >= self._due:
            self._sweep()

    def finish(self) -> Report:
        while self._dirty:
            if queue := self.catalog.by_id.get(self._dirty.pop()):
                self._process(queue)
        if self._consumers_changed:
            ours = self._column("SELECT id FROM consumers WHERE process = ?", self.process)
            self._report.attached, self._consumers_changed = set(ours), False
        self._report.due_in = self._due - self._now
        return self._report

    def rolled_back(self) -> None:
        self._version = None

    def recover(self) -> None:
        """Requeue what the last owner held when it died."""
        for consumer in self._column("SELECT id FROM consumers WHERE process = ?", OWNER):
            self.detach(consumer)

    # Queues

    def ensure(self, name: str, bindings: frozenset[Binding], durable: bool) -> bool:
        if name in self.catalog.by_name:
            return False
        [number] = self._column(
            "INSERT INTO queues (name, durable, bindings, idle_since) VALUES (?, ?, ?, ?)"
            " RETURNING id",
            *(name, durable, bindings_text(bindings), self._now),
        )
        self.catalog.add(Queue(number, name, durable, bindings))
        self._expired(self._now, self._idle_window(durable))
        return True

    def update(self, name: str, current: frozenset[Binding], new: frozenset[Binding]) -> None:
        queue = self.catalog.named(name)
        if new != current:
            self.catalog.rebind(queue, (queue.bindings - current) | new)
            text = bindings_text(queue.bindings)
            self._sql("UPDATE queues SET bindings = ? WHERE id = ?", text, queue.id)

    def delete(self, name: str) -> None:
        queue = self.catalog.named(name)
        self._sql("DELETE FROM queues WHERE id = ?", queue.id)
        self._sql("DELETE FROM messages WHERE queue = ?", queue.id)
        if self._sql("DELETE FROM consumers WHERE queue = ? RETURNING id", queue.id):
            self._consumers_changed = True
        self.catalog.remove(queue)
        self._report.lengths[name] = 0

    # Messages

    def publish(self, messages: Iterable[tuple[str, str, bytes]]) -> None:
        """Each message is an event type, a resource id and a body."""
        route = self.catalog.router.route
        self._enqueue(
            [(queue, body) for kind, resource, body in messages for queue in route(kind, resource)]
        )

    def attach(self, consumer: int, name: str | None, prefetch: int | None) -> None:
        """With no name, to the dead letters. The report tells if there was no such queue."""
        queue = self.catalog.by_id[DEAD] if name is None else self.catalog.by_name.get(name)
        if queue is None:
            self._consumers_changed = True
            return
        row = consumer, queue.id, self.process, prefetch or self.policy.prefetch
        self._sql("INSERT INTO consumers VALUES (?, ?, ?, ?, NULL)", *row)
        self._sql("UPDATE queues SET idle_since = NULL WHERE id = ?", queue.id)
        self._renew_lease()
        self._dirty.add(queue.id)

    def settle(self, consumer: int, acks: Sequence[int], nacks: Sequence[int]) -> None:
        for number in self._column("SELECT queue FROM consumers WHERE id = ?", consumer):
            self._remove(acks)
            self._requeue(self.catalog.by_id[number], nacks)

    def detach(self, consumer: int) -> None:
        for number in self._column("DELETE FROM consumers WHERE id = ? RETURNING queue", consumer):
            queue = self.catalog.by_id[number]
            held = "SELECT id FROM messages WHERE queue = ?1 AND holder IN (?2, -?2)"
            self._requeue(queue, self._column(held, number, consumer))
            others = self._sql("SELECT 1 FROM consumers WHERE queue = ? LIMIT 1", number)
            if number != DEAD and not others:
                self._sql("UPDATE queues SET idle_since = ? WHERE id = ?", self._now, number)
                self._expired(self._now, self._idle_window(queue.durable))

    def act(self, consumer: int, letter: int, action: Action) -> ActionOutcome:
        held = "SELECT origin, body FROM messages WHERE id = ?1 AND holder IN (?2, -?2)"
        if not (rows := self._sql(held, letter, consumer)):
            raise ServiceError(Code.NOT_FOUND, f"no dead letter has tag {letter} on this stream")
        [(origin, body)] = rows
        self._dirty.add(DEAD)
        if action is Action.DISCARD:
            self._remove([letter])
            return ActionOutcome.DISCARDED
        if action is Action.REPLAY and (queue := self.catalog.by_name.get(origin)):
            self._enqueue([(queue.id, body)])
            self._remove([letter])
            return ActionOutcome.REPLAYED
        # Set aside until the stream ends, so that this stream is not shown it again.
        self._sql("UPDATE messages SET holder = ? WHERE id = ?", -consumer, letter)
        return ActionOutcome.LEFT if action is Action.LEAVE else ActionOutcome.ORIGIN_QUEUE_DELETED

    def _enqueue(self, bodies: Sequence[tuple[int, bytes]]) -> None:
        self._connection.executemany(
            "INSERT INTO messages (queue, queued_at, body) VALUES (?, ?, ?)",
            [(queue, self._now, body) for queue, body in bodies],
        )
        self._dirty.update(queue for queue, _ in bodies)

    def _remove(self, ids: Sequence[int]) -> None:
        if ids:
            self._sql(f"DELETE FROM messages WHERE {_LISTED}", json.dumps(ids))

    def _requeue(self, queue: Queue, ids: Sequence[int]) -> None:
        self._dirty.add(queue.id)
        if not ids:
            return
        spend = queue.id != DEAD
        returned = self._sql(
            f"UPDATE messages SET holder = 0, attempts = attempts + ? WHERE {_LISTED}"
            " RETURNING id, attempts",
            *(spend, json.dumps(ids)),
        )
        if spend and (limit := self.policy.delivery_limit) is not None:
            spent = [message for message, attempts in returned if attempts > limit]
            self._dead_letter(queue, spent, DeathReason.DELIVERY_LIMIT)

    def _dead_letter(self, queue: Queue, ids: Sequence[int], reason: DeathReason) -> None:
        """Only a durable queue's messages become dead letters; any other's are dropped."""
        if ids and queue.durable:
            self._sql(
                "INSERT INTO messages (queue, queued_at, reason, origin, attempts, body)"
                f" SELECT ?, ?, ?, ?, attempts, body FROM messages WHERE {_LISTED} ORDER BY id",
                *(DEAD, self._now, reason.name, queue.name, json.dumps(ids)),
            )
            self._dirty.add(DEAD)
        if ids:
            self._remove(ids)
            self._dirty.add(queue.id)

    # Maintenance

    def _process(self, queue: Queue) -> None:
        """Expire, deliver, then trim. Dead-lettering marks the queue dirty, so this runs again."""
        ttl, max_length = self.policy.message_ttl, self.policy.max_length
        if queue.id == DEAD:
            ttl, max_length = self.policy.dead_letter_ttl, self.policy.dead_letter_max_length
        [(length, oldest)] = self._sql(
            f"SELECT length, (SELECT queued_at {_WAITING} ORDER BY id LIMIT 1)"
            " FROM queues WHERE id = ?1",
            queue.id,
        )
        self._report.lengths[queue.name] = length
        if oldest is None:
            return
        if self._expired(oldest, ttl):
            head = self._sql(f"SELECT id, queued_at {_WAITING} ORDER BY id LIMIT 256", queue.id)
            stale = [message for message, queued_at in head if self._expired(queued_at, ttl)]
            self._dead_letter(queue, stale, DeathReason.EXPIRED)
            return
        self._assign(queue)
        if max_length is not None and length > max_length:
            count_held = "SELECT count(*) FROM messages WHERE queue = ? AND holder > 0"
            [held] = self._column(count_held, queue.id)
            excess = max(length - held - max_length, 0)
            evicted = self._column(f"SELECT id {_WAITING} ORDER BY id LIMIT ?2", queue.id, excess)
            self._dead_letter(queue, evicted, DeathReason.MAXLEN)

    def _assign(self, queue: Queue) -> None:
        """Assign waiting messages to this process's consumers round-robin, up to their prefetch."""
        capacities = self._sql(
            "SELECT id,"
            " prefetch - (SELECT count(*) FROM messages WHERE queue = ?1 AND holder = c.id)"
            " FROM consumers c WHERE queue = ?1 AND process = ?2 ORDER BY id",
            *(queue.id, self.process),
        )
        if not (capacities := [(consumer, free) for consumer, free in capacities if free]):
            return
        first = queue.turn % len(capacities)
        capacities = capacities[first:] + capacities[:first]
        most_free = max(free for _, free in capacities)
        round_robin = (c for slot in range(most_free) for c, free in capacities if slot < free)
        waiting = self._sql(
            f"SELECT id, attempts, queued_at, reason, origin, body {_WAITING} ORDER BY id LIMIT ?2",
            *(queue.id, sum(free for _, free in capacities)),
        )
        queue.turn += len(waiting)
        assigned: dict[int, list[Message]] = {}
        for row, consumer in zip(waiting, round_robin, strict=False):
            assigned.setdefault(consumer, []).append(Message._make(row))
        for consumer, messages in assigned.items():
            ids = json.dumps([message.id for message in messages])
            self._sql(f"UPDATE messages SET holder = ? WHERE {_LISTED}", consumer, ids)
            self._report.assigned.setdefault(consumer, []).extend(messages)

    def _sweep(self) -> None:
        """Expire what is due, and schedule the next sweep."""
        self._due = math.inf
        self._renew_lease()
        leases = "SELECT id, lease_until FROM consumers WHERE lease_until IS NOT NULL"
        for consumer, lease_until in self._sql(leases):
            if self._expired(lease_until, 0):
                self.detach(consumer)
        idle = "SELECT name, durable, idle_since FROM queues WHERE idle_since IS NOT NULL"
        for name, durable, since in self._sql(idle):
            # Nobody could attach while the broker was down, so that time does not count.
            if self._expired(max(since, self._opened_at), self._idle_window(durable)):
                self.delete(name)
        self._dirty.update(self._column("SELECT id FROM queues WHERE length > 0"))

    def _renew_lease(self) -> None:
        if self.process != OWNER:
            self._sql(
                "UPDATE consumers SET lease_until = ?1"
                " WHERE process = ?2 AND ifnull(lease_until, 0) < ?1 - ?3",
                *(self._now + LEASE, self.process, LEASE / 6),
            )
            self._expired(self._now, LEASE / 3)

    def _idle_window(self, durable: bool) -> float | None:
        return self.policy.idle_expiry if durable else self.policy.non_durable_grace

    def _expired(self, since: float, lifetime: float | None) -> bool:
        """Whether that time is up. If it is not, a sweep is arranged for when it will be."""
        if lifetime is None:
            return False
        if since + lifetime <= self._now:
            return True
        self._due = min(self._due, since + lifetime)
        return False

    def _sql(self, statement: str, *parameters: object) -> list[Any]:
        return self._connection.execute(statement, parameters).fetchall()

    def _column(self, statement: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self._sql(statement, *parameters)]
