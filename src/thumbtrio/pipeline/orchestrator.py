"""Handles storage events: a created source gets jobs, and a deleted one is swept."""

import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress

import attrs

from thumbtrio.brokers import Publisher
from thumbtrio.consumer import Outcome, Subscription
from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import STORAGE_CREATED, STORAGE_DELETED, Delivery, Event, storage_created
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.draft import Draft
from thumbtrio.pipeline.eligibility import Eligibility, is_folder
from thumbtrio.pipeline.jobs import Job, flags_of
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.observer import UNOBSERVED, Observer, Report, Result
from thumbtrio.pipeline.queues import Queues
from thumbtrio.pipeline.stores import Stores
from thumbtrio.pipeline.sweep import restrict, sweep
from thumbtrio.records.association import read_resource
from thumbtrio.storage import Unmounted

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Orchestrator:
    layout: Layout
    eligibility: Eligibility
    stores: Stores
    publisher: Publisher
    observer: Observer = UNOBSERVED

    def subscription(self, queues: Queues) -> Subscription:
        return Subscription(
            queues.storage_id,
            queues.storage_filters,
            self.handle,
            _delivery_key,
            may_lack_create_permission=True,
        )

    async def handle(self, delivery: Delivery) -> Outcome:
        return Outcome.of_all([await self._handle_event(event) for event in delivery.events])

    async def dispatch(
        self, source: Resource, variants: Sequence[Variant], **flags: bool
    ) -> list[Job | ServiceError]:
        """Publish a job for each variant. One that fails does not stop the others."""
        results: list[Job | ServiceError] = []
        for variant in variants:
            try:
                job = self.layout.job(source, variant)
                results.append(attrs.evolve(job, **flags) if flags else job)  # type: ignore[arg-type]
            except ServiceError as error:
                results.append(error)
        jobs = {index: job for index, job in enumerate(results) if isinstance(job, Job)}
        events = [job.to_event(self.observer.trace_context()) for job in jobs.values()]
        try:
            errors = await self.publisher.publish(events, together=True) if events else []
        except ServiceError as error:
            errors = [error] * len(events)
        for index, failure in zip(jobs, errors, strict=True):
            results[index] = failure or jobs[index]
        return results

    async def _handle_event(self, event: Event) -> Outcome:
        with self.observer.span("storage.event", event.message):
            if event.event_type == STORAGE_CREATED:
                return await self._created(event)
            if event.event_type == STORAGE_DELETED:
                return await self._deleted(read_resource(event.message).address)
        log.warning("Acknowledging an event of unexpected type %r", event.event_type)
        return Outcome.SKIPPED

    async def _created(self, event: Event) -> Outcome:
        source = read_resource(event.message)
        if refusal := self.eligibility.refusal(event):
            if refusal.malformed:
                log.error("Rejecting CREATE event for %r: %s", source.address, refusal.value)
            else:
                log.debug("Skipping CREATE event for %s: %s", source.address, refusal.value)
            return Outcome.SKIPPED
        flags = flags_of(event.message) if self.layout.exclusive else {}
        results = await self.dispatch(source, self.layout.variants, **flags)
        errors = [result for result in results if isinstance(result, ServiceError)]
        return _outcome("dispatch", source.address, errors)

    async def _deleted(self, address: str) -> Outcome:
        if not address:
            log.error("Rejecting DELETE event: resource_address is blank")
            return Outcome.SKIPPED
        try:
            source, swept = await self._stat(address), Outcome.SKIPPED
            if not source or (self.layout.exclusive and self.eligibility.address_refusal(address)):
                swept = await self._sweep(address, gone=not source)
                # It may have come back meanwhile, and the sweep have taken its new thumbnails.
                source = await self._stat(address)
        except ServiceError as error:
            return await self._cannot_sweep(address, error)
        if not source:
            return swept
        return Outcome.of_all(
            [swept, await self._created(storage_created(address, source.identity))]
        )

    async def _sweep(self, address: str, *, gone: bool) -> Outcome:
        draft = Draft(self.stores, await self.stores.records.load(address))
        if draft.record.empty and not draft.edited:
            return Outcome.DONE
        if gone:
            await self.stores.sources.confirm_absent(address, draft.record.folders)
        errors = [*await sweep(draft, self.layout), *await draft.save()]
        outcome = _outcome("sweep", address, errors)
        if errors:
            result = Result.WILL_RETRY if outcome is Outcome.RETRY else Result.FAILED
            self.observer.sweep_ended(Report(address, result, reason=errors[0].message))
        elif draft.loaded.entries:
            self.observer.sweep_ended(Report(address, Result.REMOVED))
        return outcome

    async def _cannot_sweep(self, address: str, error: ServiceError) -> Outcome:
        """What is unmounted or unreadable keeps its thumbnails. Each scan names it."""
        if isinstance(error, Unmounted):
            return Outcome.SKIPPED
        if self.layout.exclusive and error.code is Code.PERMISSION_DENIED:
            with suppress(ServiceError):
                draft = Draft(self.stores, await self.stores.records.load(address))
                await restrict(draft, self.layout, self.stores.outputs)
                await draft.save()
                return Outcome.SKIPPED
        log.warning("Will retry the sweep of %s: %s", address, error)
        self.observer.sweep_ended(Report(address, Result.WILL_RETRY, reason=error.message))
        return Outcome.RETRY

    async def _stat(self, address: str) -> Resource | None:
        try:
            return None if is_folder(address) else await self.stores.sources.stat(address)
        except ServiceError as error:
            if error.code is Code.INVALID_ARGUMENT:  # No object can have such an address.
                return None
            raise


def _outcome(action: str, address: str, errors: Sequence[ServiceError]) -> Outcome:
    if not errors:
        return Outcome.DONE
    reasons = "; ".join(dict.fromkeys(error.message for error in errors))
    if any(error.retryable for error in errors):
        log.warning("Will retry the %s of %s: %s", action, address, reasons)
        return Outcome.RETRY
    log.error("The %s of %s failed for good: %s", action, address, reasons)
    return Outcome.SKIPPED


def _delivery_key(delivery: Delivery) -> Hashable:
    # Where identities are content hashes, two sources can share one.
    source = read_resource(delivery.events[0].message)
    return source.address, source.identity
