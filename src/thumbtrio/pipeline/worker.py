"""Handles generate events: validates each job, and reports how its source's visit went."""

import logging
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import attrs
import trio

from thumbtrio.consumer import Outcome, Subscription
from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import GENERATE, Delivery, Event, text_field
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.contents import Contents
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.job_state import JobError, JobState, State, in_state
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.observer import UNOBSERVED, Observer, Report, Result, Stage
from thumbtrio.pipeline.policy import WritePolicy
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.update import WorkerContext
from thumbtrio.pipeline.visit import Visit
from thumbtrio.records.association import read_resource
from thumbtrio.rendering.protocol import Renderer
from thumbtrio.rendering.version import renderer_version
from thumbtrio.runtime.budget import Urgency

log = logging.getLogger(__name__)


@attrs.define
class _SourceLock:
    """The jobs for one source. Whoever holds the lock visits for all that are queued."""

    lock: trio.Lock = attrs.field(factory=trio.Lock)
    jobs: list[JobState] = attrs.field(factory=list)
    urgency: Urgency = attrs.field(factory=Urgency)

    def has_queued(self, job: Job) -> bool:
        queued = in_state(self.jobs, State.QUEUED)
        return any(other.delivered and job.repeats(other.job) for other in queued)


class Worker:
    """`read_ahead` is how many sources may be in memory, being read, waiting or being rendered.

    `retry_delay` is the session's, and is noted in a failure so that scans leave it alone.
    """

    def __init__(
        self,
        *,
        stores: Stores,
        renderer: Renderer,
        policy: WritePolicy,
        read_ahead: int = 8,
        observer: Observer = UNOBSERVED,
        retry_delay: float = 0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._policy = policy
        self._observer = observer
        self._locks: dict[str, _SourceLock] = {}
        destinations = Destinations(stores, policy)
        self._context = WorkerContext(
            stores=stores,
            policy=policy,
            destinations=destinations,
            contents=Contents(destinations, renderer, read_ahead, observer),
            observer=observer,
            renderer_version=renderer_version(renderer.limits),
            retry_delay=retry_delay,
            clock=clock,
        )

    def subscription(self, queues: Queues) -> Subscription:
        return Subscription(
            queues.worker_id,
            queues.worker_filters,
            self.handle,
            _delivery_key,
            coalesce=self._policy.exclusive,
            prompt_nacks=not self._policy.exclusive,  # Omniverse keeps the reference's rule.
        )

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

    async def ensure(self, source: Resource, variants: Sequence[Variant]) -> list[JobError]:
        """Visit a source ahead of the backlog, for a caller who waits. Returns what went wrong.

        Nothing is queued, so after a failure or a cancellation it is for a scan to try again.
        """
        assert self._policy.layout
        jobs = [self._policy.layout.job(source, variant) for variant in variants]
        states = await self._run(source.address, jobs, urgent=True)
        return [state.error for state in states if state.error]

    def _validate(self, event: Event) -> Job | Outcome:
        if event.event_type != GENERATE:
            log.warning("Acknowledging an event of unexpected type %r", event.event_type)
            return Outcome.SKIPPED
        try:
            job = Job.from_message(event.message)
            self._policy.check(job)
        except ServiceError as refusal:
            address = read_resource(event.message.get("source")).address
            error = JobError.of(Stage.VALIDATION, refusal)
            _log(address, error)
            self._observer.job_ended(_failed(Report(address, Result.FAILED), error))
            return Outcome.RETRY if error.retryable else Outcome.SKIPPED
        return self._policy.wanted(job) or Outcome.SKIPPED

    async def _work(self, address: str, jobs: Sequence[Job]) -> Outcome:
        if (source := self._locks.get(address)) and all(map(source.has_queued, jobs)):
            # Those are unsettled and yet to look, so a file that never rests holds two deliveries.
            return Outcome.SKIPPED
        return Outcome.of_all(map(_outcome, await self._run(address, jobs)))

    async def _run(self, address: str, jobs: Sequence[Job], urgent: bool = False) -> list[JobState]:
        began, source = trio.current_time(), self._locks.setdefault(address, _SourceLock())
        states = [JobState(job, delivered=not urgent) for job in jobs]
        source.jobs += states
        source.urgency.waiting_callers += urgent
        try:
            with source.urgency.applied():
                async with source.lock:
                    if in_state(states, State.QUEUED):
                        await self._visit(address, source, states)
        finally:
            source.urgency.waiting_callers -= urgent
            for state in states:
                source.jobs.remove(state)
            if not source.jobs:
                del self._locks[address]
        seconds = trio.current_time() - began
        for state in states:
            report = Report(address, state.result, seconds=seconds)
            self._observer.job_ended(_failed(report, state.error) if state.error else report)
        self._observer.source_ended(_summary(address, states))
        return states

    async def _visit(self, address: str, source: _SourceLock, own: Sequence[JobState]) -> None:
        taken: list[JobState] = []

        def take_jobs() -> list[JobState]:
            """Ours, and others' for further destinations. Repeats wait for a visit of their own."""
            new: list[JobState] = []
            for state in in_state([*own, *source.jobs], State.QUEUED):
                is_new = all(state.job.destination != t.job.destination for t in taken)
                if state not in taken and (state in own or (is_new and not self._policy.exclusive)):
                    taken.append(state)
                    new.append(state)
            return new

        visit = Visit(self._context, address, take_jobs)
        try:
            if not await visit.run():
                for state in (state for state in taken if not source.has_queued(state.job)):
                    state.fail(JobError(Stage.DOWNLOAD, "it keeps changing", retryable=True))
        except Exception as error:  # A bug of ours must show in `status` like any other failure.
            log.exception("Will retry %s after an internal error", address)
            for state in {*taken, *own}:
                state.fail(JobError(Stage.DOWNLOAD, f"internal error: {error!r}", retryable=True))
            with suppress(Exception):
                await visit.record_failures()
        except BaseException:
            for state in taken:  # Another delivery's handler may go on, and must not see them done.
                state.state = State.QUEUED
            raise
        for failure in dict.fromkeys(state.error for state in taken if state.error):
            _log(address, failure)


def _outcome(state: JobState) -> Outcome:
    if state.error:
        return Outcome.RETRY if state.error.retryable else Outcome.SKIPPED
    return Outcome.SKIPPED if state.result is Result.UNCHANGED else Outcome.DONE


def _failed(report: Report, error: JobError) -> Report:
    if error.skipped:
        return attrs.evolve(report, result=Result.SKIPPED)
    result = Result.WILL_RETRY if error.retryable else Result.FAILED
    return attrs.evolve(report, result=result, stage=error.stage, reason=error.reason)


def _summary(address: str, states: Sequence[JobState]) -> Report:
    if errors := [state.error for state in states if state.error]:
        reason = "; ".join(dict.fromkeys(error.reason for error in errors))
        return _failed(Report(address, Result.FAILED), attrs.evolve(errors[0], reason=reason))
    return Report(address, min((state.result for state in states), key=lambda r: r.value))


def _log(address: str, error: JobError) -> None:
    fields = {"source": address, "stage": error.stage.value}
    if error.retryable:
        log.warning("Will retry %s: %s", address, error.reason, extra=fields)
    elif error.skipped:
        log.debug("Skipping %s: %s", address, error.reason, extra=fields)
    elif not error.repeated:
        log.error("No thumbnail for %s: %s", address, error.reason, extra=fields)


def _delivery_key(delivery: Delivery) -> Hashable:
    # With the identity, a new version of a source need not sit out the old one's delay.
    message = delivery.events[0].message
    identity = read_resource(message.get("source")).identity
    return text_field(message, "destination_resource_address"), identity
