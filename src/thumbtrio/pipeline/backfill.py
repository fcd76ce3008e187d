"""Reconciles the files that storage holds already, where no ledger can be listed.

It keeps no state: the associations say what is done, so a second run takes up where one stopped.
"""

import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress

import attrs
import trio

from thumbtrio.consumer import Outcome
from thumbtrio.core.addresses import Resource, canonical, is_below
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import Delivery, storage_created, storage_deleted
from thumbtrio.pipeline.eligibility import Refusal
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.retirement import retire_stale
from thumbtrio.pipeline.stores import generated_at, is_current
from thumbtrio.pipeline.window import Window
from thumbtrio.records.values import Association
from thumbtrio.runtime.retry import Backoff
from thumbtrio.runtime.tasks import first_of

_LOOKS_AT_ONCE = 32
_PUBLISH_ATTEMPTS = 5
_MAX_ERRORS_IN_A_ROW = 100


@attrs.define(kw_only=True)
class Backfill:
    """`record_on` reads the entry that a thumbnail carries itself. `counts` are of sources."""

    orchestrator: Orchestrator
    prefixes: Sequence[str]
    record_on: Callable[[str], Awaitable[Association | None]]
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

    async def _look_at(self, listed: Resource) -> tuple[Sequence[Association], list[Job]]:
        """The file's entries, and the jobs that it needs."""
        stores, layout = self.orchestrator.stores, self.orchestrator.layout
        event = storage_created(listed.address, listed.identity)
        if refusal := self.orchestrator.eligibility.refusal(event):
            if refusal is Refusal.MATCHES_TEMPLATE:
                await self._sweep_if_orphaned(listed.address)
            else:
                self.counts["skipped"] += 1
            return (), []
        entries, jobs = await stores.associations.find(listed.address), []
        for specification in layout.specifications:
            job = layout.job(listed, specification)
            own = generated_at(entries, canonical(job.destination))
            thumbnail = await stores.outputs.stat(job.destination) if own else None
            if not any(is_current(entry, listed, thumbnail, specification) for entry in own):
                jobs.append(job)
            elif not self.dry_run:
                await retire_stale(stores, own, thumbnail)
        self.counts["unchanged"] += not jobs
        return entries, jobs

    async def _sweep_if_orphaned(self, thumbnail: str) -> None:
        """Makes up for a deletion whose event was lost. The record only says where to look."""
        stores, record = self.orchestrator.stores, await self.record_on(thumbnail)
        if not record or not any(is_below(record.target.address, p) for p in self.prefixes):
            return
        source = record.target.address
        if not self.orchestrator.layout.owns(source, record) or await stores.sources.stat(source):
            return
        if await stores.associations.find(source) and source not in self._orphans:
            self._orphans.add(source)
            deletion = Delivery(0, (storage_deleted(source),))
            if self.dry_run or await self.orchestrator.handle(deletion) is Outcome.DONE:
                self.counts["removed"] += 1
            else:
                self.failures[source] = "it is gone, but its thumbnails could not be removed"

    async def _see_through(self, jobs: Sequence[Job], known: Sequence[Association]) -> None:
        source, stores = jobs[0].source, self.orchestrator.stores

        async def is_done() -> bool:
            with suppress(ServiceError):
                entries = await stores.associations.find(source.address)
                new = [entry for entry in entries if entry not in known]
                return all(any(_answers(entry, job) for entry in new) for job in jobs)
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
        source, left = jobs[0].source, [job.specification for job in jobs]
        for failures in itertools.count(1):
            results = await self.orchestrator.dispatch(source, left)
            errors = {s: r for s, r in zip(left, results, strict=True) if not isinstance(r, Job)}
            error = next(iter(errors.values()), None)
            if error is None or error.code is Code.INVALID_ARGUMENT:
                break
            if not error.retryable or failures == _PUBLISH_ATTEMPTS:
                raise ServiceError(error.code, f"cannot queue jobs: {error}")
            left = list(errors)
            await trio.sleep(Backoff(1, 15).after(failures))
        return error

    async def _has_changed(self, source: Resource) -> bool:
        with suppress(ServiceError):
            return await self.orchestrator.stores.sources.stat(source.address) != source
        return False

    def _fail(self, listed: Resource, error: ServiceError) -> None:
        self.failures[listed.address] = error.message
        self._errors_in_a_row += error.retryable
        if self._errors_in_a_row >= _MAX_ERRORS_IN_A_ROW:
            raise ServiceError(error.code, f"storage keeps failing: {error}")


def _answers(entry: Association, job: Job) -> bool:
    return (
        entry.thumbnail.address == canonical(job.destination)
        and entry.target.identity == job.source.identity
        and entry.generated_with() == job.specification
    )
