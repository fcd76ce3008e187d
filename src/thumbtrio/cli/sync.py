"""`sync`, `watch` and `status`."""

import functools
import logging
import sys
from collections.abc import Sequence

import click
import trio

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.consumer import ConsumeSettings
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.events import Event
from thumbtrio.mirror.audit import sync_and_audit
from thumbtrio.mirror.places import Places, locate
from thumbtrio.mirror.settings import MirrorSettings, WatchSettings
from thumbtrio.mirror.site import (
    SYNC_ATTEMPTS,
    WATCH_ATTEMPTS,
    Site,
    open_site,
    prefetch_for,
    reconciler_for,
)
from thumbtrio.mirror.stored import open_to_read, open_to_write
from thumbtrio.mirror.summary import (
    RunCounts,
    Summary,
    recorded_failures,
    show_progress,
    start_logging,
    summarise_run,
)
from thumbtrio.pipeline.scan import ScanCounts
from thumbtrio.runtime.tasks import open_service_nursery, until
from thumbtrio.telemetry import open_monitor

log = logging.getLogger(__name__)


@click.command()
@click.argument("source")
@with_settings(MirrorSettings)
def sync(settings: MirrorSettings, source: str) -> None:
    """Make the thumbnails match SOURCE, then exit.

    Exits 0 if all is in order, 1 if a source lacks a thumbnail, and 2 on bad usage.
    """
    places = locate(source, settings.out, settings.state)
    # The summary names each failure once, so the log stays quiet.
    start_logging(places.source, logging.DEBUG if settings.work.verbose else logging.CRITICAL)
    sys.exit(run_until_signalled(functools.partial(_sync, places, settings)))


async def _sync(places: Places, settings: MirrorSettings, shutdown: trio.Event) -> int:
    # Every failure is held for its second, so that none spends an attempt on coming back early.
    held = prefetch_for(places, settings.work) + 1
    consume = ConsumeSettings(
        nack_delay=1, max_held_nacks=held, early_redelivery_limit=held, base_backoff=1
    )
    census, tally, began, finished = ScanCounts(), RunCounts(), trio.current_time(), False
    async with (
        open_to_write(places, settings) as stored,
        open_site(stored, settings, consume, attempts=SYNC_ATTEMPTS, observer=tally) as site,
    ):
        async with open_service_nursery() as services, until(shutdown):
            services.start_soon(_give_up_on_broker, site)
            if sys.stderr.isatty():
                services.start_soon(show_progress, site.scanner, places.source.root, census, tally)
            await sync_and_audit(site, census, tally, fleet=bool(settings.work.broker))
            finished = True
        summary = await summarise_run(places.source, site.scanner, census, tally, finished)
    seconds = trio.current_time() - began
    summary.print(as_json=settings.json, note=f" in {seconds:.1f} s")
    if not finished:
        click.echo("Interrupted: run again to finish.", err=True)
    return 0 if finished and not summary.failures else 1


async def _give_up_on_broker(site: Site) -> None:
    """A consumer reconnects for ever, but `sync` must end, on a full disk for instance."""
    while True:
        await trio.sleep(1)
        for consumer in site.consumers:
            totals = consumer.statistics().totals
            if totals.failed_connections >= site.feeder.attempts:
                raise ServiceError(
                    Code.UNAVAILABLE, f"the queue is unusable: {totals.last_problem}"
                )


@click.command()
@click.argument("source")
@with_settings(WatchSettings)
def watch(settings: WatchSettings, source: str) -> None:
    """Make the thumbnails match SOURCE, and keep them so until SIGTERM or SIGINT."""
    places = locate(source, settings.mirror.out, settings.mirror.state)
    if settings.notifications and places.source.folder:
        raise UsageError("--notifications is for a bucket: a folder is watched without it")
    start_logging(places.source, logging.DEBUG if settings.mirror.work.verbose else logging.INFO)
    run_until_signalled(functools.partial(_watch, places, settings))


async def _watch(places: Places, settings: WatchSettings, shutdown: trio.Event) -> None:
    from thumbtrio.mirror.follow import follow  # `sync` need not load the watcher.

    mirror, consume = settings.mirror, settings.consume
    async with open_monitor(settings.health, shutdown) as monitor:
        while not shutdown.is_set():
            async with (
                open_to_write(places, mirror) as stored,
                open_site(
                    stored, mirror, consume, attempts=WATCH_ATTEMPTS, observer=monitor.observer
                ) as site,
                until(shutdown),
            ):
                monitor.consumers = site.consumers
                log.info(
                    "[WATCH] Watching %s; thumbnails go to %s", places.source.name, places.out.name
                )
                await follow(site, settings.rescan, settings.notifications)
                log.warning("[WATCH] The thumbnails' records were deleted; starting afresh")


@click.command()
@click.argument("source")
@with_settings(MirrorSettings)
def status(settings: MirrorSettings, source: str) -> None:
    """Compare SOURCE with its thumbnails, by the settings of the last run. Changes nothing.

    Exits 0 if all is in order, and 1 if a source has failed or is yet to be done.
    """
    summary = trio.run(_status, locate(source, settings.out, settings.state), settings)
    summary.print(as_json=settings.json)
    sys.exit(1 if summary.failures or summary.counts["pending"] else 0)


async def _status(places: Places, settings: MirrorSettings) -> Summary:
    async def ignore(_: Sequence[Event]) -> None:
        pass

    census = ScanCounts()
    async with (
        open_to_read(places, settings) as stored,
        stored.open_ledger() as ledger,
    ):
        scanner = reconciler_for(stored, ledger)
        await scanner.scan(places.source.root, ignore, census)
        failures = (
            await recorded_failures(scanner, places.source.root) if census.failure_records else {}
        )
    counts = {
        "current": census.current,
        "pending": census.pending,
        "outdated": census.outdated,
        "skipped": census.skipped,
    }
    return Summary(places.source, counts, failures | census.unreadable)
