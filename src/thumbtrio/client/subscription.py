"""Events as they happen, from a non-durable queue, through lost connections and expired tokens."""

import logging
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

import attrs
import trio

from thumbtrio.auth.credentials import Credentials, FixedToken, with_one_refresh
from thumbtrio.client.live_stream import Groups, LiveStream, OpenLiveStream
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event
from thumbtrio.core.filters import FilterGroup
from thumbtrio.runtime.lifetime import Lifetime
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.runtime.tasks import gather, open_service_nursery

log = logging.getLogger(__name__)

_BUFFER = 256
_HEALTHY_AFTER = 5.0
# A queue waits 20 s for us by default, so several attempts have to fit in that.
_BACKOFF = Backoff(0.1, 3.0)


@attrs.define
class _Update:
    groups: Groups
    done: bool = False
    refusal: ServiceError | None = None


class LiveEvents:
    """Iterate over it. The events just before a lost connection may come twice.

    `gaps` counts the outages that the queue did not survive: events from those are missing.
    """

    def __init__(
        self, open_live_stream: OpenLiveStream, credentials: Credentials, groups: Groups
    ) -> None:
        self.gaps = 0
        self._open_live_stream = open_live_stream
        self._credentials = credentials
        self._groups = groups
        self._token: str | None = None
        self._attached_at = math.inf  # Infinite until the current attempt has attached.
        self._has_attached = False
        self._warned = False
        self._events: deque[Event] = deque()
        self._update: _Update | None = None
        self._error: ServiceError | None = None
        self._closed = False
        self._waiting = trio.lowlevel.ParkingLot()  # For a change in any of the above.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        """Cancelling loses nothing. Raises ServiceError if reconnecting cannot help."""
        await trio.lowlevel.checkpoint()
        self._check_open()
        while not self._events:
            await self._wait_change()
        if len(self._events) == _BUFFER // 2:
            self._waiting.unpark_all()
        return self._events.popleft()

    async def update(self, filter_groups: Groups) -> None:
        """Replace the filters, and return once they apply. Events already queued still arrive.

        If the broker refuses, this raises ServiceError and the old filters stay.
        """
        self._check_open()
        update = _Update(_checked(filter_groups))
        while self._update:
            await self._wait_change()
        self._update = update
        self._waiting.unpark_all()
        while not update.done:
            await self._wait_change()
        if update.refusal:
            raise update.refusal

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("the subscription is closed")

    async def _wait_change(self) -> None:
        self._check_open()
        if self._error:
            raise self._error
        await self._waiting.park()

    async def _run(self, client: Lifetime) -> None:
        """Ends when the client closes, or by cancellation when the block ends."""
        try:
            with suppress(trio.ClosedResourceError), client.call():
                await self._stay_attached()
                await trio.sleep_forever()
        finally:
            self._closed = True
            self._waiting.unpark_all()

    async def _stay_attached(self) -> None:
        async def attempt() -> None:
            self._attached_at = math.inf
            await with_one_refresh(self._credentials, self._attach)

        try:
            await retry(
                attempt,
                _BACKOFF,
                on=lambda error: not self._is_final(error),
                before_pause=self._recover,
                made_progress=self._was_healthy,
            )
        except ServiceError as error:
            self._error = error
            self._waiting.unpark_all()

    def _was_healthy(self) -> bool:
        return trio.current_time() >= self._attached_at + _HEALTHY_AFTER

    def _is_final(self, error: ServiceError) -> bool:
        if not self._has_attached:
            return True  # A wrong address should fail, not be retried for ever.
        if error.code is Code.UNAUTHENTICATED:
            return isinstance(self._credentials, FixedToken)
        return not (error.retryable or error.code is Code.NOT_FOUND or self._refuses_update(error))

    def _refuses_update(self, error: ServiceError) -> bool:
        return bool(self._update) and error.code in (Code.INVALID_ARGUMENT, Code.PERMISSION_DENIED)

    def _recover(self, error: ServiceError) -> None:
        if self._refuses_update(error):
            self._finish_update(error)
        elif error.code is Code.NOT_FOUND and self._token:
            log.warning("[SUBSCRIPTION] The queue is gone; events may have been missed")
            self._token = None
            self.gaps += 1
        elif self._was_healthy() or not self._warned:
            self._warned = True
            log.warning("[SUBSCRIPTION] Reconnecting: %s", error)

    async def _attach(self) -> None:
        async with self._open_live_stream(self._token, self._groups) as stream:
            self._token, self._attached_at = stream.token, trio.current_time()
            self._has_attached = True
            self._waiting.unpark_all()
            await gather(lambda job: job(stream), [self._fill, self._apply_updates])

    async def _fill(self, stream: LiveStream) -> None:
        while True:
            # An update's reply arrives after the queued events, so read past the bound for it.
            while len(self._events) >= _BUFFER and not self._update:
                await self._waiting.park()
            self._events += await stream.receive()
            self._waiting.unpark_all()

    async def _apply_updates(self, stream: LiveStream) -> None:
        """An update that a lost connection cut short is made again, which is harmless."""
        while True:
            while not self._update:
                await self._waiting.park()
            await stream.update(self._groups, self._update.groups)
            self._groups = self._update.groups
            self._finish_update(None)

    def _finish_update(self, refusal: ServiceError | None) -> None:
        assert self._update
        self._update.done, self._update.refusal, self._update = True, refusal, None
        self._waiting.unpark_all()


def _checked(groups: Groups) -> tuple[FilterGroup, ...]:
    if not groups:
        raise ServiceError(Code.INVALID_ARGUMENT, "a subscription needs at least one filter group")
    return tuple(groups)


@asynccontextmanager
async def open_subscription(
    open_live_stream: OpenLiveStream, credentials: Credentials, groups: Groups, client: Lifetime
) -> AsyncIterator[LiveEvents]:
    live = LiveEvents(open_live_stream, credentials, _checked(groups))
    async with open_service_nursery() as services:
        services.start_soon(live._run, client)
        while not live._has_attached:
            await live._wait_change()
        yield live
