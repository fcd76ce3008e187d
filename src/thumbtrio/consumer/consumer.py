"""Runs one session after another, and recovers in between from whatever ended the last."""

import logging

import trio

from thumbtrio.auth.credentials import ANONYMOUS, Credentials
from thumbtrio.brokers import Broker
from thumbtrio.consumer.provisioning import provision
from thumbtrio.consumer.reconnect import (
    NEXT_STEP,
    Pause,
    Reason,
    Repair,
    SessionEnd,
    reconnect_backoff,
)
from thumbtrio.consumer.retries import Retries
from thumbtrio.consumer.session import Context, Session
from thumbtrio.consumer.settings import ConsumeSettings
from thumbtrio.consumer.statistics import Statistics, Totals
from thumbtrio.consumer.subscription import Subscription
from thumbtrio.consumer.supervisor import supervise
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.tasks import until

log = logging.getLogger(__name__)

_DEFAULTS = ConsumeSettings()


class Consumer:
    def __init__(
        self,
        broker: Broker,
        subscription: Subscription,
        settings: ConsumeSettings = _DEFAULTS,
        *,
        credentials: Credentials = ANONYMOUS,
        shutdown: trio.Event | None = None,
    ) -> None:
        self.queue_id = subscription.queue_id
        self._shutdown = trio.Event() if shutdown is None else shutdown
        retries = Retries(settings.nack_delay)
        self._context = Context(
            broker, subscription, settings, credentials, self._shutdown, retries, Totals()
        )
        self._session = Session(self._context)
        self._prepared = False

    def statistics(self) -> Statistics:
        return self._session.statistics()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Consume until the shutdown event is set and the handlers have drained.

        Counts as started once the queue exists. Raises ServiceError only before that. If
        cancelled, handlers are cancelled too, and what they had settled is flushed within 2 s.
        """
        await self._prepare()
        task_status.started()
        await supervise(f"The consumer of {self.queue_id}", self._stay_attached, self._shutdown)

    async def _prepare(self) -> None:
        async with until(self._shutdown):
            await self._context.credentials.wait_ready()
            try:
                await provision(self._context)
            except ServiceError as error:
                optional = self._context.subscription.may_lack_create_permission
                if not (optional and error.code is Code.PERMISSION_DENIED):
                    raise
                log.warning("[PROVISION] Assuming that the queue exists; %s", error)
        self._prepared = True

    async def _stay_attached(self) -> None:
        if not self._prepared:
            await self._prepare()
        self._prepared = False  # After a crash, assume nothing.
        totals, previous = self._context.totals, None
        while not self._shutdown.is_set():
            self._session = Session(self._context)
            end = await self._session.run()
            if self._shutdown.is_set():
                break
            totals.session_ends[end.reason.value] += 1
            if self._session.proved_healthy:
                previous = None
            async with until(self._shutdown):
                if problem := await self._recover(end, repeated=end.reason is previous):
                    totals.failed_connections += 1
                    totals.last_problem = problem
                    await self._back_off(problem, totals.failed_connections)
            previous = end.reason

    async def _recover(self, end: SessionEnd, *, repeated: bool) -> str | None:
        """Take the NEXT_STEP. Returns what is still wrong, or None to reopen at once."""
        repair, pause = NEXT_STEP[end.reason]
        credentials = self._context.credentials
        try:
            if repair is Repair.REFRESH_TOKEN:
                await credentials.refresh()
            elif repair is Repair.PROVISION:
                await provision(self._context)
        except ServiceError as error:
            return f"{end.detail}; {error}"
        if end.reason is Reason.TOKEN_EXPIRING and credentials.near_expiry():
            return "the refreshed token is about to expire too"
        if pause is Pause.ALWAYS or (pause is Pause.IF_REPEATED and repeated):
            return end.detail
        log.info("[RECONNECT] Reopening queue %s: %s", self.queue_id, end.detail)
        return None

    async def _back_off(self, problem: str, failures: int) -> None:
        settings = self._context.settings
        delay = reconnect_backoff(settings).after(failures)
        log.error("[RECONNECT] Lost queue %s: %s; retry in %.1f s", self.queue_id, problem, delay)
        if failures % settings.health_warning_interval == 0:
            log.warning("[HEALTH] Queue %s: %d failed attempts in a row", self.queue_id, failures)
        await trio.sleep(delay)
