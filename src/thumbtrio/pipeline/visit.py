"""Makes the destinations of one source match what storage holds now.

A visit looks, acts, and looks again, until a look finds nothing to do. Every change is thus
followed by a check, and of several workers that race, the last to change anything puts it right.
"""

from collections.abc import Callable, Sequence

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import ServiceError
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.job_state import JobError, JobState, State, failing, in_state
from thumbtrio.pipeline.observer import Result, Stage
from thumbtrio.pipeline.reading import SourceChanged
from thumbtrio.pipeline.sweep import sweep
from thumbtrio.pipeline.update import Update, WorkerContext
from thumbtrio.records.record import Failure, Record

MAX_LOOKS = 8


class Visit:
    """`take_jobs` gives the jobs that have come since; they then share the read and the decode."""

    def __init__(
        self, context: WorkerContext, address: str, take_jobs: Callable[[], Sequence[JobState]]
    ) -> None:
        self._context = context
        self._stores = context.stores
        self._address = address
        self._take_jobs = take_jobs
        self._jobs: list[JobState] = []
        self._version: tuple[str, str] | None = None  # Of the source, at the last look.
        self._saved: Record | None = None

    async def run(self) -> bool:
        """Leaves each job DONE or FAILED, unless the source keeps changing: then returns False."""
        for _ in range(MAX_LOOKS):
            self._take_up_jobs()
            changed = False
            with failing(self._jobs, Stage.DOWNLOAD):
                changed = await self._look_and_act()
            if not changed:
                return True
        return False

    async def record_failures(self) -> None:
        """For jobs that were failed from outside."""
        await self._save(Draft(self._stores, await self._stores.records.load(self._address)), None)

    def _take_up_jobs(self) -> None:
        for job in self._take_jobs():
            job.reset()
            self._jobs.append(job)

    async def _look_and_act(self) -> bool:
        """Returns whether anything has changed, so that another look is due."""
        # The record first: an entry seen before the Stat that contradicts it is surely stale.
        draft = Draft(self._stores, await self._stores.records.load(self._address))
        source = None
        try:
            source = await self._stores.sources.stat(self._address)
            self._take_up_jobs()
            if not self._reopen_jobs(draft.record, source):
                return False
            if not source:
                await self._clear(draft)
                return await self._save(draft, None)
            async with Update(self._context, draft, source, self._jobs) as update:
                await update.edit()
                return await self._save(draft, source)
        except SourceChanged:
            self._version = None
            return True
        except ServiceError as error:
            for job in self._jobs:
                job.fail(JobError.of(Stage.DOWNLOAD, error))
            await self._save(draft, source)
            return False

    def _reopen_jobs(self, record: Record, source: Resource | None) -> bool:
        """Returns whether there is anything to check."""
        version = (source.identity, source.origin.key) if source else ("", "")
        if version != self._version:
            self._version = version
            for job in self._jobs:
                job.reset()
        elif record.untidy or self._our_part(record) != self._our_part(self._saved):
            for job in in_state(self._jobs, State.DONE):
                job.state = State.UNCHECKED
            return True
        return bool(in_state(self._jobs, State.UNCHECKED))

    def _our_part(self, record: Record | None) -> object:
        if record is None or self._context.policy.exclusive:
            return record and (set(record.entries), set(record.failures))
        return [record.entries_at(job.job.destination) for job in self._jobs]

    async def _clear(self, draft: Draft) -> None:
        """The source is gone. A thumbnail may have been written for it, and never recorded."""
        policy, destinations = self._context.policy, self._context.destinations
        await self._stores.sources.confirm_absent(self._address, draft.record.folders)
        for state in in_state(self._jobs, State.UNCHECKED):
            job, state.state = state.job, State.DONE
            with failing([state], Stage.UPLOAD):
                blob = await self._stores.outputs.stat(job.destination)
                ours = blob and await destinations.is_ours(job, draft.record, blob)
                if blob and ours and blob.address == job.destination:
                    await draft.delete(job.destination)
                    state.result = Result.REMOVED
                draft.drop(draft.record.entries_at(job.destination))
        if policy.layout and policy.exclusive:
            for error in await sweep(draft, policy.layout):
                raise error

    async def _save(self, draft: Draft, source: Resource | None) -> bool:
        """With a failure for each job that has failed. Returns whether it saved any change."""
        variants = [job.job.variant for job in self._jobs]
        failures = [self._failure(job, job.error, draft, source) for job in self._jobs if job.error]
        if not self._context.policy.exclusive:
            failures += [f for f in draft.record.failures if f.variant not in variants]
        draft.set_failures(failures if self._stores.ledger else (f for f in failures if f.crashes))
        try:
            with self._context.observer.span("thumbnail.associate"):
                # An entry that can never be removed is no reason to withhold the thumbnail.
                for error in [error for error in await draft.save(variants) if error.retryable]:
                    raise error
        except ServiceError as error:
            for job in self._jobs:
                if not job.error or (error.retryable and not job.error.retryable):
                    job.fail(JobError.of(Stage.ASSOCIATE, error))
            return False
        self._saved = draft.record
        return bool(draft.written or draft.removed or draft.edited)

    def _failure(
        self, job: JobState, error: JobError, draft: Draft, source: Resource | None
    ) -> Failure:
        context, earlier = self._context, draft.record.failure_of(job.job.variant)
        if earlier and earlier.refused_by and self._version is None:
            return earlier  # We did not get to see the source, so the refusal stands.
        source = source or job.job.source
        failure = Failure(
            job.job.variant,
            source.identity,
            error.reason,
            source.origin.key,
            refused_by=context.renderer_version if error.final else "",
            skipped=error.skipped,
            crashes=job.crashes,
        )
        if not error.retryable or not self._stores.ledger:
            return failure
        if self._saved and earlier and attrs.evolve(earlier, retry_at=0) == failure:
            return earlier
        return attrs.evolve(failure, retry_at=context.clock() + context.retry_delay)
