"""One consume session: one attachment to a queue, one nursery, one reason for ending.

streams                  one, and more while retries fill the prefetch window
settlement sender        outlives the nursery, for the flush
nursery
  reader                 stops first at shutdown
  handlers               one for each permit
  held nacks             cancelling one sends it
  waiting deliveries     have failed before, and take no permit until their retry starts
  probes                 in an outage, lets one waiting delivery go at a time
  housekeeping
"""

import logging
import math
from contextlib import AsyncExitStack

import attrs
import trio
import trio_util

from thumbtrio.auth.credentials import Credentials
from thumbtrio.brokers import Broker
from thumbtrio.consumer.pacing import Probes, RetryShare
from thumbtrio.consumer.reconnect import Reason, SessionEnd
from thumbtrio.consumer.retries import Retries, Retry
from thumbtrio.consumer.set_aside import Received, SetAside, State
from thumbtrio.consumer.settings import ConsumeSettings
from thumbtrio.consumer.settlements import Settlements
from thumbtrio.consumer.statistics import Statistics, Totals
from thumbtrio.consumer.streams import Streams, open_streams
from thumbtrio.consumer.subscription import Outcome, Subscription
from thumbtrio.core.errors import ServiceError
from thumbtrio.runtime.tasks import open_service_nursery, ungrouped, until

log = logging.getLogger(__name__)

