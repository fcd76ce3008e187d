"""Posts changes to the application, signed as Standard Webhooks specifies.

They wait in a durable queue with no limit on attempts, which an ordinary consume session works off.
"""

import base64
import binascii
import hmac
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Self

import attrs
import httpx
import trio

from thumbtrio import __version__
from thumbtrio.brokers import MeteredBroker
from thumbtrio.consumer import Consumer, ConsumeSettings, Outcome, Subscription
from thumbtrio.core.errors import UsageError
from thumbtrio.core.events import Delivery, Event, utc_now
from thumbtrio.mirror.changes import FILTERS, Notice
from thumbtrio.runtime.tasks import open_service_nursery

log = logging.getLogger(__name__)

QUEUE_ID = "webhook"
GIVE_UP_AFTER = timedelta(days=7)
_TIMEOUT = 15
_FLUSH_PATIENCE = 8  # Seconds without one success, after which `sync` leaves the rest queued.
_LONGEST_PAUSE = 60
_SETTINGS = ConsumeSettings(max_concurrent=16, nack_delay=5, base_backoff=1)


@attrs.frozen
class Receiver:
    """Neither field is ever logged: a URL may hold a token."""

    url: httpx.URL = attrs.field(repr=False)
    key: bytes = attrs.field(repr=False)

    @classmethod
    def parse(cls, url: str, secret: str | None) -> Self:
        """Raises UsageError."""
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise UsageError("--webhook: expected an http:// or https:// URL")
        try:
            key = base64.b64decode((secret or "").removeprefix("whsec_") + "==", validate=False)
        except (binascii.Error, ValueError):
            key = b""
        if not key or not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]+=*", secret or ""):
            raise UsageError(
                "--webhook needs a key in THUMBTRIO_WEBHOOK_SECRET, as whsec_ and Base64. "
                "This makes one: echo whsec_$(openssl rand -base64 32)"
            )
        return cls(parsed, key)

    def headers(self, notice: Notice, now: float) -> dict[str, str]:
        timestamp = str(int(now))
        digest = hmac.digest(self.key, f"{notice.id}.{timestamp}.{notice.body}".encode(), "sha256")
        return {
            "content-type": "application/json",
            "user-agent": f"thumbtrio/{__version__}",
            "webhook-id": notice.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }


class Webhook:
    def __init__(self, broker: MeteredBroker, receiver: Receiver, http: httpx.AsyncClient) -> None:
        self.broker = broker
        self.problem = ""  # Why the last attempt failed, until one succeeds.
        self._receiver = receiver
        self._http = http
        self._flushing = trio.CancelScope()
        self._failing_since = 0.0
        self._recovered = trio.Event()

    async def flush(self) -> bool:
        """Wait while the receiver takes events. Returns whether it took them all."""
        while True:
            with trio.move_on_after(_FLUSH_PATIENCE) as self._flushing:
                await self.broker.wait_backlog([QUEUE_ID], 0)
                return True
            if self.problem:  # Else the receiver is only slow, and has until the timeout.
                return False

    async def handle(self, delivery: Delivery) -> Outcome:
        return Outcome.of_all([await self._deliver(event) for event in delivery.events])

    async def _deliver(self, event: Event) -> Outcome:
        notice = Notice.from_event(event)
        problem, was_failing = await self._post(notice), self.problem
        self.problem = problem
        if not was_failing:
            self._failing_since, self._recovered = trio.current_time(), trio.Event()
        if not problem:
            self._recovered.set()
            self._flushing.deadline = trio.current_time() + _FLUSH_PATIENCE
            return Outcome.DONE
        if utc_now() - event.occurred_at > GIVE_UP_AFTER:
            log.error("[WEBHOOK] Gave up on the event for %s: %s", notice.source, problem)
            return Outcome.SKIPPED
        if problem != was_failing:
            log.warning("[WEBHOOK] Events are kept, and will be sent again: %s", problem)
        # Retries share one permit, so this slows them all: a long outage costs next to nothing.
        with trio.move_on_after(
            min((trio.current_time() - self._failing_since) / 20, _LONGEST_PAUSE)
        ):
            await self._recovered.wait()
        return Outcome.RETRY

    async def _post(self, notice: Notice) -> str:
        """What went wrong, if anything. A redirect is not followed, nor a reply's body read."""
        url, headers = self._receiver.url, self._receiver.headers(notice, time.time())
        try:
            with trio.fail_after(_TIMEOUT):
                async with self._http.stream(
                    "POST", url, headers=headers, content=notice.body
                ) as reply:
                    if reply.is_success:
                        return ""
                    return f"{url.host} answered {reply.status_code}"
        except trio.TooSlowError:
            return f"{url.host} did not answer in {_TIMEOUT} s"
        except httpx.HTTPError as error:
            return f"{url.host} cannot be reached: {str(error) or type(error).__name__}"


@asynccontextmanager
async def open_webhook(
    broker: MeteredBroker, receiver: Receiver, transport: httpx.AsyncBaseTransport | None = None
) -> AsyncIterator[Webhook]:
    """Delivers while the block lasts. What is unsent at its end stays queued."""
    client = await trio.to_thread.run_sync(
        lambda: httpx.AsyncClient(timeout=None, transport=transport)
    )
    async with client as http, open_service_nursery() as services:
        webhook = Webhook(broker, receiver, http)
        subscription = Subscription(QUEUE_ID, FILTERS, webhook.handle)
        await services.start(Consumer(broker, subscription, _SETTINGS).run)
        yield webhook
