"""`sync` cannot see what a fleet's workers do, so it scans again to learn how the work went."""

from collections.abc import Sequence

from thumbtrio.associations.records import read_resource
from thumbtrio.cli.mirror.site import Site
from thumbtrio.cli.mirror.summary import DistinctSources, Tally
from thumbtrio.events import STORAGE_CREATED, Event
from thumbtrio.pipeline.reconcile import Census

_GIVEN_UP = "the workers gave up on it: see their logs, and the dead letters"


async def sync_with_fleet(site: Site, census: Census, tally: Tally) -> None:
    root = site.stored.places.source.root
    versions_asked, generated = DistinctSources(), DistinctSources()

    async def ask(events: Sequence[Event]) -> None:
        for address, version in _created(events):
            versions_asked.add(version)
            generated.add(address)
        await site.feeder.feed(events)

    async def audit(events: Sequence[Event]) -> None:
        for address, version in _created(events):
            if version in versions_asked:  # What has changed since is for the next run.
                tally.mishaps[address, ""] = _GIVEN_UP
        # Jobs that an earlier run left in the queue may have made sizes that are no longer wanted.
        await site.feeder.feed([event for event in events if event.event_type != STORAGE_CREATED])

    await site.reconciler.scan(root, ask, census)
    await site.wait_idle()
    if census.pending or census.outdated:
        tally.mishaps.clear()  # Another process may have done what failed in this one.
        await site.reconciler.scan(root, audit, after := Census())
        await site.wait_idle()
        census.failure_records = after.failure_records
    tally.generated = generated  # The summary takes the failures off.


def _created(events: Sequence[Event]) -> list[tuple[str, str]]:
    """Each source's address, and that with its identity."""
    sources = [read_resource(e.message) for e in events if e.event_type == STORAGE_CREATED]
    return [(source.address, f"{source.address} {source.identity}") for source in sources]
