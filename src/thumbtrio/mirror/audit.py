"""One run of `sync`. Where it did not see all the work end, it scans again to learn how it went."""

from collections.abc import Sequence

from thumbtrio.core.events import STORAGE_CREATED, Event
from thumbtrio.mirror.site import Site
from thumbtrio.mirror.summary import DistinctSources, RunCounts
from thumbtrio.pipeline.scan import ScanCounts
from thumbtrio.records.values import read_resource

_GIVEN_UP = "it was given up on: see the workers' logs or --verbose, and the dead letters"


async def sync_and_audit(site: Site, census: ScanCounts, tally: RunCounts, *, fleet: bool) -> None:
    root = site.stored.places.source.root
    versions_asked, sources_asked = DistinctSources(), DistinctSources()

    async def ask(events: Sequence[Event]) -> None:
        for address, version in _created(events):
            versions_asked.add(version)
            sources_asked.add(address)
        await site.feeder.feed(events)

    async def audit(events: Sequence[Event]) -> None:
        for address, version in _created(events):
            if version in versions_asked:  # What has changed since is for the next run.
                tally.given_up[address] = _GIVEN_UP
        if fleet:  # Jobs that an earlier run left may have made sizes that are no longer wanted.
            await site.feeder.feed([e for e in events if e.event_type != STORAGE_CREATED])

    await site.scanner.scan(root, ask, census)
    await site.wait_idle()
    if fleet:
        tally.mishaps.clear()  # Another process may have done what failed in this one.
        tally.generated = sources_asked  # The summary takes the failures off.
        in_doubt = census.pending or census.outdated
    else:
        retried = any(consumer.statistics().totals.nacks for consumer in site.consumers)
        in_doubt = retried or tally.visited.count < census.pending
    if in_doubt:
        await site.scanner.scan(root, audit, after := ScanCounts())
        await site.wait_idle()
        census.failure_records = after.failure_records


def _created(events: Sequence[Event]) -> list[tuple[str, str]]:
    """Each source's address, and that with its identity."""
    sources = [read_resource(e.message) for e in events if e.event_type == STORAGE_CREATED]
    return [(source.address, f"{source.address} {source.identity}") for source in sources]
