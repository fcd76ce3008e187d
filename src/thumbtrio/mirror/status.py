"""`status` and `--dry-run`: a scan that publishes nothing."""

from contextlib import aclosing

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.mirror.mirror import Mirror, Storages, open_to_read
from thumbtrio.mirror.results import Status, SyncResult, failures_of, recorded_reasons
from thumbtrio.mirror.settings import MirrorSettings
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.index import SourceState
from thumbtrio.pipeline.orphans import find_orphans
from thumbtrio.pipeline.reconcile import Plan, ScanCounts, reconcile
from thumbtrio.pipeline.scan import Leftover
from thumbtrio.pipeline.stores import Stores
from thumbtrio.runtime.tasks import gather


async def run_status(storages: Storages, settings: MirrorSettings) -> Status:
    async with open_to_read(storages, settings, must_exist=True) as mirror:
        await reconcile(mirror.scanner, None, mirror.source.root, Plan(), counts := ScanCounts())
        states = counts.states
        reasons = await recorded_reasons(mirror, counts.failed) | counts.problems
        return Status(
            current=states[SourceState.CURRENT] + states[SourceState.UNTIDY],
            pending=states[SourceState.PENDING],
            outdated=counts.outdated,
            skipped=counts.skipped,
            thumbnails_kept=counts.kept,
            failures=failures_of(mirror, reasons),
            skipped_extensions=counts.skipped_extensions,
            orphans=sorted(map(mirror.out.show, await orphans_of(mirror))),
        )


@attrs.define
class _Forecast(ScanCounts):
    force: bool = False
    generated: int = 0
    unchanged: int = 0
    refused: list[str] = attrs.field(factory=list)
    removed: int = 0
    thumbnails_removed: int = 0
    keeping: list[tuple[Resource, int]] = attrs.field(factory=list)  # Pending, with kept ones.
    kept_by_others: int = 0

    def found(self, source: Resource, state: SourceState, asked: bool, kept: int) -> None:
        if state is SourceState.INELIGIBLE or (state is SourceState.NO_PICTURE and not self.force):
            return
        if state in (SourceState.CURRENT, SourceState.UNTIDY) and not self.force:
            self.unchanged += 1
        elif state is SourceState.REFUSED and not self.force:
            self.refused.append(source.address)
        else:
            self.generated += 1
        if kept and state is SourceState.PENDING:
            self.keeping.append((source, kept))
        else:
            self.kept_by_others += kept

    def found_leftover(self, leftover: Leftover) -> None:
        self.removed += bool(leftover.thumbnails)
        self.thumbnails_removed += leftover.thumbnails


async def run_dry(storages: Storages, settings: MirrorSettings) -> SyncResult:
    """No source is read, so one that would prove unchanged or reused counts as generated."""
    async with open_to_read(storages, settings) as mirror:
        counts = _Forecast(force=settings.force)
        await reconcile(mirror.scanner, None, mirror.source.root, Plan(), counts)
        removed, kept = counts.thumbnails_removed, counts.kept_by_others
        for source, number in counts.keeping:
            if (await mirror.ledger.load(source.address)).identity == source.identity:
                kept += number
            else:
                removed += number
        if settings.prune:
            removed, kept = removed + kept + len(await orphans_of(mirror)), 0
        reasons = await recorded_reasons(mirror, counts.refused)
        return SyncResult(
            generated=counts.generated,
            reused=0,
            unchanged=counts.unchanged,
            removed=counts.removed,
            skipped=counts.skipped,
            thumbnails_removed=removed,
            thumbnails_kept=kept,
            failures=failures_of(mirror, reasons | counts.problems, reasons),
            skipped_extensions=counts.skipped_extensions,
            warnings=mirror.warnings(),
        )


async def orphans_of(mirror: Mirror) -> list[str]:
    storages = mirror.storages
    stores = Stores(sources=storages.sources, outputs=storages.outputs, records=mirror.ledger)
    found = find_orphans(mirror.scanner, Destinations(stores, mirror.policy), mirror.source.root)
    async with aclosing(found) as pages:
        return [address async for page in pages for address in page]


async def prune_orphans(mirror: Mirror) -> int:
    """Call when the queues are idle. Returns how many there were."""
    orphans = await orphans_of(mirror)
    await gather(mirror.storages.outputs.delete, orphans, limit=64)
    return len(orphans)
