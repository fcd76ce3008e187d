"""Runs the store's transactions. Changes requested during one commit share the next.

A transaction applies settlements and publishes, then assigns waiting messages to consumers. So the
commit that stores an event also delivers it.
"""

import math
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import attrs
import trio

from thumbtrio.brokers.sqlite.catalog import no_such_queue
from thumbtrio.brokers.sqlite.in_flight import InFlight
from thumbtrio.brokers.sqlite.store import Report, Store
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.batching import Batcher, open_batcher
from thumbtrio.runtime.database import Database
from thumbtrio.runtime.tasks import open_service_nursery

T = TypeVar("T")
Change = Callable[[], Any]

_MIN_INTERVAL = 0.01  # Keeps a run of expiries from turning into a busy loop.
_RETRY_DELAY = 1.0
_ACK_DELAY = 0.25


def _no_change() -> None:
    pass


def _cancelled() -> ServiceError:
    return ServiceError(
        Code.INTERNAL, "The broker cancelled this stream's consumer. Reconnect to resume consuming."
    )


@attrs.define(eq=False)
class _BacklogWait:
    queue_ids: Sequence[str]
    at_most: int
    over: trio.Event = attrs.Factory(trio.Event)
    error: ServiceError | None = None


class Dispatcher:
    _batcher: Batcher[Change, Any]

    def __init__(self, database: Database, store: Store, poll_interval: float) -> None:
        self._database = database
        self._store = store
        self._poll_interval = poll_interval
        self._consumers: dict[int, InFlight] = {}
        self._last_consumer = store.process << 32
        self._deferred: list[Change] = []
        self._settled: dict[int, tuple[list[int], list[int]]] = {}
        self._lengths: dict[str, int] = {}
        self._backlog_waits: list[_BacklogWait] = []
        self._next_timeout = math.inf
        self._timer = trio.CancelScope()

    async def run(self, change: Callable[[], T]) -> T:
        """Make a change in the next transaction, and return once it is committed."""
        result: T = await self._batcher.submit(change)
        return result

    @asynccontextmanager
    async def attach(
        self, queue_id: str | None, prefetch: int | None = None
    ) -> AsyncIterator[InFlight]:
        # Attaching and detaching are deferred, so they happen even if the caller is cancelled.
        self._last_consumer += 1
        in_flight = InFlight(self._last_consumer, queue_id)
        self._consumers[in_flight.consumer] = in_flight
        self._deferred.append(partial(self._store.attach, in_flight.consumer, queue_id, prefetch))
        try:
            await self.run(_no_change)
            in_flight.check()
            yield in_flight
        finally:
            self._end(in_flight, ServiceError(Code.CANCELLED, "the stream is closed"))
        await self.run(_no_change)

    def settle(self, in_flight: InFlight, acks: list[int], nacks: list[int]) -> None:
        """Acks are delayed to share a commit, while the consumer has more messages to read."""
        all_acks, all_nacks = self._settled.setdefault(in_flight.consumer, ([], []))
        all_acks += acks
        all_nacks += nacks
        self._wake_in(0 if nacks or len(all_acks) >= in_flight.unread() else _ACK_DELAY)

    async def wait_backlog(self, queue_ids: Sequence[str], at_most: int) -> None:
        await self.run(_no_change)
        wait = _BacklogWait(queue_ids, at_most)
        if not self._is_over(wait):
            self._backlog_waits.append(wait)
            try:
                await wait.over.wait()
            finally:
                self._backlog_waits.remove(wait)
        if wait.error:
            raise wait.error

    def _is_over(self, wait: _BacklogWait) -> bool:
        return sum(self._lengths.get(name, 0) for name in wait.queue_ids) <= wait.at_most

    def _end(self, in_flight: InFlight, error: ServiceError) -> None:
        if self._consumers.pop(in_flight.consumer, None):
            in_flight.end(error)
            self._deferred.append(partial(self._store.detach, in_flight.consumer))
            self._wake_in(0)

    def _wake_in(self, seconds: float) -> None:
        if (deadline := trio.current_time() + seconds) < self._timer.deadline:
            self._timer.deadline = deadline

    async def _run_timer(self) -> None:
        """Run the transactions that no caller asks for: expiries, delayed acks and polls."""
        while True:
            with self._timer:
                await trio.sleep_forever()
            self._timer = trio.CancelScope()
            with suppress(ServiceError):  # Streams and waiters have been given the error.
                await self.run(_no_change)

    async def _run_transaction(self, changes: list[Change]) -> list[Any]:
        self._end_overdue_streams()
        settle, newest = self._store.settle, self._last_consumer
        deferred: list[Change] = [partial(settle, c, *ids) for c, ids in self._settled.items()]
        deferred += self._deferred
        self._settled, self._deferred, self._timer.deadline = {}, [], math.inf
        # Maintenance needs no fsync: losing it to a power cut only causes a redelivery.
        only_maintenance = all(change is _no_change for change in changes)
        try:
            apply = partial(self._apply, deferred + changes)
            results, report = await self._database.run(apply, sync=not only_maintenance)
        except Exception as error:
            self._store.rolled_back()
            self._deferred[:0] = deferred
            self._wake_in(_RETRY_DELAY)
            # A publish may fail alone, as on a full disk. If maintenance fails, nothing works.
            if only_maintenance and isinstance(error, ServiceError):
                self._fail_all(error)
            raise
        self._deliver(report, newest)
        return results[len(deferred) :]

    def _apply(
        self, changes: list[Change], connection: sqlite3.Connection
    ) -> tuple[list[Any], Report]:
        results = []
        self._store.begin(connection)
        for change in changes:
            try:
                results.append(change())
            except ServiceError as refusal:
                results.append(refusal)
        return results, self._store.finish()

    def _deliver(self, report: Report, newest_consumer: int) -> None:
        now = trio.current_time()
        settle_by = now + (self._store.policy.ack_timeout or math.inf)
        for consumer, messages in report.assigned.items():
            if in_flight := self._consumers.get(consumer):
                in_flight.add(messages, settle_by)
                self._next_timeout = min(self._next_timeout, settle_by)
        if report.attached is not None:
            for consumer in sorted(self._consumers.keys() - report.attached):
                if consumer <= newest_consumer:
                    self._end(
                        self._consumers[consumer], self._why_detached(self._consumers[consumer])
                    )
        for name, length in report.lengths.items():
            self._lengths[name] = length
            if not length:
                del self._lengths[name]
        for wait in filter(self._is_over, self._backlog_waits):
            wait.over.set()
        self._wake_in(
            max(min(report.due_in, self._next_timeout - now, self._poll_interval), _MIN_INTERVAL)
        )

    def _why_detached(self, in_flight: InFlight) -> ServiceError:
        if in_flight.queue_id is None or in_flight.queue_id in self._store.catalog.by_name:
            return _cancelled()
        return no_such_queue(in_flight.queue_id)

    def _end_overdue_streams(self) -> None:
        if (now := trio.current_time()) >= self._next_timeout:
            for in_flight in [one for one in self._consumers.values() if one.settle_by() <= now]:
                self._end(in_flight, _cancelled())
            self._next_timeout = min(
                map(InFlight.settle_by, self._consumers.values()), default=math.inf
            )

    def _fail_all(self, error: ServiceError) -> None:
        for in_flight in list(self._consumers.values()):
            self._end(in_flight, error)
        for wait in self._backlog_waits:
            wait.error = error
            wait.over.set()


@asynccontextmanager
async def open_dispatcher(
    database: Database, store: Store, poll_interval: float
) -> AsyncIterator[Dispatcher]:
    """Looks for other processes' changes at least every `poll_interval` seconds."""
    dispatcher = Dispatcher(database, store, poll_interval)
    async with (
        open_batcher(dispatcher._run_transaction) as dispatcher._batcher,
        open_service_nursery() as services,
    ):
        services.start_soon(dispatcher._run_timer)
        try:
            yield dispatcher
        finally:
            # If this last commit fails, the next owner redelivers what it would have settled.
            with trio.CancelScope(shield=True), suppress(ServiceError):
                await dispatcher.run(_no_change)
