"""Restarts a long-running task, whatever ended it."""

import logging
from collections.abc import Awaitable, Callable

import trio

from thumbtrio.core.errors import ServiceError
from thumbtrio.runtime.tasks import ungrouped, until

log = logging.getLogger(__name__)

RESTART_AFTER_RETURN = 5.0
RESTART_AFTER_FAILURE = 10.0


async def supervise(name: str, run: Callable[[], Awaitable[None]], shutdown: trio.Event) -> None:
    """Call `run` again and again until shutdown. It is for `run` to notice the event, too."""
    while not shutdown.is_set():
        delay = RESTART_AFTER_FAILURE
        try:
            with ungrouped():
                await run()
            delay = RESTART_AFTER_RETURN
        except ServiceError as error:
            log.error("[SUPERVISOR] %s failed: %s; restarting in %g s", name, error, delay)
        except Exception:
            log.exception("[SUPERVISOR] %s crashed; restarting in %g s", name, delay)
        async with until(shutdown):
            await trio.sleep(delay)
