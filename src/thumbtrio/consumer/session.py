"""One consume session: one stream, one nursery, one reason for ending.

settlement sender            outlives the nursery, for the flush
nursery
  reader                     stops first at shutdown
    deliveries kept waiting  only during an outage
  handlers                   one for each permit
  held nacks                 cancelling one sends it
  housekeeping
"""

import logging
import math
from collections.abc import Hashable

import attrs
import trio
import trio_util

from thumbtrio.auth.credentials import Credentials
from thumbtrio.brokers import Broker, DeliveryStream
from thumbtrio.consumer.reconnect import Reason, SessionEnd
from thumbtrio.consumer.retries import Retries
from thumbtrio.consumer.settings import ConsumeSettings
from thumbtrio.consumer.settlements import Settlements
from thumbtrio.consumer.statistics import Statistics, Totals
from thumbtrio.consumer.subscription import Outcome, Subscription
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import Delivery
from thumbtrio.runtime.tasks import open_service_nursery, ungrouped, until

log = logging.getLogger(__name__)

TICK = 30.0
STATS_INTERVAL = 300.0
FLUSH_GRACE = 2.0


@attrs.frozen
class Context:
    """What all the sessions of one consumer share."""

    broker: Broker
    subscription: Subscription
    settings: ConsumeSettings
    credentials: Credentials
    shutdown: trio.Event
    retries: Retries
    totals: Totals


