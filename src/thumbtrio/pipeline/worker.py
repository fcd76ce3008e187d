"""Handles generate events: validates each job, and reports how its source's visit went."""

import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress

import attrs
import trio

from thumbtrio import __version__
from thumbtrio.consumer import Outcome, Subscription
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import GENERATE, Delivery, Event, text_field
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.layout import WritePolicy
from thumbtrio.pipeline.observer import UNOBSERVED, Observer, Report, Result, Stage
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.visit import JobError, JobState, Visit, WorkerContext
from thumbtrio.records.values import Failure, read_resource
from thumbtrio.rendering.protocol import Limits, Renderer
from thumbtrio.runtime.budget import MemoryBudget

log = logging.getLogger(__name__)


def verdict_of(limits: Limits) -> str:
    """Names what refuses a file. When this changes, refused files get another chance."""
    return f"{__version__} {limits.source_bytes} {limits.pixels} {limits.memory_bytes}"


@attrs.define
class _SourceLock:
    """The errands for one source. Whoever has the turn visits for all of them."""

    turn: trio.Lock = attrs.field(factory=trio.Lock)
    errands: list[JobState] = attrs.field(factory=list)


class Worker:
    """`read_ahead` is how many sources may be in memory, being read, waiting or being rendered."""

    def __init__(
        self,
        *,
        stores: Stores,
        renderer: Renderer,
        write_policy: WritePolicy,
        read_ahead: int = 8,
        observer: Observer = UNOBSERVED,
    ) -> None:
        self._write_policy = write_policy
        self._observer = observer
        self._turnstiles: dict[str, _SourceLock] = {}
        for_sources = renderer.limits.memory_bytes // 2
        self._workshop = WorkerContext(
            stores=stores,
            renderer=renderer,
            verdict_of=verdict_of(renderer.limits),
            read_ahead=MemoryBudget(for_sources, least=for_sources // read_ahead),
            observer=observer,
        )

    def subscription(self, queues: Queues) -> Subscription:
        return Subscription(queues.worker_id, queues.worker_filters, self.handle, _delivery_key)

    async def handle(self, delivery: Delivery) -> Outcome:
        outcomes = []
        by_source: dict[str, list[Job]] = {}
        for event in delivery.events:
            if isinstance(job := self._validate(event), Job):
                by_source.setdefault(job.source.address, []).append(job)
            else:
                outcomes.append(job)
        with self._observer.span("thumbnail.generate", delivery.events[0].message):
            outcomes += [await self._work(address, jobs) for address, jobs in by_source.items()]
        return Outcome.of_all(outcomes)

    def _validate(self, event: Event) -> Job | Outcome:
        if event.event_type != GENERATE:
            log.warning("Acknowledging an event of unexpected type %r", event.event_type)
            return Outcome.SKIPPED
        try:
            job = Job.from_message(event.message)
            self._write_policy.check(job)
        except ServiceError as error:
            address = read_resource(event.message.get("source")).address
            trouble = JobError.from_error(Stage.VALIDATION, error)
            _log(address, trouble)
            self._observer.job_ended(_troubled(Report(address, Result.FAILED), trouble))
            return Outcome.RETRY if trouble.retryable else Outcome.SKIPPED
        return job

    async def _work(self, address: str, jobs: Sequence[Job]) -> Outcome:
        began = trio.current_time()
        errands = [self._errand(job) for job in jobs]
        try:
            await self._visit(address, errands)
        except Exception as error:  # A bug of ours must show in `status` like any other failure.
            log.exception("Will retry %s after an internal error", address)
            for errand in errands:
                errand.trouble = JobError(Stage.DOWNLOAD, f"internal error: {error!r}", True)
        seconds = trio.current_time() - began
        for job, errand in zip(jobs, errands, strict=True):
            report = Report(address, errand.result, seconds=seconds, destination=job.destination)
            if errand.trouble:
                await self._record_mishap(job, errand.specification, errand.trouble)
                report = _troubled(report, errand.trouble)
            self._observer.job_ended(report)
        return Outcome.of_all(_outcome(errand) for errand in errands)

    def _errand(self, job: Job) -> JobState:
        wanted = self._write_policy.wanted(job)
        owned = bool(self._write_policy.layout) or self._write_policy.owns(job)
        return JobState(job.destination, wanted or job.specification, wanted is not None, owned)

    async def _visit(self, address: str, errands: list[JobState]) -> None:
        turnstile = self._turnstiles.setdefault(address, _SourceLock())
        turnstile.errands += errands
        try:
            async with turnstile.turn:
                if not all(errand.finished for errand in errands):
                    finished = await Visit(self._workshop, address, turnstile.errands).run()
                    for trouble in dict.fromkeys(e.trouble for e in finished if e.trouble):
                        _log(address, trouble)
        finally:
            for errand in errands:
                turnstile.errands.remove(errand)
            if not turnstile.errands:
                del self._turnstiles[address]

    async def _record_mishap(self, job: Job, wanted: Specification, trouble: JobError) -> None:
        """For `status`. The ledger may be the very thing that failed, and the log has it too."""
        ledger = self._workshop.stores.ledger
        if ledger and not trouble.of_content:
            with suppress(ServiceError):
                await ledger.add_failure(Failure(job.source, wanted, trouble.reason))


def _outcome(errand: JobState) -> Outcome:
    if errand.trouble:
        return Outcome.RETRY if errand.trouble.retryable else Outcome.SKIPPED
    return Outcome.SKIPPED if errand.result is Result.UNCHANGED else Outcome.DONE


def _troubled(report: Report, trouble: JobError) -> Report:
    result = Result.WILL_RETRY if trouble.retryable else Result.FAILED
    return attrs.evolve(report, result=result, stage=trouble.stage, reason=trouble.reason)


def _log(address: str, trouble: JobError) -> None:
    fields = {"source": address, "stage": trouble.stage.value}
    if trouble.retryable:
        log.warning("Will retry %s: %s", address, trouble.reason, extra=fields)
    elif not trouble.already_known:
        log.error("No thumbnail for %s: %s", address, trouble.reason, extra=fields)


def _delivery_key(delivery: Delivery) -> Hashable:
    # With the identity, a new version of a source need not sit out the old one's delay.
    message = delivery.events[0].message
    identity = read_resource(message.get("source")).identity
    return text_field(message, "destination_resource_address"), identity
