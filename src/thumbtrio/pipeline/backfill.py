"""Reconciles the files that storage holds already, where no ledger can be listed.

It keeps no state: the associations say what is done, so a second run takes up where one stopped.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing, suppress

import attrs
import trio

from thumbtrio.consumer import Outcome
from thumbtrio.core.addresses import Resource, is_below
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, storage_created, storage_deleted
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.eligibility import Refusal
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.window import Window
from thumbtrio.records.digests import is_current
from thumbtrio.records.record import Entry
from thumbtrio.runtime.retry import Backoff, retry
from thumbtrio.runtime.tasks import first_of

_LOOKS_AT_ONCE = 32
_PUBLISH_ATTEMPTS = 5
_MAX_ERRORS_IN_A_ROW = 100


@attrs.define(kw_only=True)
class Backfill:
    """`counts` are of sources."""

    orchestrator: Orchestrator
    prefixes: Sequence[str]
    window: Window
    dry_run: bool = False
    counts: Counter[str] = attrs.field(factory=Counter)
    failures: dict[str, str] = attrs.field(factory=dict)
    _orphans: set[str] = attrs.field(factory=set)
    _errors_in_a_row: int = 0

    async def run(self, folders: Sequence[str]) -> None:
        """Raises ServiceError if a listing fails, or if carrying on is of no use."""
        send, receive = trio.open_memory_channel[Resource](0)
        with first_of(ServiceError):
            async with trio.open_nursery() as queued, trio.open_nursery() as lookers:
                for _ in range(_LOOKS_AT_ONCE):
                    lookers.start_soon(self._look_at_each, receive, queued)
                with send:
                    for folder in folders:
                        await self._list(folder, send)

    async def _list(self, folder: str, send: trio.MemorySendChannel[Resource]) -> None:
        async with aclosing(self.orchestrator.stores.sources.list(folder)) as pages:
            async for page in pages:
                self.failures |= page.unreadable
                for listed in page.objects:
                    await send.send(listed)

    async def _look_at_each(
        self, listing: trio.MemoryReceiveChannel[Resource], queued: trio.Nursery
    ) -> None:
        async for listed in listing:
            try:
                entries, jobs = await self._look_at(listed)
            except ServiceError as error:
                self._fail(listed, error)
                continue
            self._errors_in_a_row = 0
            if jobs and self.dry_run:
                self.counts["pending"] += 1
            elif jobs:
                await self.window.enter()
                queued.start_soon(self._see_through, jobs, entries)

    async def _look_at(self, listed: Resource) -> tuple[Sequence[Entry], list[Job]]:
        """The file's entries, and the jobs that it needs."""
        stores, layout = self.orchestrator.stores, self.orchestrator.layout
        event = storage_created(listed.address, listed.identity)
        if refusal := self.orchestrator.eligibility.refusal(event):
            if refusal is Refusal.MATCHES_TEMPLATE:
                await self._sweep_if_orphaned(listed.address)
            else:
                self.counts["skipped"] += 1
            return (), []
        draft, jobs = Draft(stores, await stores.records.load(listed.address)), []
        for variant in layout.variants:
            job = layout.job(listed, variant)
            own = draft.record.entries_at(job.destination)
            thumbnail = await stores.outputs.stat(job.destination) if own else None
            if current := [entry for entry in own if is_current(entry, listed, variant, thumbnail)]:
                draft.put(current[0])  # The reference's worker leaves an entry for each write.
            else:
                jobs.append(job)
        for error in [] if self.dry_run else await draft.save():
            raise error
        self.counts["unchanged"] += not jobs
        return draft.loaded.entries, jobs

    async def _sweep_if_orphaned(self, thumbnail: str) -> None:
        """Makes up for a deletion whose event was lost. The thumbnail only says where to look."""
        stores, layout = self.orchestrator.stores, self.orchestrator.layout
        source = await stores.records.source_of(thumbnail)
        if not source or not any(is_below(source, prefix) for prefix in self.prefixes):
            return
        if await stores.sources.stat(source):
            return
        entries = (await stores.records.load(source)).entries_at(thumbnail)
        if any(layout.owns(source, entry) for entry in entries) and source not in self._orphans:
            self._orphans.add(source)
            deletion = Delivery(0, (storage_deleted(source),))
            if self.dry_run or await self.orchestrator.handle(deletion) is Outcome.DONE:
                self.counts["removed"] += 1
            else:
                self.failures[source] = "it is gone, but its thumbnails could not be removed"

    async def _see_through(self, jobs: Sequence[Job], known: Sequence[Entry]) -> None:
        source, stores = jobs[0].source, self.orchestrator.stores

        async def is_done() -> bool:
            with suppress(ServiceError):
                record = await stores.records.load(source.address)
                return all(
                    any(
                        entry not in known
                        and is_current(entry, source, job.variant, entry.thumbnail)
                        for entry in record.entries_at(job.destination)
                    )
                    for job in jobs
                )
            return False

        try:
            if refusal := await self._dispatch(jobs):
                self.failures[source.address] = refusal.message
            elif await self.window.wait_done(is_done):
                self.counts["generated"] += 1
            elif await self._has_changed(source):
                self.counts["skipped"] += 1  # Its own event sees to it.
            else:
                self.failures[source.address] = "no worker finished it in time; see their logs"
        finally:
            self.window.leave()

    async def _dispatch(self, jobs: Sequence[Job]) -> ServiceError | None:
        """Returns an error that is about this file, and raises one that would meet every file."""
        source, left = jobs[0].source, [job.variant for job in jobs]

        async def dispatch_the_rest() -> None:
            results = await self.orchestrator.dispatch(source, left)
            errors = {v: r for v, r in zip(left, results, strict=True) if not isinstance(r, Job)}
            left[:] = errors
            for error in errors.values():
                raise error

        try:
            await retry(dispatch_the_rest, Backoff(1, 15), attempts=_PUBLISH_ATTEMPTS)
        except ServiceError as error:
            if error.code is not Code.INVALID_ARGUMENT:
                raise ServiceError(error.code, f"cannot queue jobs: {error}") from None
            return error
        return None

    async def _has_changed(self, source: Resource) -> bool:
        with suppress(ServiceError):
            return await self.orchestrator.stores.sources.stat(source.address) != source
        return False

    def _fail(self, listed: Resource, error: ServiceError) -> None:
        self.failures[listed.address] = error.message
        self._errors_in_a_row += error.retryable
        if self._errors_in_a_row >= _MAX_ERRORS_IN_A_ROW:
            raise ServiceError(error.code, f"storage keeps failing: {error}")
