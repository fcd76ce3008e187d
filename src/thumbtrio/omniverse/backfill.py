"""The wiring of `backfill`."""

import logging
from collections.abc import Callable, Sequence

import trio

from thumbtrio.core.addresses import is_below
from thumbtrio.core.errors import Code, ServiceError, UsageError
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


def _outermost(addresses: Sequence[str]) -> list[str]:
    folders = {address.strip().removesuffix("/") + "/" for address in addresses}
    return sorted(f for f in folders if not any(f.startswith(other) for other in folders - {f}))


async def backfill(
    settings: BackfillSettings,
    folders: Sequence[str],
    shutdown: trio.Event,
    report: Callable[[Backfill], None],
) -> bool:
    """Returns whether all is in order. `report` is called at the end, even after an error."""
    folders = _outermost(folders or settings.prefixes)
    if outside := [f for f in folders if not any(is_below(f, p) for p in settings.prefixes)]:
        raise UsageError(f"{outside[0]} is outside NOTIFICATIONS_QUEUE_RESOURCE_PREFIXES")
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
        run = Backfill(
            orchestrator=orchestrator,
            prefixes=settings.prefixes,
            window=Window(settings.window, settings.patience),
            dry_run=settings.dry_run,
        )
        names = "pending" if settings.dry_run else "generated", "unchanged", "removed", "skipped"
        run.counts.update(dict.fromkeys(names, 0))
        try:
            async with open_service_nursery() as services, until(shutdown):
                services.start_soon(_log_progress, run)
                await peers.channels.credentials.wait_ready()
                await _ensure_worker_queue(peers, settings)
                await run.run(folders)
        finally:
            report(run)
    return not (shutdown.is_set() or run.failures or run.counts["pending"])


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
