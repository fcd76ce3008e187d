"""Makes sure that the durable queue exists."""

import logging

import trio

from thumbtrio.auth.credentials import with_one_refresh
from thumbtrio.brokers import EnsuredQueue
from thumbtrio.consumer.reconnect import reconnect_backoff
from thumbtrio.consumer.session import Context
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.retry import retry

log = logging.getLogger(__name__)

_UNREACHABLE = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)


async def provision(context: Context) -> None:
    """Raises a ServiceError that names the queue, once it has failed for good."""
    queue_id, settings = context.subscription.queue_id, context.settings

    def describe(error: ServiceError) -> str:
        return f"could not create queue {queue_id}: {error.code.name}: {error}"

    try:
        ensured = await retry(
            lambda: with_one_refresh(context.credentials, lambda: _attempt(context)),
            reconnect_backoff(settings),
            attempts=1 + settings.provisioning_retries,
            on=lambda error: error.code in _UNREACHABLE,
            before_pause=lambda error: log.warning("[PROVISION] Will retry; %s", describe(error)),
        )
    except ServiceError as error:
        raise ServiceError(error.code, describe(error)) from error
    state = "created" if ensured.created else "already existed"
    log.info("[PROVISION] Durable queue %s: %s", state, queue_id)


async def _attempt(context: Context) -> EnsuredQueue:
    wanted, timeout = context.subscription, context.settings.stream_timeout
    with trio.move_on_after(timeout):
        ensured = await context.broker.ensure_queue(wanted.queue_id, wanted.filter_groups)
        if ensured.queue_id != wanted.queue_id:
            raise ServiceError(Code.FAILED_PRECONDITION, f"the reply names {ensured.queue_id!r}")
        return ensured
    raise ServiceError(Code.DEADLINE_EXCEEDED, f"no answer in {timeout:g} s")
