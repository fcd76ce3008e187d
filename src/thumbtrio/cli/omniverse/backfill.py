"""The wiring of `backfill`."""

import functools
import logging
import sys
from collections.abc import Sequence

import click
import trio

from thumbtrio.cli.options import with_settings
from thumbtrio.cli.process import run_until_signalled
from thumbtrio.core.addresses import is_below
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.logs import log_to_terminal
from thumbtrio.mirror.places import Place
from thumbtrio.mirror.summary import Summary
from thumbtrio.omniverse.peers import Peers, open_peers
from thumbtrio.omniverse.settings import BackfillSettings
from thumbtrio.pipeline.announcer import open_announcer
from thumbtrio.pipeline.backfill import Backfill
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.window import Window
from thumbtrio.runtime.tasks import open_service_nursery, until

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL = 10


class _Anywhere(Place):
    def show(self, address: str) -> str:
        return address


@click.command("backfill")
@click.argument("folders", nargs=-1)
@with_settings(BackfillSettings)
def command(settings: BackfillSettings, folders: Sequence[str]) -> None:
    """Have the workers make what is missing below FOLDERS, or below every prefix.

    It takes the environment of `serve`, and also removes the thumbnails of deleted files. Stop it
    at any time: a second run queues only what is still missing. Exits 0 if all is in order.
    """
    folders = _outermost(folders or settings.prefixes)
    if outside := [f for f in folders if not any(is_below(f, p) for p in settings.prefixes)]:
        raise UsageError(f"{outside[0]} is outside NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES")
    log_to_terminal(logging.INFO)
    sys.exit(run_until_signalled(functools.partial(_backfill, settings, folders)))


def _outermost(addresses: Sequence[str]) -> list[str]:
    folders = {address.strip().removesuffix("/") + "/" for address in addresses}
    return sorted(f for f in folders if not any(f.startswith(other) for other in folders - {f}))


async def _backfill(
    settings: BackfillSettings, folders: Sequence[str], shutdown: trio.Event
) -> int:
    async with (
        open_peers(settings.peers, settings.notifications) as peers,
        open_announcer(peers.broker) as announce,
    ):
        orchestrator = Orchestrator(
            layout=settings.thumbnails.layout,
            eligibility=settings.thumbnails.eligibility,
            stores=peers.stores(announce),
            publisher=peers.broker,
        )
        backfill = Backfill(
            orchestrator=orchestrator,
            prefixes=settings.prefixes,
            record_on=peers.metadata.back_reference,
            window=Window(settings.window, settings.patience),
            dry_run=settings.dry_run,
        )
        names = "pending" if settings.dry_run else "generated", "unchanged", "removed", "skipped"
        backfill.counts.update(dict.fromkeys(names, 0))
        try:
            async with open_service_nursery() as services, until(shutdown):
                services.start_soon(_log_progress, backfill)
                await peers.channels.credentials.wait_ready()
                await _ensure_worker_queue(peers, settings)
                await backfill.run(folders)
        finally:
            summary = Summary(_Anywhere("", ""), backfill.counts, backfill.failures)
            summary.print(as_json=settings.json)
    if shutdown.is_set():
        click.echo("Interrupted: run again to finish.", err=True)
    return 1 if shutdown.is_set() or backfill.failures or backfill.counts["pending"] else 0


async def _ensure_worker_queue(peers: Peers, settings: BackfillSettings) -> None:
    """A job that no queue takes is dropped, as it would be before the first worker has run."""
    if settings.dry_run or not settings.notifications.consumer_endpoint:
        return
    queues = Queues(settings.prefixes)
    try:
        await peers.broker.ensure_queue(queues.worker_id, queues.worker_filters)
    except ServiceError as error:
        if error.code is not Code.PERMISSION_DENIED:
            raise
        log.warning("[PROVISION] Assuming that the workers' queue exists: %s", error)


async def _log_progress(backfill: Backfill) -> None:
    while True:
        await trio.sleep(_PROGRESS_INTERVAL)
        counts = {**backfill.counts, "failed": len(backfill.failures)}
        counts["waiting for a worker"] = backfill.window.waiting
        log.info("[BACKFILL] %s", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
