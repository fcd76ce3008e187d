"""Makes the destinations of one source match what storage holds now.

A visit looks, acts, and looks again, until a look finds nothing to do. Every change is thus
followed by a check, and of several workers that race, the last to change anything puts it right.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from thumbtrio.core.addresses import Resource, canonical
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.observer import Observer, Result, Stage
from thumbtrio.pipeline.retirement import stale_entries
from thumbtrio.pipeline.stores import Stores, generated_at, is_current
from thumbtrio.records.values import Association, Failure
from thumbtrio.rendering.protocol import Cause, Renderer, RenderError, Thumbnail
from thumbtrio.runtime.budget import MemoryBudget

MAX_LOOKS = 8

_RENDER_STAGES = {Cause.UNSUPPORTED: Stage.UNSUPPORTED_FORMAT, Cause.ENCODE: Stage.ENCODE}


@attrs.frozen
class JobError:
    """`of_content` says that the source's bytes are the cause, so only new bytes can help."""

    stage: Stage
    reason: str
    retryable: bool
    of_content: bool = False
    already_known: bool = False

    @classmethod
    def from_error(cls, stage: Stage, error: ServiceError | RenderError) -> "JobError":
        if isinstance(error, RenderError):
            stage = _RENDER_STAGES.get(error.cause, Stage.DECODE)
            return cls(stage, error.message, error.retryable, of_content=not error.retryable)
        if error.code is Code.OUT_OF_RANGE and stage is Stage.DOWNLOAD:
            return cls(Stage.DECODE, error.message, retryable=False, of_content=True)
        stage = Stage.CREDENTIAL if error.code is Code.UNAUTHENTICATED else stage
        return cls(stage, error.message, error.retryable)


@attrs.define(eq=False)
class JobState:
    """One job's part in a visit. If it is not `wanted`, its destination should be empty."""

    destination: str
    specification: Specification
    wanted: bool
    owned: bool
    result: Result = Result.UNCHANGED
    trouble: JobError | None = None
    written: Association | None = None
    cleared: bool = False
    done_for: str | None = None  # The source identity ("" if gone) that has had our work.
    finished: bool = False

    def start_over(self) -> None:
        self.trouble, self.written, self.cleared, self.done_for = None, None, False, None


@attrs.frozen(kw_only=True)
class WorkerContext:
    """What all the visits of one worker share."""

    stores: Stores
    renderer: Renderer
    verdict_of: str
    read_ahead: MemoryBudget
    observer: Observer


