"""One step of a visit: brings thumbnails in line with the version of the source that it found."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Self, TypeVar

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.contents import Contents
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.eligibility import Refusal, extension_of
from thumbtrio.pipeline.job_state import JobError, JobState, State, failing, in_state
from thumbtrio.pipeline.migration import OldThumbnail
from thumbtrio.pipeline.observer import Observer, Result, Stage
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.reading import Content, ReadFailed, reading
from thumbtrio.pipeline.stores import Stores
from thumbtrio.records.record import Entry, Failure, is_same_version
from thumbtrio.rendering.protocol import Cause, RenderError, Thumbnail
from thumbtrio.rendering.signature import is_signed

T = TypeVar("T", Entry, Failure)

MAX_CRASHES = 3


@attrs.frozen(kw_only=True)
class WorkerContext:
    """What all the visits of one worker share. `clock` gives seconds since the epoch."""

    stores: Stores
    policy: WritePolicy
    destinations: Destinations
    contents: Contents
    observer: Observer
    renderer_version: str
    retry_delay: float
    clock: Callable[[], float]


class Update:
    """Save the draft inside the block: sources with the same bytes wait for its end, then copy."""

    def __init__(
        self, context: WorkerContext, draft: Draft, source: Resource, jobs: Sequence[JobState]
    ) -> None:
        self._context = context
        self._destinations = context.destinations
        self._outputs = context.stores.outputs
        self._draft = draft
        self._source = source
        self._jobs = jobs
        self._content: Content | JobError | None = None
        self._in_memory = AsyncExitStack()
        self._until_saved = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._until_saved.aclose()

    async def edit(self) -> None:
        """Raises SourceChanged, and has then written no thumbnail."""
        with failing([job for job in self._jobs if not job.error], Stage.UPLOAD):
            await self._edit()

    async def _edit(self) -> None:
        async with self._in_memory:
            await self._follow_origin()
            if not await self._recognise():
                return
            for job in in_state(self._jobs, State.UNCHECKED):
                with failing([job], Stage.UPLOAD):
                    await self._check(job)
            needed, thumbnails = in_state(self._jobs, State.NEEDED), []
            try:
                thumbnails = await self._obtain(needed)
            except ReadFailed as failed:
                for job in needed:
                    self._refuse(job, failed.error)
        for job, thumbnail, result in thumbnails:
            with failing([job], Stage.UPLOAD):
                await self._write(job, thumbnail, result)
        await self._remove_unwanted()

    async def _follow_origin(self) -> None:
        """First of all, as a chmod may also keep us from reading the source."""
        for entry in self._draft.record.entries:
            if entry.variant and entry.origin != self._source.origin.key and self._owns(entry):
                blob = await self._outputs.stat(entry.thumbnail.address)
                if fresh := await self._destinations.refreshed(
                    entry, self._source, entry.variant, blob
                ):
                    self._draft.drop([entry], fresh)

    async def _recognise(self) -> bool:
        """Carry the record over to this version if it has the same bytes. False if unreadable."""
        draft, identity = self._draft, self._source.identity
        record = draft.record
        if not self._context.stores.ledger:
            return True
        if record.identity != identity:
            try:
                has_same_bytes = await self._has_same_bytes()
            except ReadFailed as failed:
                if not failed.error.final:
                    for job in in_state(self._jobs, State.UNCHECKED):
                        job.fail(failed.error)
                    return False
                has_same_bytes = False
            if has_same_bytes or is_same_version(record.identity, identity):
                draft.update(entries=_carried_over(record.entries, record.identity, identity))
                # A failure keeps no sample, so its cause may lie in a part that has changed.
                if not (isinstance(self._content, Content) and self._content.sample()):
                    draft.update(failures=_carried_over(record.failures, record.identity, identity))
            else:
                draft.update(digest="", facts=None)
        if (record.identity, record.folders) != (identity, self._source.origin.folders):
            draft.update(identity=identity, folders=self._source.origin.folders)
        return True

    async def _has_same_bytes(self) -> bool:
        record = self._draft.record
        return bool(record.digest) and await (await self._read()).is_that_of(record)

    async def _check(self, state: JobState) -> None:
        job, record = state.job, self._draft.record
        failure = record.failure_of(job.variant)
        forced = job.force and not state.written
        if not forced and (entry := await self._current_entry(state)):
            self._draft.put(entry)
            state.state = State.DONE
            return
        state.state, state.crashes = State.NEEDED, 0
        if forced or not failure or failure.source_identity != self._source.identity:
            return
        if failure.refused_by == self._context.renderer_version:
            known = JobError(
                Stage.DECODE, failure.reason, False, Cause.CORRUPT, True, failure.skipped
            )
            state.fail(known)
        elif not failure.refused_by:  # It may well fail again, so look before rendering.
            state.crashes = failure.crashes
            await self._destinations.check_replaceable(job, record)
        if state.error:
            state.crashes = failure.crashes

    async def _current_entry(self, state: JobState) -> Entry | None:
        job, source = state.job, self._source
        entries = [
            entry
            for entry in self._draft.record.entries_at(job.destination)
            if entry.source_identity == source.identity and job.variant.looks_like(entry.variant)
        ]
        blob = await self._outputs.stat(job.destination) if entries else None
        for entry in entries:
            if fresh := await self._destinations.refreshed(entry, source, job.variant, blob):
                return fresh
        # Omniverse may spell our own write differently, or lag behind it.
        trusted = [] if self._context.stores.ledger else [e for e in entries if e == state.written]
        return trusted[0] if trusted else None

    async def _obtain(self, jobs: Sequence[JobState]) -> list[tuple[JobState, Thumbnail, Result]]:
        """A thumbnail for each job that does not fail. Also fills in migrated entries."""
        draft, contents = self._draft, self._context.contents
        migrated = await OldThumbnail.all_of(draft, self._source, self._destinations)
        if not jobs and not migrated:
            return []
        content = await self._read()
        await self._until_saved.enter_async_context(contents.one_at_a_time(content))
        may_copy = [job.job.specification for job in jobs if not job.job.force]
        facts, copies = await contents.copies(content, may_copy)
        missing = [job.job.specification for job in jobs if job.job.specification not in copies]
        missing += [old.job.specification for old in migrated]
        results: dict[Specification, Thumbnail | RenderError] = {**copies}
        if missing := list(dict.fromkeys(missing)):
            earlier = {old.job.specification: old.data for old in migrated if old.data is not None}
            rendered = await contents.render(content, missing, earlier)
            results.update(zip(missing, rendered.results, strict=True))
            facts = rendered.facts or facts
        draft.update(digest=content.digest, facts=draft.record.facts or facts)
        obtained = []
        for old in migrated:
            if twin := old.fill_in(draft, results):
                own = (job for job in self._jobs if job.job.destination == old.job.destination)
                job = next(own, JobState(old.job, state=State.DONE))
                if job.state is State.DONE and self._owns(old.entry):
                    obtained.append((job, twin, Result.GENERATED))
        for job in jobs:
            look = job.job.specification
            if isinstance(result := results[look], RenderError):
                self._refuse(job, JobError.of(Stage.DECODE, result))
            else:
                obtained.append(
                    (job, result, Result.GENERATED if look in missing else Result.REUSED)
                )
        return obtained

    async def _read(self) -> Content:
        """Reads at most once. Raises ReadFailed."""
        if self._content is None:
            try:
                opening = self._context.contents.read(self._source)
                self._content = await self._in_memory.enter_async_context(opening)
                await self._check_is_source(self._content)
            except ReadFailed as failed:
                self._content = failed.error
        if isinstance(self._content, JobError):
            raise ReadFailed(self._content)
        return self._content

    async def _check_is_source(self, content: Content) -> None:
        is_output, data = self._context.policy.is_output, content.data
        if is_output and isinstance(data, bytes) and is_signed(data):
            with reading():
                if await is_output(self._source.address):
                    raise ReadFailed(JobError.skipping(Refusal.MATCHES_TEMPLATE.value))

    def _refuse(self, job: JobState, error: JobError) -> None:
        if error.cause in (Cause.CRASHED, Cause.TIMED_OUT):
            job.crashes += 1
            if job.crashes >= MAX_CRASHES:
                reason = f"{error.reason}, at each of {job.crashes} attempts"
                error = attrs.evolve(error, reason=reason, retryable=False)
        elif error.final and self._is_no_picture(error):
            error = attrs.evolve(
                error, reason=f"it has no extension ({error.reason})", skipped=True
            )
        job.fail(error)

    def _is_no_picture(self, error: JobError) -> bool:
        """For a file that was taken only to see what it is."""
        if not self._context.policy.exclusive or extension_of(self._source.address):
            return False
        unread = not isinstance(self._content, Content) or not self._content.data
        return unread or error.cause is Cause.UNSUPPORTED

    async def _write(self, state: JobState, thumbnail: Thumbnail, result: Result) -> None:
        with self._context.observer.span("thumbnail.upload"):
            await self._destinations.check_replaceable(state.job, self._draft.record)
            entry = await self._destinations.write(state.job, self._source, thumbnail)
        entry = attrs.evolve(entry, sample=(await self._read()).sample())
        self._draft.put(entry)
        if self._draft.written is not Result.GENERATED:
            self._draft.written = result
        state.state, state.result, state.written = State.DONE, result, entry

    async def _remove_unwanted(self) -> None:
        """Thumbnails of other bytes that get no successor, and with `prune` those not asked for."""
        draft, identity = self._draft, self._source.identity
        for state in self._jobs:
            job, record = state.job, draft.record
            entries = record.entries_at(job.destination)
            if (
                state.error
                and state.error.final
                and all(e.source_identity != identity for e in entries)
            ):
                blob = await self._outputs.stat(job.destination)
                if blob and await self._destinations.is_ours(job, record, blob):
                    await draft.delete(job.destination)
                draft.drop(draft.record.entries_at(job.destination))
        if not self._context.policy.exclusive:
            return
        slots = {state.job.variant.slot for state in self._jobs}
        prune = all(state.job.prune and state.state is State.DONE for state in self._jobs)
        for entry in draft.record.entries:
            is_kept = entry.source_identity == identity and not prune
            if entry.variant and entry.variant.slot not in slots and not is_kept:
                if self._owns(entry):
                    await draft.delete(entry.thumbnail.address)
                draft.drop([entry])

    def _owns(self, entry: Entry) -> bool:
        layout = self._context.policy.layout
        return bool(layout and layout.owns(self._source.address, entry))


def _carried_over(items: Sequence[T], old: str, new: str) -> tuple[T, ...]:
    return tuple(
        attrs.evolve(item, source_identity=new) if item.source_identity == old else item
        for item in items
    )