TICK = 30.0
STATS_INTERVAL = 300.0
FLUSH_GRACE = 2.0
LONGEST_WAIT = 1200.0  # A broker ends a stream that leaves a delivery unsettled for 30 minutes.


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
        self._totals = context.totals
        self._queue_id = context.subscription.queue_id
        self._end: SessionEnd | None = None
        self._connected_at: float | None = None
        self._handling = trio_util.AsyncValue(0)  # The permits that are taken.
        self._retry_share = RetryShare(self._settings.max_concurrent)
        self._probes = Probes(self._settings.nack_delay)
        self._set_aside = SetAside(lambda total: self._streams.make_room(total))
        self._reported_saturation = False
        self._stream_scope = trio.CancelScope()
        self._streams: Streams
        self._nursery: trio.Nursery
        self._settlements: Settlements
        self.proved_healthy = False

    def statistics(self) -> Statistics:
        if self._connected_at is None:
            return Statistics(self._totals, self._settings.max_concurrent)
        return Statistics(
            self._totals,
            self._settings.max_concurrent,
            self._connected_at,
            handling=self._handling.value,
            waiting=self._set_aside.counts[State.WAITING],
            held_nacks=self._set_aside.counts[State.HELD],
            set_aside=len(self._set_aside),
            blocked=self._streams.blocked,
        )

    async def run(self) -> SessionEnd:
        """Consume until there is a reason to stop. A ServiceError is a reason, never raised."""
        broker, timeout = self._context.broker, self._settings.stream_timeout
        async with open_service_nursery() as services:
            services.start_soon(self._abandon_connecting_at_shutdown)
            self._stream_scope.deadline = trio.current_time() + timeout
            try:
                with self._stream_scope, ungrouped():
                    async with open_streams(broker, self._queue_id, timeout) as self._streams:
                        self._stream_scope.deadline = math.inf
                        self._connected_at = trio.current_time()
                        await self._consume()
            except ServiceError as error:
                self._end = self._end or SessionEnd.from_error(error)
            finally:
                self._connected_at = None
        await trio.lowlevel.checkpoint_if_cancelled()  # The flush's shield may have hidden one.
        return self._end or SessionEnd(Reason.INTERRUPTED, "timed out while connecting")

    async def _consume(self) -> None:
        self._settlements = Settlements(self._streams)
        async with open_service_nursery() as services:
            try:
                async with trio.open_nursery() as self._nursery:
                    services.start_soon(self._send_settlements)
                    self._nursery.start_soon(self._probes.run)
                    self._nursery.start_soon(self._housekeeping)

                    async with until(self._context.shutdown):
                        await self._read()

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
        self._totals.failed_connections = 0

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

    async def _housekeeping(self) -> None:
        next_stats = trio.current_time() + STATS_INTERVAL
        while True:
            await trio.sleep(TICK)
            now = trio.current_time()
            self._prove_healthy()
            self._reported_saturation = False
            self._retries.forget_idle(now)
            self._streams.review()
            if now >= next_stats:
                next_stats += STATS_INTERVAL
                log.info("[STATS] queue=%s %s", self._queue_id, self.statistics().describe(now))
            if self._context.credentials.near_expiry() and not self._context.shutdown.is_set():
                self._finish(SessionEnd(Reason.TOKEN_EXPIRING, "the token is about to expire"))

    async def _read(self) -> None:
        while True:
            await self._wait_for_permit()
            try:
                delivery = await self._streams.receive()
            except ServiceError as error:
                self._finish(SessionEnd.from_error(error))
                return
            self._prove_healthy()
            self._totals.deliveries += 1
            self._totals.last_delivery_at = now = trio.current_time()
            if not delivery.events:
                log.warning("Acknowledging a delivery with no readable event")
                self._totals.skipped += 1
                self._settlements.ack(delivery.tag)
                continue
            received = Received(delivery, self._context.subscription.key(delivery), now)
            if retry := self._retries.find(received.key, now):
                self._accept_redelivery(received, retry)
            else:
                await self._wait_for_permit()  # A retry may have taken the one that was free.
                self._take_permit()
                self._nursery.start_soon(self._handle, received)

    async def _wait_for_permit(self) -> None:
        """The caller must take it before it awaits anything else. None is given at shutdown."""
        shutdown, permits = self._context.shutdown, self._settings.max_concurrent
        while self._handling.value >= permits or shutdown.is_set():
            await self._handling.wait_transition()

    def _take_permit(self) -> None:
        self._handling.value += 1
        saturated = self._handling.value == self._settings.max_concurrent
        if saturated and not self._reported_saturation:
            self._reported_saturation = True
            log.warning("[BACKPRESSURE] Every permit of queue %s is taken", self._queue_id)

    async def _handle(self, received: Received) -> Outcome:
        """Runs with a permit, and gives it back."""
        key = received.key
        try:
            outcome = await self._context.subscription.handler(received.delivery) or Outcome.DONE
        except Exception:
            log.exception("The handler of queue %s raised; %r will be retried", self._queue_id, key)
            outcome = Outcome.RETRY
        self._set_aside.discard(received)
        if outcome is Outcome.RETRY:
            self._hand_back(received, self._retries.failed(key, trio.current_time()))
        else:
            if outcome is Outcome.DONE and self._retries.failing_since is not None:
                self._probes.end_outage()
            self._retries.finished(key, succeeded=outcome is Outcome.DONE)
            self._totals.skipped += outcome is Outcome.SKIPPED
            self._settlements.ack(received.delivery.tag)
        self._handling.value -= 1
        return outcome

    # After a failure

    def _hand_back(self, received: Received, retry: Retry) -> None:
        self._totals.nacks["retryable_failure"] += 1
        if self._coalesce(received):
            return
        if self._set_aside.counts[State.HELD] < self._settings.max_held_nacks:
            self._hold(received, retry)
        elif self._context.subscription.prompt_nacks and self._retries.allow_prompt_nack(retry):
            log.info("[NACK] Handing %r back at once: held nacks are at their bound", received.key)
            self._settlements.nack(received.delivery.tag)
        else:
            log.info("[NACK] Keeping %r until its turn for another attempt", received.key)
            self._set_aside.put(received, State.WAITING)
            self._nursery.start_soon(self._nack_in_turn, received, retry)

    def _hold(self, received: Received, retry: Retry) -> None:
        log.info("[NACK] Holding %r until its next attempt", received.key)
        self._set_aside.put(received, State.HELD)
        self._nursery.start_soon(self._nack_when_due, received, retry)

    async def _nack_when_due(self, received: Received, retry: Retry) -> None:
        try:
            await trio.sleep_until(retry.due)
        finally:
            self._nack(received)

    async def _nack_in_turn(self, received: Received, retry: Retry) -> None:
        await trio.sleep_until(retry.due)
        with trio.move_on_at(received.at + LONGEST_WAIT):
            await self._wait_out_outage(retry)
        self._nack(received)

    def _nack(self, received: Received) -> None:
        self._set_aside.discard(received)
        self._settlements.nack(received.delivery.tag)

    # When a failed delivery comes back

    def _accept_redelivery(self, received: Received, retry: Retry) -> None:
        if self._coalesce(received):
            return
        if received.at < retry.due:
            log.info("[NACK] %r came back before it was due", received.key)
            # If this is the delivery that we handed back, another nack would waste an attempt.
            unexpected = self._set_aside.duplicate_of(received)
            if unexpected and len(self._set_aside) < self._settings.max_held_nacks:
                self._refuse_early(received, retry)
                return
        self._set_aside.put(received, State.WAITING)
        self._nursery.start_soon(self._retry_in_turn, received, retry)

    def _refuse_early(self, received: Received, retry: Retry) -> None:
        self._totals.nacks["early_redelivery"] += 1
        self._hold(received, retry)
        retry.early_redeliveries += 1
        if retry.early_redeliveries == self._settings.early_redelivery_limit:
            log.warning("[CIRCUIT_BREAKER] %r keeps coming back early; recycling", received.key)
            self._finish(SessionEnd(Reason.RECYCLE, "the circuit breaker tripped"))

    async def _retry_in_turn(self, received: Received, retry: Retry) -> None:
        await trio.sleep_until(retry.due)
        async with AsyncExitStack() as stack:
            with trio.move_on_after(LONGEST_WAIT) as waiting:
                await self._wait_out_outage(retry)
                await stack.enter_async_context(self._retry_share.limiter)
                await self._wait_for_permit()
            if waiting.cancelled_caught:
                self._nack(received)
                return
            self._take_permit()
            self._set_aside.put(received, State.RETRYING)
            outcome = await self._handle(received)
            self._retry_share.adjust(outcome)
            if outcome is Outcome.SKIPPED:  # If this was a probe, it told nothing.
                self._probes.restart()

    async def _wait_out_outage(self, retry: Retry) -> None:
        """An outage is more failures than nacks can be held, and no success since the last."""
        many_failed = len(self._set_aside) > self._settings.max_held_nacks
        if many_failed and self._retries.failing_since is not None:
            await self._probes.postpone(retry)
        retry.latest = trio.current_time()  # If it is nacked now, it will not wait twice.

    def _coalesce(self, received: Received) -> bool:
        """If a duplicate is held or waiting, take its place and acknowledge it.

        The newer one is kept, as it may be the same message, requeued from a stream that broke.
        """
        older = self._set_aside.duplicate_of(received)
        if not (older and self._context.subscription.coalesce):
            return False
        self._settlements.ack(older.delivery.tag)
        older.delivery = received.delivery
        return True