class Visit:
    """Errands may be added while it runs; they then share the read and the decode."""

    def __init__(self, workshop: WorkerContext, address: str, errands: list[JobState]) -> None:
        self._workshop = workshop
        self._stores = workshop.stores
        self._address = address
        self._errands = errands
        self._entries: Sequence[Association] = ()
        self._failures: Sequence[Failure] = ()
        self._changed = False

    async def run(self) -> list[JobState]:
        """Returns the errands that it finished: those that were there when the last look began."""
        for _ in range(MAX_LOOKS):
            covered, self._changed = self._open_errands(), False
            with _attributing(covered, Stage.DOWNLOAD):
                await self._look_and_act()
            if not self._changed:
                break
        else:
            for errand in covered:
                errand.trouble = JobError(Stage.DOWNLOAD, "it keeps changing", retryable=True)
        for errand in covered:
            errand.finished = True
        return covered

    def _open_errands(self) -> list[JobState]:
        return [errand for errand in self._errands if not errand.finished]

    async def _look_and_act(self) -> None:
        # Records first: an entry seen before the Stat that contradicts it is surely stale.
        self._entries = await self._stores.associations.find(self._address)
        source = await self._stores.sources.stat(self._address)
        state = source.identity if source else ""
        errands = self._open_errands()
        if any(errand.done_for != state for errand in errands):
            self._failures = await self._stores.find_failures(self._address)
        to_render = []
        for errand in errands:
            with _attributing([errand], Stage.UPLOAD):
                if errand.done_for != state:
                    errand.start_over()
                    if await self._needs_rendering(errand, source):
                        to_render.append(errand)
                elif errand.written and len(self._entries_of(errand)) > 1:  # One must go.
                    await self._check_thumbnail(errand)
                elif errand.cleared and self._entries_of(errand):
                    await self._clear(errand)
        if source and to_render:
            await self._generate(source, to_render)

    async def _needs_rendering(self, errand: JobState, source: Resource | None) -> bool:
        """Does at once whatever needs no rendering."""
        if source is None or not errand.wanted:
            await self._forget_failure(errand)
            await self._clear(errand)
            errand.done_for = source.identity if source else ""
            return False
        entries = self._entries_of(errand)
        if entries or not errand.owned:
            thumbnail = await self._check_thumbnail(errand)
            if any(is_current(e, source, thumbnail, errand.specification) for e in entries):
                await self._forget_failure(errand)
                return False
            if thumbnail and not entries:
                raise ServiceError(Code.ALREADY_EXISTS, f"{errand.destination} is not our file")
        known = self._failure_of(errand)
        if known and (known.source, known.verdict_of) == (source, self._workshop.verdict_of):
            errand.trouble = JobError(Stage.DECODE, known.reason, False, True, already_known=True)
            errand.done_for = source.identity
            await self._clear(errand)
            return False
        return True

    async def _generate(self, source: Resource, errands: list[JobState]) -> None:
        self._changed = True
        for errand, rendered in zip(errands, await self._render(source, errands), strict=False):
            errand.done_for = source.identity
            with _attributing([errand], Stage.UPLOAD):
                if isinstance(rendered, Thumbnail):
                    await self._store(errand, source, rendered)
                else:
                    await self._refuse(errand, source, rendered)

    async def _render(
        self, source: Resource, errands: list[JobState]
    ) -> list[Thumbnail | JobError]:
        """One result for each errand, or none at all if the version is gone already."""
        workshop, span = self._workshop, self._workshop.observer.span
        async with workshop.read_ahead.reserve(source.size):
            try:
                with span("thumbnail.download"):
                    limit = workshop.renderer.limits.source_bytes
                    data = await self._stores.sources.read(source, limit)
            except ServiceError as error:
                trouble = JobError.from_error(Stage.DOWNLOAD, error)
                return [] if error.code is Code.NOT_FOUND else [trouble] * len(errands)
            with span("thumbnail.convert"):
                results = await workshop.renderer.render(data, [e.specification for e in errands])
        return [
            result if isinstance(result, Thumbnail) else JobError.from_error(Stage.DECODE, result)
            for result in results
        ]

    async def _store(self, errand: JobState, source: Resource, thumbnail: Thumbnail) -> None:
        span, specification = self._workshop.observer.span, errand.specification
        with span("thumbnail.upload"):
            content_type = specification.format.content_type
            blob = await self._stores.outputs.write(
                errand.destination, thumbnail.data, content_type
            )
        errand.owned = True
        with span("thumbnail.associate"), _attributing([errand], Stage.ASSOCIATE):
            association = Association.generated(source, blob, specification)
            await self._stores.associate(association)
            errand.written, errand.result = association, Result.GENERATED
            await self._forget_failure(errand)

    async def _refuse(self, errand: JobState, source: Resource, trouble: JobError) -> None:
        errand.trouble = trouble
        if trouble.of_content:
            # The thumbnail of an earlier version would show a picture that is no longer there.
            await self._clear(errand)
            if ledger := self._stores.ledger:
                verdict_of = self._workshop.verdict_of
                await ledger.add_failure(
                    Failure(source, errand.specification, trouble.reason, verdict_of)
                )

    async def _check_thumbnail(self, errand: JobState) -> Resource | None:
        """Stat the destination, and retire the entries for thumbnails that it no longer holds."""
        thumbnail = await self._stores.outputs.stat(errand.destination)
        await self._disassociate(stale_entries(self._entries_of(errand), thumbnail, errand.written))
        return thumbnail

    async def _clear(self, errand: JobState) -> None:
        errand.cleared = True
        if errand.owned and await self._stores.outputs.stat(errand.destination):
            self._changed = True
            await self._stores.outputs.delete(errand.destination)
            errand.result = Result.REMOVED
        await self._disassociate(self._entries_of(errand))

    async def _disassociate(self, entries: Sequence[Association]) -> None:
        if entries:
            errors = await self._stores.disassociate(entries)
            self._changed |= len(errors) < len(entries)
            # An entry that can never be removed is no reason to withhold the thumbnail.
            if retryable := [error for error in errors if error.retryable]:
                raise retryable[0]

    async def _forget_failure(self, errand: JobState) -> None:
        if failure := self._failure_of(errand):
            self._changed = True
            await self._stores.forget([failure])

    def _entries_of(self, errand: JobState) -> list[Association]:
        return generated_at(self._entries, canonical(errand.destination))

    def _failure_of(self, errand: JobState) -> Failure | None:
        return next((f for f in self._failures if f.specification == errand.specification), None)


@contextmanager
def _attributing(errands: Sequence[JobState], stage: Stage) -> Iterator[None]:
    """Make a ServiceError the trouble of these errands, and let the visit go on for the others."""
    try:
        yield
    except ServiceError as error:
        for errand in errands:
            errand.trouble = JobError.from_error(stage, error)
