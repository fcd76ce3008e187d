"""Runs the store in rounds. All that is asked for during one commit shares the next.

A round applies settlements and publishes, then deals out what they made deliverable. So an event
reaches a waiting consumer with the very commit that stores it.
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

_LEAST_REST = 0.01  # Keeps a run of expiries from turning into a busy loop.
_RETRY_DELAY = 1.0
_ACK_LINGER = 0.25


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

    def __init__(self, database: Database, store: Store, glance: float) -> None:
        self._database = database
        self._store = store
        self._glance = glance
        self._hands: dict[int, InFlight] = {}
        self._last_consumer = store.process << 32
        self._deferred: list[Change] = []
        self._settled: dict[int, tuple[list[int], list[int]]] = {}
        self._lengths: dict[str, int] = {}
        self._backlog_waits: list[_BacklogWait] = []
        self._next_timeout = math.inf
        self._alarm = trio.CancelScope()

    async def run(self, change: Callable[[], T]) -> T:
        """Make a change in the next round, and return once it is committed."""
        result: T = await self._batcher.submit(change)
        return result

    @asynccontextmanager
    async def attach(
        self, queue_id: str | None, prefetch: int | None = None
    ) -> AsyncIterator[InFlight]:
        # Both ends are deferred changes, which happen even if the caller is cancelled.
        self._last_consumer += 1
        hand = self._hands[self._last_consumer] = InFlight(self._last_consumer, queue_id)
        self._deferred.append(partial(self._store.attach, hand.consumer, queue_id, prefetch))
        try:
            await self.run(_no_change)
            hand.check()
            yield hand
        finally:
            self._end(hand, ServiceError(Code.CANCELLED, "the stream is closed"))
        await self.run(_no_change)

    def settle(self, hand: InFlight, acks: list[int], nacks: list[int]) -> None:
        """Settle in the next round. Acks may wait for company while the hand is mostly full."""
        all_acks, all_nacks = self._settled.setdefault(hand.consumer, ([], []))
        all_acks += acks
        all_nacks += nacks
        self._wake_in(0 if nacks or len(all_acks) >= hand.unread() else _ACK_LINGER)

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

    def _end(self, hand: InFlight, error: ServiceError) -> None:
        if self._hands.pop(hand.consumer, None):
            hand.end(error)
            self._deferred.append(partial(self._store.detach, hand.consumer))
            self._wake_in(0)

    def _wake_in(self, seconds: float) -> None:
        if (deadline := trio.current_time() + seconds) < self._alarm.deadline:
            self._alarm.deadline = deadline

    async def _keep_time(self) -> None:
        """Start a round whenever one is due that no caller is waiting for."""
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm = trio.CancelScope()
            with suppress(ServiceError):  # The round has told those it concerns.
                await self.run(_no_change)

    async def _run_round(self, changes: list[Change]) -> list[Any]:
        self._end_overdue_streams()
        settle, newest = self._store.settle, self._last_consumer
        deferred: list[Change] = [partial(settle, c, *ids) for c, ids in self._settled.items()]
        deferred += self._deferred
        self._settled, self._deferred, self._alarm.deadline = {}, [], math.inf
        # Should a power cut undo mere upkeep, the worst that follows is a redelivery.
        only_upkeep = all(change is _no_change for change in changes)
        try:
            apply = partial(self._apply, deferred + changes)
            results, report = await self._database.run(apply, sync=not only_upkeep)
        except Exception as error:
            self._store.rolled_back()
            self._deferred[:0] = deferred
            self._wake_in(_RETRY_DELAY)
            # A publish may fail alone, as on a full disk. If bare upkeep fails, nothing works.
            if only_upkeep and isinstance(error, ServiceError):
                self._fail_everyone(error)
            raise
        self._hand_out(report, newest)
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

    def _hand_out(self, report: Report, newest_consumer: int) -> None:
        now = trio.current_time()
        settle_by = now + (self._store.policy.ack_timeout or math.inf)
        for consumer, messages in report.dealt.items():
            if hand := self._hands.get(consumer):
                hand.add(messages, settle_by)
                self._next_timeout = min(self._next_timeout, settle_by)
        if report.attached is not None:
            for consumer in sorted(self._hands.keys() - report.attached):
                if consumer <= newest_consumer:
                    self._end(self._hands[consumer], self._why_detached(self._hands[consumer]))
        for name, length in report.lengths.items():
            self._lengths[name] = length
            if not length:
                del self._lengths[name]
        for wait in filter(self._is_over, self._backlog_waits):
            wait.over.set()
        self._wake_in(max(min(report.due_in, self._next_timeout - now, self._glance), _LEAST_REST))

    def _why_detached(self, hand: InFlight) -> ServiceError:
        if hand.queue_id is None or hand.queue_id in self._store.catalog.by_name:
            return _cancelled()
        return no_such_queue(hand.queue_id)

    def _end_overdue_streams(self) -> None:
        if (now := trio.current_time()) >= self._next_timeout:
            for hand in [hand for hand in self._hands.values() if hand.settle_by() <= now]:
                self._end(hand, _cancelled())
            self._next_timeout = min(
                map(InFlight.settle_by, self._hands.values()), default=math.inf
            )

    def _fail_everyone(self, error: ServiceError) -> None:
        for hand in list(self._hands.values()):
            self._end(hand, error)
        for wait in self._backlog_waits:
            wait.error = error
            wait.over.set()


@asynccontextmanager
async def open_dispatcher(
    database: Database, store: Store, glance: float
) -> AsyncIterator[Dispatcher]:
    """There is a round at least every `glance` seconds, to see what other processes have done."""
    rounds = Dispatcher(database, store, glance)
    async with (
        open_batcher(rounds._run_round) as rounds._batcher,
        open_service_nursery() as services,
    ):
        services.start_soon(rounds._keep_time)
        try:
            yield rounds
        finally:
            # Should this last round fail, the next owner redelivers what it would have settled.
            with trio.CancelScope(shield=True), suppress(ServiceError):
                await rounds.run(_no_change)