class Session:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        self._retries = context.retries
        self._queue_id = context.subscription.queue_id
        self._end: SessionEnd | None = None
        self._connected_at: float | None = None
        self._permits_taken = trio_util.AsyncValue(0)
        self._handling = trio_util.AsyncValue(0)
        self._held_nacks = 0
        self._outage = trio_util.AsyncBool(False)
        self._probe_turn = trio.Lock()
        self._reported_saturation = False
        self._stream_scope = trio.CancelScope()
        self._nursery: trio.Nursery
        self._settlements: Settlements
        self.proved_healthy = False

    def statistics(self) -> Statistics:
        handling = self._handling.value
        waiting = self._permits_taken.value - handling
        totals, capacity = self._context.totals, self._settings.max_concurrent
        if self._connected_at is None:
            return Statistics(totals, capacity)
        return Statistics(totals, capacity, self._connected_at, handling, waiting, self._held_nacks)

    async def run(self) -> SessionEnd:
        """Consume until there is a reason to stop. A ServiceError is a reason, never raised."""
        async with open_service_nursery() as services:
            services.start_soon(self._abandon_connecting_at_shutdown)
            self._stream_scope.deadline = trio.current_time() + self._settings.stream_timeout
            try:
                with self._stream_scope, ungrouped():
                    async with self._context.broker.consume(self._queue_id) as stream:
                        self._stream_scope.deadline = math.inf
                        self._connected_at = trio.current_time()
                        await self._consume(stream)
            except ServiceError as error:
                self._end = self._end or SessionEnd.from_error(error)
            finally:
                self._connected_at = None
        await trio.lowlevel.checkpoint_if_cancelled()  # The flush's shield may have hidden one.
        return self._end or SessionEnd(Reason.INTERRUPTED, "timed out while connecting")

    async def _consume(self, stream: DeliveryStream) -> None:
        self._settlements = Settlements(stream)
        async with open_service_nursery() as outliving:
            try:
                async with trio.open_nursery() as self._nursery:
                    outliving.start_soon(self._send_settlements)
                    self._nursery.start_soon(self._keep_house)

                    async with until(self._context.shutdown):
                        await self._read(stream)

                    with trio.move_on_after(self._settings.cleanup_timeout):
                        await self._handling.wait_value(0)
                    self._finish(SessionEnd(Reason.SHUTDOWN))
            finally:
                # One grace covers the flush and the closing of the stream, even if cancelled.
                self._stream_scope.shield = True
                self._stream_scope.deadline = trio.current_time() + FLUSH_GRACE
                await self._settlements.wait_sent()

    def _finish(self, end: SessionEnd) -> None:
        """The first reason wins, and everything in the nursery is cancelled together."""
        self._end = self._end or end
        self._nursery.cancel_scope.cancel()

    def _prove_healthy(self) -> None:
        """A stream that has delivered, or has lasted a whole tick, restarts the backoff."""
        self.proved_healthy = True
        self._context.totals.failed_connections = 0

    async def _abandon_connecting_at_shutdown(self) -> None:
        await self._context.shutdown.wait()
        if self._connected_at is None:
            self._end = self._end or SessionEnd(Reason.SHUTDOWN)
            self._stream_scope.cancel()

    async def _send_settlements(self) -> None:
        try:
            await self._settlements.send_forever()
        except ServiceError as error:
            # Closing the stream hands back everything unsettled, which is what a nack would do.
            self._finish(SessionEnd(Reason.RECYCLE, f"could not settle: {error}"))
            self._stream_scope.cancel()

    async def _keep_house(self) -> None:
        next_stats = trio.current_time() + STATS_INTERVAL
        while True:
            await trio.sleep(TICK)
            now = trio.current_time()
            self._prove_healthy()
            self._reported_saturation = False
            self._retries.forget_idle(now)
            if now >= next_stats:
                next_stats += STATS_INTERVAL
                log.info("[STATS] queue=%s %s", self._queue_id, self.statistics().describe(now))
            if self._context.credentials.near_expiry() and not self._context.shutdown.is_set():
                self._finish(SessionEnd(Reason.TOKEN_EXPIRING, "the token is about to expire"))

    async def _read(self, stream: DeliveryStream) -> None:
        async with trio.open_nursery() as kept_waiting:
            while True:
                # Only the reader takes permits, so one that is free now is still free below.
                while self._permits_taken.value >= self._settings.max_concurrent:
                    await self._permits_taken.wait_transition()
                try:
                    delivery = await stream.receive()
                except ServiceError as error:
                    self._finish(SessionEnd.from_error(error))
                    return
                self._take_permit()
                if not delivery.events:
                    log.warning("Acknowledging a delivery with no readable event")
                    self._settle(delivery, None, Outcome.SKIPPED)
                elif self._outage.value:
                    kept_waiting.start_soon(self._admit_in_turn, delivery)
                else:
                    self._admit(delivery)

    def _take_permit(self) -> None:
        self._prove_healthy()
        self._context.totals.deliveries += 1
        self._context.totals.last_delivery_at = trio.current_time()
        self._permits_taken.value += 1
        saturated = self._permits_taken.value == self._settings.max_concurrent
        if saturated and not self._reported_saturation:
            self._reported_saturation = True
            log.warning("[BACKPRESSURE] Every permit of queue %s is taken", self._queue_id)

    async def _admit_in_turn(self, delivery: Delivery) -> None:
        """In an outage each nack would spend an attempt for nothing, so probe with one delivery."""
        await trio.sleep_until(self._retries.due(self._context.subscription.key(delivery)))
        async with self._probe_turn:
            async with trio_util.move_on_when(self._outage.wait_value, False):
                await self._handling.wait_value(0)
                await trio.sleep_until(self._retries.next_probe)
            self._admit(delivery)

    def _admit(self, delivery: Delivery) -> None:
        key, now = self._context.subscription.key(delivery), trio.current_time()
        if now >= self._retries.due(key):
            self._handling.value += 1
            self._nursery.start_soon(self._handle, delivery, key, self._outage.value)
            return
        log.info("[NACK] %r came back before it was due", key)
        self._nack(delivery, key, "early_redelivery")
        self._permits_taken.value -= 1
        if self._retries.came_early(key, now, self._settings.early_redelivery_limit):
            log.warning("[CIRCUIT_BREAKER] %r keeps coming back early; recycling", key)
            self._finish(SessionEnd(Reason.RECYCLE, "the circuit breaker tripped"))

    async def _handle(self, delivery: Delivery, key: Hashable, probe: bool) -> None:
        try:
            outcome = await self._context.subscription.handler(delivery) or Outcome.DONE
        except Exception:
            log.exception("The handler of queue %s raised; %r will be retried", self._queue_id, key)
            outcome = Outcome.RETRY
        self._settle(delivery, key, outcome, probe=probe)
        self._handling.value -= 1

    def _settle(
        self, delivery: Delivery, key: Hashable, outcome: Outcome, *, probe: bool = False
    ) -> None:
        if outcome is Outcome.RETRY:
            self._retries.failed(key, trio.current_time(), probe=probe)
            self._nack(delivery, key, "retryable_failure")
        else:
            self._retries.finished(key, succeeded=outcome is Outcome.DONE)
            self._context.totals.skipped += outcome is Outcome.SKIPPED
            self._settlements.ack(delivery.tag)
        self._permits_taken.value -= 1
        self._judge_outage()

    def _nack(self, delivery: Delivery, key: Hashable, why: str) -> None:
        self._context.totals.nacks[why] += 1
        if self._held_nacks < self._settings.max_held_nacks:
            log.info("[NACK] Holding %r until its next attempt", key)
            self._held_nacks += 1
            self._judge_outage()
            self._nursery.start_soon(self._hold_nack, delivery.tag, self._retries.due(key))
        else:
            log.info("[NACK] Handing %r back at once: the held nacks are at their bound", key)
            self._settlements.nack(delivery.tag)

    async def _hold_nack(self, tag: int, due: float) -> None:
        try:
            await trio.sleep_until(due)
        finally:
            self._settlements.nack(tag)
            self._held_nacks -= 1
            self._judge_outage()

    def _judge_outage(self) -> None:
        at_bound = self._held_nacks >= self._settings.max_held_nacks
        self._outage.value = at_bound and self._retries.failing
