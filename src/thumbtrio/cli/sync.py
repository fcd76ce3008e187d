"""`sync`, `watch`, `status` and `ls`."""

import functools
import gc
import json
import logging
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

import click
import trio

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.cli.summary import print_status, print_sync, warn
from thumbtrio.cli.terminal import acknowledge_interruption, show_progress, start_logging
from thumbtrio.core.logs import printable
from thumbtrio.mirror.changes import Notice
from thumbtrio.mirror.description import Description
from thumbtrio.mirror.listing import list_sources
from thumbtrio.mirror.mirror import no_thumbnails_yet, open_located, open_to_read
from thumbtrio.mirror.results import Status, SyncResult
from thumbtrio.mirror.settings import ListSettings, MirrorSettings, WatchSettings
from thumbtrio.mirror.status import run_status
from thumbtrio.mirror.sync import run_sync
from thumbtrio.mirror.watch import run_watch
from thumbtrio.runtime.tasks import open_service_nursery


@click.command()
@click.argument("source")
@with_settings(MirrorSettings)
def sync(settings: MirrorSettings, source: str) -> None:
    """Make the thumbnails match SOURCE, then exit.

    The flags from --size to --cache-control are remembered, and keep their last value.
    Exits 0 if all is in order, 1 if a source lacks a thumbnail, and 2 on bad usage.
    """
    _sync(settings, source)


def _sync(settings: MirrorSettings, source: str) -> None:
    async def main(shutdown: trio.Event) -> SyncResult:
        progress = show_progress if sys.stderr.isatty() and not settings.quiet else None
        async with open_service_nursery() as services, open_located(source, settings) as storages:
            services.start_soon(acknowledge_interruption, shutdown)
            return await run_sync(storages, settings, shutdown, show_progress=progress)

    # The summary names each failure once, so the log stays quiet.
    start_logging(source, logging.DEBUG if settings.work.verbose else logging.CRITICAL)
    began, result = time.monotonic(), run_until_signalled(main)
    ending = (
        " (a dry run: nothing was changed)"
        if settings.dry_run
        else f" in {time.monotonic() - began:.1f} s"
    )
    print_sync(result, ending, as_json=settings.json, quiet=settings.quiet)
    if not result.finished:
        click.echo("Interrupted: run again to finish.", err=True)
    sys.exit(0 if result.finished and not result.failures else 1)


@click.command()
@click.argument("source")
@with_settings(WatchSettings)
def watch(settings: WatchSettings, source: str) -> None:
    """Make the thumbnails match SOURCE, and keep them so until SIGTERM or SIGINT.

    The flags from --size to --cache-control are remembered, and keep their last value.
    """
    if settings.mirror.dry_run:
        _sync(settings.mirror, source)
    watch_until_signalled(settings, source)


def watch_until_signalled(
    settings: WatchSettings, source: str, open_link: Callable[[str], Awaitable[None]] | None = None
) -> None:
    flags, printing = settings.mirror, trio.StrictFIFOLock()

    async def main(shutdown: trio.Event) -> None:
        async def print_event(notice: Notice) -> None:
            async with printing:
                try:
                    await trio.to_thread.run_sync(click.echo, notice.body)
                except BrokenPipeError:
                    shutdown.set()

        storages = functools.partial(open_located, source, flags)
        listener = print_event if flags.json else None
        await run_watch(storages, settings, shutdown, listener=listener, open_link=open_link)

    quiet = logging.WARNING if flags.quiet else logging.INFO
    start_logging(source, logging.DEBUG if flags.work.verbose else quiet)
    run_until_signalled(main)


@click.command()
@click.argument("source")
@with_settings(MirrorSettings)
def status(settings: MirrorSettings, source: str) -> None:
    """Compare SOURCE with its thumbnails, by the settings given or remembered. Changes nothing.

    Exits 0 if all is in order, and 1 if a source has failed or is yet to be done.
    """

    async def main() -> Status:
        async with open_located(source, settings) as storages:
            return await run_status(storages, settings)

    _warn_of_unused("status", settings)
    result = trio.run(main)
    print_status(result, as_json=settings.json, quiet=settings.quiet)
    sys.exit(1 if result.failures or result.pending else 0)


@click.command()
@click.argument("source")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@with_settings(ListSettings)
def ls(settings: ListSettings, source: str, paths: Sequence[str]) -> None:
    """List the state of each file in SOURCE, and why it failed or was skipped. Changes nothing.

    A PATH is a file or a folder in SOURCE. With --json, each line also describes the thumbnails.
    """
    line = json.dumps if settings.mirror.json else _line

    async def main() -> None:
        async with (
            open_located(source, settings.mirror) as storages,
            open_to_read(storages, settings.mirror) as mirror,
            aclosing(list_sources(mirror, paths, settings.only)) as pages,
        ):
            if not await storages.read_marker():
                warn(no_thumbnails_yet(storages))
            async for page in pages:
                sys.stdout.write("".join(f"{line(description)}\n" for description in page))

    _warn_of_unused("ls", settings.mirror)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly under `head`.
    gc.freeze()
    trio.run(main)


def _warn_of_unused(command: str, settings: MirrorSettings) -> None:
    """They are accepted, so that one list of flags serves every command."""
    flags = {"--force": settings.force, "--prune": settings.prune, "--webhook": settings.webhook}
    for flag in filter(flags.get, flags):
        warn(f"{flag} has no effect on `{command}`")


def _line(description: Description) -> str:
    reason = f": {description['reason']}" if description["reason"] else ""
    return printable(f"{description['state']:8}{description['source']}{reason}")
