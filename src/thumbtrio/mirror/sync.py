"""One run of `sync`."""

from collections import Counter
from collections.abc import Awaitable, Callable

import attrs
import trio

from thumbtrio.consumer import ConsumeSettings
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.mirror.counts import Audit, FirstScan, RunCounts
from thumbtrio.mirror.mirror import Mirror, Storages, open_to_write
from thumbtrio.mirror.results import SyncResult, failures_of, recorded_reasons
from thumbtrio.mirror.settings import MirrorSettings
from thumbtrio.mirror.status import prune_orphans, run_dry
from thumbtrio.mirror.wiring import Pipeline, Wiring, open_pipeline, receiver_of
from thumbtrio.pipeline.observer import Result
from thumbtrio.pipeline.reconcile import Plan, ScanCounts, reconcile
from thumbtrio.runtime.tasks import open_service_nursery, until

ATTEMPTS = 3
# Every failure is held for its second: with so few attempts, probing for an outage only delays.
_CONSUME = ConsumeSettings(nack_delay=1, base_backoff=1, max_held_nacks=10_000)

ShowProgress = Callable[[Mirror, Callable[[], int]], Awaitable[None]]
"""Runs until cancelled. Its second argument gives the number of files dealt with."""


async def run_sync(
    storages: Storages,
    settings: MirrorSettings,
    shutdown: trio.Event,
    *,
    show_progress: ShowProgress | None = None,
    wiring: Callable[..., Wiring] = Wiring,
) -> SyncResult:
    """Make the thumbnails match. At `shutdown`, finish the work in progress and count that."""
    receiver = receiver_of(settings)
    if settings.dry_run:
        return await run_dry(storages, settings)
    counts, finished = RunCounts(), False
    scan = FirstScan(run=counts)
    last_scan: ScanCounts = scan
    how = wiring(
        work=settings.work,
        consume=_CONSUME,
        attempts=ATTEMPTS,
        observer=counts,
        listener=counts.hear,
        receiver=receiver,
    )
    async with open_to_write(storages, settings) as mirror:
        warnings = [*mirror.warnings()]
        async with (
            open_pipeline(mirror, how) as pipeline,
            open_service_nursery() as services,
            until(shutdown),
        ):
            services.start_soon(_give_up_on_broker, pipeline)
            if show_progress:
                services.start_soon(
                    show_progress, mirror, lambda: scan.files - counts.unanswered.size
                )
            last_scan = await _work(pipeline, settings, scan)
            if settings.prune:
                counts.thumbnails_removed += await prune_orphans(mirror)
            finished = True
            if pipeline.webhook and not await pipeline.webhook.flush():
                problem = pipeline.webhook.problem
                warnings.append(f"some events are kept for the next run with --webhook: {problem}")
        # Only now has the work in progress been counted.
        recorded = await recorded_reasons(mirror, last_scan.failed)
    if last_scan is scan:  # It saw the records before the work.
        recorded = {a: why for a, why in recorded.items() if a not in counts.failures}
    known = {*scan.failed} - counts.newly_failed
    return SyncResult(
        generated=counts.count(Result.GENERATED),
        reused=counts.count(Result.REUSED),
        unchanged=counts.count(Result.UNCHANGED),
        removed=counts.count(Result.REMOVED),
        skipped=scan.passed_over + counts.count(Result.SKIPPED),
        thumbnails_removed=counts.thumbnails_removed,
        thumbnails_kept=last_scan.kept,
        failures=failures_of(mirror, counts.failures | recorded | scan.problems, known),
        skipped_extensions=scan.skipped_extensions + Counter({"": counts.count(Result.SKIPPED)}),
        finished=finished,
        warnings=warnings,
    )


async def _work(pipeline: Pipeline, settings: MirrorSettings, scan: FirstScan) -> ScanCounts:
    """Returns the last scan."""
    mirror, counts = pipeline.mirror, scan.run
    scanner, root = mirror.scanner, mirror.source.root
    plan = Plan(force=settings.force, prune=settings.prune, retry_now=True)
    await pipeline.wait_idle()  # For what an earlier run left queued.
    await reconcile(scanner, pipeline.feeder, root, plan, scan)
    if not scan.asked and not scan.leftovers:
        return scan
    await pipeline.wait_idle()
    if await mirror.storages.outputs.ignores_case():
        # There, removing the thumbnail of `a.jpg` can take that of `A.jpg`, its new name.
        await reconcile(
            scanner, pipeline.feeder, root, attrs.evolve(plan, force=False), ScanCounts()
        )
        await pipeline.wait_idle()
    if not (settings.work.broker or counts.unanswered.size or scan.kept):
        return scan
    await reconcile(scanner, None, root, Plan(), audit := Audit(run=counts))
    return audit


async def _give_up_on_broker(pipeline: Pipeline) -> None:
    """A consumer reconnects for ever, but `sync` must end, on a full disk for instance."""
    while True:
        await trio.sleep(1)
        for consumer in pipeline.consumers:
            totals = consumer.statistics().totals
            if totals.failed_connections >= pipeline.feeder.attempts:
                raise ServiceError(
                    Code.UNAVAILABLE, f"the queue is unusable: {totals.last_problem}"
                )
