"""Signal handling and exit codes for the commands."""

import gc
import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import click
import trio

from thumbtrio.core.errors import ServiceError, UsageError
from thumbtrio.core.logs import printable
from thumbtrio.runtime.tasks import first_of, open_service_nursery, ungrouped

T = TypeVar("T")
log = logging.getLogger(__name__)


def run_until_signalled(main: Callable[[trio.Event], Awaitable[T]]) -> T:
    """Run `main(shutdown)`. SIGTERM or SIGINT sets the event; a second signal exits at once."""

    async def run() -> T:
        shutdown = trio.Event()
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with open_service_nursery() as services:
                services.start_soon(_handle_signals, signals, shutdown)
                return await main(shutdown)

    # Modules are never garbage, and events die by reference counting: collect them rarely.
    gc.freeze()
    gc.set_threshold(20_000)
    return trio.run(run)


async def _handle_signals(signals: AsyncIterator[int], shutdown: trio.Event) -> None:
    async for number in signals:
        if shutdown.is_set():
            os._exit(128 + number)
        log.info("[SHUTDOWN] %s: finishing the work in progress", signal.Signals(number).name)
        shutdown.set()


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn the errors that we expect into a message and an exit code, with no traceback."""
    try:
        with first_of(MemoryError), ungrouped():
            yield
    except MemoryError:
        click.echo("error: out of memory. Nothing is lost: run again with more", err=True)
        raise SystemExit(1) from None
    except UsageError as error:
        for problem in error.args:
            click.echo(f"error: {printable(problem)}", err=True)
        raise SystemExit(2) from None
    except ServiceError as error:
        click.echo(f"error: {printable(error.message)}", err=True)
        raise SystemExit(1) from None
