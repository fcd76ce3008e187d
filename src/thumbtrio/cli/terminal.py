"""What the commands for folders and buckets show on stderr while they run."""

import logging
from collections.abc import Callable
from contextlib import aclosing, suppress

import click
import trio
import trio_util

from thumbtrio.core.errors import ServiceError
from thumbtrio.core.logs import log_to_terminal
from thumbtrio.mirror.mirror import Mirror
from thumbtrio.mirror.schemes import find_location


async def show_progress(mirror: Mirror, done: Callable[[], int]) -> None:
    """Draws a bar until cancelled."""
    await trio.sleep(0.3)  # A run that is over by then needs no bar, nor its import.
    from tqdm import tqdm

    async def count_files() -> None:
        total = 0
        with suppress(ServiceError):  # The scan meets the same error, and reports it.
            async with aclosing(mirror.scanner.list_sources(mirror.source.root)) as pages:
                async for page in pages:
                    total += len(page.objects)
            bar.total = total

    with tqdm(unit=" files", leave=False, dynamic_ncols=True) as bar:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(count_files)
            async for _ in trio_util.periodic(0.1):
                bar.update(max(0, done() - bar.n))


async def acknowledge_interruption(shutdown: trio.Event) -> None:
    await shutdown.wait()
    click.echo(
        "\rStopping after the work in progress. Press Ctrl-C again to stop at once.", err=True
    )


def start_logging(source_text: str, level: int) -> None:
    """The log names sources as the user knows them."""
    source = find_location("source", source_text)

    def show_paths(record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            record.args = tuple(
                source.show(arg) if isinstance(arg, str) and arg.startswith(source.root) else arg
                for arg in record.args
            )
        return True

    def is_news(record: logging.LogRecord) -> bool:
        """These commands' queues are not the user's concern, unless something is wrong."""
        is_routine = record.levelno == logging.INFO and str(record.msg).startswith("[PROVISION]")
        return level == logging.DEBUG or not is_routine

    log_to_terminal(level)
    logging.root.handlers[0].addFilter(is_news)
    logging.root.handlers[0].addFilter(show_paths)
