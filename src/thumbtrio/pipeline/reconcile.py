"""Publishes a storage event for whatever a scan finds out of order.

The orchestrator and the worker look for themselves, so an event too many costs only time, and a
listing that fails can delete nothing.
"""

import math
from collections import Counter
from contextlib import aclosing

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.core.events import Event, storage_created, storage_deleted
from thumbtrio.pipeline.eligibility import extension_of
from thumbtrio.pipeline.feeder import Feeder
from thumbtrio.pipeline.index import SourceState
from thumbtrio.pipeline.scan import Leftover, Scanner

_DUE = {SourceState.PENDING, SourceState.UNTIDY, SourceState.FAILED}
_FAILED = {SourceState.REFUSED, SourceState.FAILED, SourceState.WAITING}
_SKIPPED = {SourceState.NO_PICTURE, SourceState.INELIGIBLE}
_MAX_EXTENSIONS = 1000


@attrs.define
class ScanCounts:
    """They grow while the scan runs. Override the two hooks to see each source."""

    states: Counter[SourceState] = attrs.field(factory=Counter)
    asked: int = 0  # Sources that need a visit.
    leftovers: int = 0  # Sources that are gone or excluded, and still have a record.
    outdated: int = 0  # Sources, present or not, with thumbnails to replace or remove.
    kept: int = 0  # Thumbnails of variants that are no longer asked for.
    skipped_extensions: Counter[str] = attrs.field(factory=Counter)
    failed: list[str] = attrs.field(factory=list)  # Their records say why.
    problems: dict[str, str] = attrs.field(factory=dict)  # Unreadable or unmounted, and why.

    @property
    def files(self) -> int:
        return self.states.total()

    @property
    def skipped(self) -> int:
        return sum(self.states[state] for state in _SKIPPED)

    def found(self, source: Resource, state: SourceState, asked: bool, kept: int) -> None:
        pass

    def found_leftover(self, leftover: Leftover) -> None:
        pass


@attrs.frozen(kw_only=True)
class Plan:
    """`retry_now` ignores a failure's next attempt. `force` and `prune` are as for a job.

    Removals wait up to `reuse_wait` seconds for new sources, which may be the same ones renamed.
    """

    force: bool = False
    prune: bool = False
    retry_now: bool = False
    reuse_wait: float = math.inf

    def asks(self, state: SourceState, kept: int) -> bool:
        if state is SourceState.INELIGIBLE:
            return False
        if state is SourceState.WAITING:
            return self.retry_now or self.force
        return self.force or state in _DUE or (self.prune and kept > 0)

    def event(self, source: Resource) -> Event:
        event = storage_created(source.address, source.identity)
        flags = {flag: True for flag in ("force", "prune") if getattr(self, flag)}
        return attrs.evolve(event, message={**event.message, **flags}) if flags else event


async def reconcile(
    scanner: Scanner, feeder: Feeder | None, prefix: str, plan: Plan, counts: ScanCounts
) -> None:
    """Scan below the folder `prefix`. With no feeder, only count. Raises ServiceError."""
    scan = await scanner.scan(prefix)
    counts.problems = scan.problems
    failed_before: list[Resource] = []
    async with aclosing(scan.sources()) as pages:
        async for page in pages:
            fresh: list[Resource] = []
            counts.states.update(state for _, state in page)
            for source, state in page:
                kept = scan.index.kept(source.address)
                is_usual = state is SourceState.CURRENT and not kept
                if asked := plan.force if is_usual else plan.asks(state, kept):
                    counts.asked += 1
                    (failed_before if state in _FAILED else fresh).append(source)
                if not is_usual:
                    _count(counts, source, state, kept)
                counts.found(source, state, asked, kept)
            if feeder:
                await feeder.feed([*map(plan.event, fresh)])
    if feeder:  # These go last, so that no new source waits behind them.
        await feeder.feed([*map(plan.event, failed_before)])
    has_waited = False
    async with aclosing(scan.leftovers()) as records:
        async for leftovers in records:
            for leftover in (leftover for leftover in leftovers if not leftover.unreadable):
                counts.leftovers += 1
                counts.failed += [leftover.source] * leftover.failed
                counts.found_leftover(leftover)
            if feeder and leftovers:
                if not has_waited:
                    await feeder.wait_worked_off(plan.reuse_wait)
                    has_waited = True
                await feeder.feed([storage_deleted(leftover.source) for leftover in leftovers])
    counts.outdated = counts.leftovers + scan.stale


def _count(counts: ScanCounts, source: Resource, state: SourceState, kept: int) -> None:
    if state is not SourceState.INELIGIBLE:
        counts.kept += kept
    if state in _FAILED:
        counts.failed.append(source.address)
    elif state in _SKIPPED:
        extension, seen = extension_of(source.address), counts.skipped_extensions
        if extension in seen or len(seen) < _MAX_EXTENSIONS:
            seen[extension] += 1
