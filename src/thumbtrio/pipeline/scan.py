"""Finds where thumbnails and sources disagree, from listings alone, and publishes storage events.

It changes nothing itself. The orchestrator and the worker look for themselves, so an event too
many costs only time, and a listing that fails can delete nothing.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Event, storage_created, storage_deleted
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.pipeline.layout import Layout
from thumbtrio.records import Ledger
from thumbtrio.records.values import recipe, request_digest, result_digest
from thumbtrio.storage import Page, Storage

Feed = Callable[[Sequence[Event]], Awaitable[None]]

SUDDENLY_EMPTY = (
    "the source is empty, though it has thumbnails, so nothing was deleted. "
    "Is its disk mounted? If it really is empty, pass --allow-empty"
)


@attrs.define
class ScanCounts:
    """Counts of files, which grow while the scan runs."""

    current: int = 0
    refused: int = 0  # A thumbnail is known to be impossible, and the others are current.
    pending: int = 0
    skipped: int = 0
    outdated: int = 0  # Sources, present or not, with records that nothing accounts for.
    failure_records: int = 0
    unreadable: dict[str, str] = attrs.field(factory=dict)

    @property
    def files(self) -> int:
        return self.current + self.refused + self.pending + self.skipped + len(self.unreadable)


@attrs.frozen(kw_only=True)
class Scanner:
    sources: Storage
    outputs: Storage
    ledger: Ledger
    layout: Layout
    eligibility: Eligibility
    verdict_of: str
    allow_empty: bool = False

    async def scan(self, prefix: str, feed: Feed, census: ScanCounts) -> None:
        """Feed an event for each source below the folder `prefix` that is not in order.

        Raises ServiceError if a listing fails, or if the root has records and not one file.
        """
        await _Scan(self, prefix, feed, census).run()

    def list_sources(self, prefix: str) -> AsyncGenerator[Page, None]:
        excludes = self.eligibility.excludes
        return self.sources.list(
            prefix, (lambda folder: not excludes(folder)) if excludes else None
        )


class _Scan:
    def __init__(self, scanner: Scanner, prefix: str, feed: Feed, census: ScanCounts) -> None:
        self._with = scanner
        self._prefix = prefix
        self._feed = feed
        self._census = census
        self._recipes = [recipe(wanted) for wanted in scanner.layout.specifications]
        self._wanted = Fingerprints()  # These four hold request digests.
        self._fulfilled, self._refused, self._broken = (
            Fingerprints(),
            Fingerprints(),
            Fingerprints(),
        )
        self._seals_unaccounted = 0

    async def run(self) -> None:
        await self._judge_seals(await self._list_results())
        await self._feed_sources()
        if self._seals_unaccounted:
            at_root = self._prefix == self._with.layout.template.root
            if at_root and not self._census.files and not self._with.allow_empty:
                raise ServiceError(Code.FAILED_PRECONDITION, SUDDENLY_EMPTY)
            await self._feed_outdated()

    async def _list_results(self) -> Fingerprints:
        results = Fingerprints()
        results.add(result_digest("", self._with.verdict_of))
        for specification in self._with.layout.specifications:
            example = self._with.layout.job(Resource(self._prefix + "x"), specification)
            folder = example.destination.rpartition("/")[0] + "/"
            async with aclosing(self._with.outputs.list(folder)) as pages:
                async for page in pages:
                    results.update([result_digest(t.address, t.identity) for t in page.objects])
        return results

    async def _judge_seals(self, results: Fingerprints) -> None:
        async with aclosing(self._with.ledger.seals(self._prefix)) as pages:
            async for seals in pages:
                self._seals_unaccounted += len(seals)
                for _, request, result, failed in seals:
                    self._census.failure_records += failed
                    if result not in results:
                        self._broken.add(request)
                    else:
                        (self._refused if failed else self._fulfilled).add(request)

    async def _feed_sources(self) -> None:
        async with aclosing(self._with.list_sources(self._prefix)) as pages:
            async for page in pages:
                self._census.unreadable |= page.unreadable
                pending = [source for source in page.objects if self._needs_work(source)]
                await self._feed([storage_created(s.address, s.identity) for s in pending])

    def _needs_work(self, source: Resource) -> bool:
        census, eligibility = self._census, self._with.eligibility
        requests = [request_digest(source, wanted) for wanted in self._recipes]
        current = self._fulfilled.count(requests) == len(requests) and not self._broken.count(
            requests
        )
        # What has thumbnails was eligible. Since then, only the exclusions can have changed.
        is_refused = eligibility.excludes if current else eligibility.address_refusal
        if is_refused and is_refused(source.address):
            census.skipped += 1
            return False
        self._wanted.update(requests)
        if current:
            census.current += 1
        elif all(self._is_answered(request) for request in requests):
            census.refused += 1
        else:
            census.pending += 1
            return True
        self._seals_unaccounted -= len(requests)
        return False

    def _is_answered(self, request: bytes) -> bool:
        answered = request in self._fulfilled or request in self._refused
        return answered and request not in self._broken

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
