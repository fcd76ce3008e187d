"""Decides when a retry that is due may start, so that retries neither crowd nor run out."""

import itertools

import trio
import trio_util

from thumbtrio.consumer.retries import Retry
from thumbtrio.consumer.subscription import Outcome
from thumbtrio.runtime.retry import Backoff

FIRST_PROBE_DELAY = 0.1


class Probes:
    """In an outage a retry would spend an attempt for nothing, so they go one at a time."""

    def __init__(self, longest_pause: float) -> None:
        self._backoff = Backoff(FIRST_PROBE_DELAY, longest_pause)
        self._postponed: dict[trio.CancelScope, Retry] = {}
        self._any_postponed = trio_util.AsyncBool(False)
        self._series = trio.CancelScope()

    async def postpone(self, retry: Retry) -> None:
        """Return when the outage ends, when this retry is to be a probe, or at its latest time."""
        with trio.move_on_at(retry.latest) as wait:
            self._postponed[wait] = retry
            self._any_postponed.value = True
            try:
                await trio.sleep_forever()
            finally:
                self._remove(wait)

    async def run(self) -> None:
        while True:
            with trio.CancelScope() as self._series:
                for probes in itertools.count(1):
                    while not self._postponed:
                        await self._any_postponed.wait_value(True)
                    # What has failed least is the likeliest to succeed, and has attempts to spare.
                    self._release(min(self._postponed, key=lambda w: self._postponed[w].failures))
                    await trio.sleep(self._backoff.after(probes))

    def restart(self) -> None:
        """Send the next probe now, and back off from the start."""
        self._series.cancel()

    def end_outage(self) -> None:
        for wait in list(self._postponed):
            self._release(wait)
        self.restart()

    def _release(self, wait: trio.CancelScope) -> None:
        self._remove(wait)
        wait.cancel()

    def _remove(self, wait: trio.CancelScope) -> None:
        self._postponed.pop(wait, None)
        self._any_postponed.value = bool(self._postponed)


class RetryShare:
    """How many permits retries may take: a tenth, growing to half while they succeed."""

    def __init__(self, permits: int) -> None:
        self._least, self._most = max(permits // 10, 1), max(permits // 2, 1)
        self.limiter = trio.CapacityLimiter(self._least)

    def adjust(self, outcome: Outcome) -> None:
        grown = min(self.limiter.total_tokens + 1, self._most)
        self.limiter.total_tokens = self._least if outcome is Outcome.RETRY else grown
