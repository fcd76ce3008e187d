"""Credentials that renew themselves before they expire."""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import attrs
import trio

from thumbtrio.auth.identity.sources import Grant, TokenSource, no_token
from thumbtrio.core.errors import ServiceError
from thumbtrio.runtime.batching import Batcher, open_batcher
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.runtime.tasks import open_service_nursery

log = logging.getLogger(__name__)

READY_TIMEOUT = 60
FETCH_TIMEOUT = 15
NEAR_EXPIRY = 120
RETRY_INTERVAL = 2
# However many calls are rejected, the provider is asked no more often than this.
FETCH_SPACING = 0.25
_BACKOFF = Backoff(RETRY_INTERVAL, RETRY_INTERVAL, jitter=False)


@attrs.frozen
class _Lease:
    """A token and its times, on Trio's clock."""

    token: str = attrs.field(default="", repr=False)
    renew_at: float = -math.inf
    expires_at: float = -math.inf

    def after(self, grant: Grant) -> "_Lease":
        expires_at = trio.current_time() + grant.seconds_left
        # A fixed margin would find a short-lived token about to expire from the start.
        margin = min(NEAR_EXPIRY, grant.seconds_left / 4)
        if grant.token == self.token and expires_at < self.expires_at + 1:
            margin = self.expires_at - self.renew_at  # It is the same one, read again.
        return _Lease(grant.token, expires_at - margin, expires_at)


class Renewed:
    _fetches: Batcher[None, None]

    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._lease = _Lease()
        # A stream keeps the token that it opened with, even after a renewal.
        self._lease_of_streams = _Lease()
        self._last_fetch = -math.inf
        self._problem = ""

    async def wait_ready(self) -> None:
        with trio.move_on_after(READY_TIMEOUT):
            await retry(self.token, _BACKOFF, on=lambda _: True)
            self._lease_of_streams = self._lease
            return
        raise no_token(f"none came in {READY_TIMEOUT}s; {self._problem.partition(': ')[2]}")

    async def token(self) -> str:
        if trio.current_time() >= self._lease.expires_at:
            await self._fetches.submit(None)
        return self._lease.token

    def near_expiry(self) -> bool:
        return trio.current_time() >= self._lease_of_streams.renew_at

    async def refresh(self) -> None:
        await self._fetches.submit(None)
        self._lease_of_streams = self._lease

    async def _keep_fresh(self) -> None:
        while True:
            await trio.sleep(min(RETRY_INTERVAL, self._source.poll_interval))
            due = min(self._lease.renew_at, self._last_fetch + self._source.poll_interval)
            if trio.current_time() >= due:
                with suppress(ServiceError):
                    await self._fetches.submit(None)

    async def _fetch_for(self, callers: list[None]) -> list[None]:
        await trio.sleep_until(self._last_fetch + FETCH_SPACING)
        try:
            self._lease = self._lease.after(await self._fetch())
        except ServiceError as error:
            if self._source.failure_revokes:
                self._lease = _Lease()
            if error.message != self._problem:
                log.warning("[AUTH] %s", error)
            self._problem = error.message
            raise
        finally:
            self._last_fetch = trio.current_time()
        if self._problem:
            log.info("[AUTH] The service has a token again")
        self._problem = ""
        return callers

    async def _fetch(self) -> Grant:
        with trio.move_on_after(FETCH_TIMEOUT):
            return await self._source.fetch()
        raise no_token(f"no answer in {FETCH_TIMEOUT}s")


@asynccontextmanager
async def open_renewed(source: TokenSource) -> AsyncIterator[Renewed]:
    renewed = Renewed(source)
    async with (
        open_batcher(renewed._fetch_for, max_size=10_000) as renewed._fetches,
        open_service_nursery() as services,
    ):
        services.start_soon(renewed._keep_fresh)
        yield renewed
