"""Finds where thumbnails and sources disagree, from listings alone, and publishes storage events.

It changes nothing itself. The orchestrator and the worker look for themselves, so an event too
many costs only time, and a listing that fails can delete nothing.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

import attrs

from thumbtrio.addresses import Resource
from thumbtrio.associations import Ledger
from thumbtrio.associations.records import recipe, request_digest, result_digest
from thumbtrio.events import Event, storage_created, storage_deleted
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.pipeline.layout import Layout
from thumbtrio.storage import Storage

Feed = Callable[[Sequence[Event]], Awaitable[None]]


@attrs.define
class Census:
    """Counts of files, which grow while the scan runs."""

    settled: int = 0  # Each thumbnail is current, or known to be impossible.
    pending: int = 0
    skipped: int = 0
    outdated: int = 0  # Sources, present or not, with records that nothing accounts for.
    unreadable: dict[str, str] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Reconciler:
    sources: Storage
    outputs: Storage
    ledger: Ledger
    layout: Layout
    eligibility: Eligibility
    verdict_of: str

    async def scan(self, prefix: str, feed: Feed, census: Census) -> None:
        """Feed an event for each source below the folder `prefix` that is not in order."""
        await _Scan(self, prefix, feed, census).run()


class _Scan:
    def __init__(self, reconciler: Reconciler, prefix: str, feed: Feed, census: Census) -> None:
        self._with = reconciler
        self._prefix = prefix
        self._feed = feed
        self._census = census
        self._recipes = [recipe(wanted) for wanted in reconciler.layout.specifications]
        # All three hold request digests.
        self._fulfilled, self._broken, self._wanted = Fingerprints(), Fingerprints(), Fingerprints()
        self._seals_unaccounted = 0

    async def run(self) -> None:
        await self._judge_seals(await self._list_results())
        await self._feed_sources()
        if self._seals_unaccounted:
            await self._feed_outdated()

    async def _list_results(self) -> Fingerprints:
        results = Fingerprints()
        results.add(result_digest("", self._with.verdict_of))
        for specification in self._with.layout.specifications:
            example = self._with.layout.job(Resource(self._prefix + "x"), specification)
            folder = example.destination.rpartition("/")[0] + "/"
            async with aclosing(self._with.outputs.list(folder)) as pages:
                async for page in pages:
                    for thumbnail in page.objects:
                        results.add(result_digest(thumbnail.address, thumbnail.identity))
        return results

    async def _judge_seals(self, results: Fingerprints) -> None:
        async with aclosing(self._with.ledger.seals(self._prefix)) as pages:
            async for seals in pages:
                self._seals_unaccounted += len(seals)
                for _, request, result, _ in seals:
                    (self._fulfilled if result in results else self._broken).add(request)

    async def _feed_sources(self) -> None:
        excludes = self._with.eligibility.excludes
        enters = (lambda folder: not excludes(folder)) if excludes else None
        async with aclosing(self._with.sources.list(self._prefix, enters)) as pages:
            async for page in pages:
                self._census.unreadable |= page.unreadable
                pending = [source for source in page.objects if self._needs_work(source)]
                await self._feed([storage_created(s.address, s.identity) for s in pending])

    def _needs_work(self, source: Resource) -> bool:
        if self._with.eligibility.address_refusal(source.address):
            self._census.skipped += 1
            return False
        settled = True
        for wanted in self._recipes:
            request = request_digest(source, wanted)
            self._wanted.add(request)
            if request in self._fulfilled and request not in self._broken:
                self._seals_unaccounted -= 1
            else:
                settled = False
        self._census.settled += settled
        self._census.pending += not settled
        return not settled

    async def _feed_outdated(self) -> None:
        unknown = tuple(self._census.unreadable)
        previous: dict[str, None] = {}  # A source's seals may straddle two pages.
        async with aclosing(self._with.ledger.seals(self._prefix)) as pages:
            async for seals in pages:
                outdated = dict.fromkeys(
                    source
                    for source, request, _, _ in seals
                    if request not in self._wanted and not source.startswith(unknown)
                )
                events = [storage_deleted(source) for source in outdated if source not in previous]
                self._census.outdated += len(events)
                await self._feed(events)
                previous = outdated
