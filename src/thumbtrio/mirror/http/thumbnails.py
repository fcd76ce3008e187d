"""The current thumbnail of a source: found in --out, or else made now by the worker."""

import functools
from collections import OrderedDict
from collections.abc import Sequence

import attrs
import trio
from starlette.exceptions import HTTPException

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.variant import Variant
from thumbtrio.mirror.description import reason_of
from thumbtrio.mirror.http.catalog import Catalog
from thumbtrio.mirror.http.headers import best_variant
from thumbtrio.mirror.http.paths import Target, shortened_targets, targets_of
from thumbtrio.mirror.mirror import Mirror
from thumbtrio.pipeline.destinations import version_of
from thumbtrio.pipeline.index import SourceState
from thumbtrio.pipeline.job_state import JobError
from thumbtrio.pipeline.observer import Stage
from thumbtrio.pipeline.worker import Worker
from thumbtrio.records.digests import is_current
from thumbtrio.records.record import Entry, Failure, Record
from thumbtrio.runtime.budget import Urgency

MAX_RENDERS = 64
LONGEST_WAIT = 30
_LOOKS = 4
_NOT_DUE = SourceState.REFUSED, SourceState.NO_PICTURE, SourceState.WAITING
_URGENT = Urgency(waiting_callers=1)
_CACHE_BYTES = 32 * 2**20
_ENTRY_BYTES = 2048  # About what an entry of the cache takes, besides its thumbnail.


@attrs.frozen
class Found:
    data: bytes
    version: str
    variant: Variant
    is_public: bool
    negotiated: bool


@attrs.define
class _Render:
    done: trio.Event = attrs.field(factory=trio.Event)
    errors: Sequence[JobError] = ()


class _Cache:
    """Saves loading a record and reading a file. An entry is checked each time that it is used."""

    def __init__(self) -> None:
        self._items = OrderedDict[tuple[str, str], tuple[Entry, bytes]]()
        self._bytes = 0

    def get(self, key: tuple[str, str]) -> tuple[Entry, bytes] | None:
        if item := self._items.get(key):
            self._items.move_to_end(key)
        return item

    def put(self, key: tuple[str, str], entry: Entry, data: bytes) -> None:
        if earlier := self._items.pop(key, None):
            self._bytes -= len(earlier[1]) + _ENTRY_BYTES
        self._items[key] = entry, data
        self._bytes += len(data) + _ENTRY_BYTES
        while self._bytes > _CACHE_BYTES:
            _, (_, oldest) = self._items.popitem(last=False)
            self._bytes -= len(oldest) + _ENTRY_BYTES


class Thumbnails:
    """Renders run in `nursery`, so that they outlive a client that leaves."""

    def __init__(
        self, mirror: Mirror, worker: Worker, catalog: Catalog, nursery: trio.Nursery
    ) -> None:
        self._mirror = mirror
        self._worker = worker
        self._catalog = catalog
        self._nursery = nursery
        self._targets_of = functools.lru_cache(4096)(functools.partial(targets_of, mirror))
        self._cache = _Cache()
        self._renders: dict[str, _Render] = {}

    async def get(self, path: str, accept: str, *, public_only: bool) -> Found:
        """Raises HTTPException or ServiceError. With `public_only`, what is private is absent."""
        for target in shortened_targets(self._mirror, self._catalog, path) + self._targets_of(path):
            variant = best_variant(target.variants, accept)
            with _URGENT.applied():
                if found := await self._get(target, variant, public_only):
                    return found
        raise HTTPException(404, "There is no such thumbnail")

    async def wait_idle(self) -> None:
        while self._renders:
            await next(iter(self._renders.values())).done.wait()

    async def _get(self, target: Target, variant: Variant, public_only: bool) -> Found | None:
        for _ in range(_LOOKS):
            source = await self._stat(target.address, public_only)
            if not source or (public_only and not is_public(source, variant)):
                return None
            errors: Sequence[JobError] = ()
            stored = await self._stored(source, variant)
            if isinstance(stored, Record) and not await self._has_failed(source, stored):
                errors = await self._ensure(source)
                stored = await self._stored(source, variant)
            if not isinstance(stored, Record):
                entry, data = stored
                public = is_public(source, variant)
                return Found(data, entry.version, variant, public, target.negotiated)
            if failure := _failure_of(source, stored):
                if failure.skipped:
                    return None
                raise HTTPException(503 if failure.retry_at else 422, reason_of(stored))
            if errors and source == await self._stat(target.address, public_only):
                raise HTTPException(503 if errors[0].retryable else 422, errors[0].reason)
        raise HTTPException(503, "The source keeps changing")

    async def _has_failed(self, source: Resource, record: Record) -> bool:
        """For good, or too recently for another attempt."""
        if not _failure_of(source, record):
            return False
        return await self._mirror.scanner.state_of(source, record) in _NOT_DUE

    async def _stat(self, address: str, public_only: bool) -> Resource | None:
        try:
            return await self._mirror.storages.sources.stat(address)
        except ServiceError as error:
            if error.retryable:
                raise
            if public_only or error.code is not Code.PERMISSION_DENIED:
                return None
            raise HTTPException(422, error.message) from None

    async def _stored(self, source: Resource, variant: Variant) -> tuple[Entry, bytes] | Record:
        """The current thumbnail; or, if there is none, the source's record."""
        outputs, key = self._mirror.storages.outputs, (source.address, variant.slot)
        if cached := self._cache.get(key):
            entry = cached[0]
            if is_current(entry, source, variant, await outputs.stat(entry.thumbnail.address)):
                return cached
        record = await self._mirror.ledger.load(source.address)
        for entry in record.entries:
            # A read fails unless the file is still the version that the entry names.
            if not entry.version or not is_current(entry, source, variant, entry.thumbnail):
                continue
            try:
                data = await outputs.read(entry.thumbnail, entry.thumbnail.size)
            except ServiceError as error:
                if error.retryable:
                    raise
                continue
            if version_of(data) == entry.version:
                self._cache.put(key, entry, data)
                return entry, data
        return record

    async def _ensure(self, source: Resource) -> Sequence[JobError]:
        if not (render := self._renders.get(source.address)):
            if len(self._renders) >= MAX_RENDERS:
                raise HTTPException(503, "Too many thumbnails are being made")
            render = self._renders[source.address] = _Render()
            self._nursery.start_soon(self._render, source, render)
        with trio.move_on_after(LONGEST_WAIT):
            await render.done.wait()
            return render.errors
        raise HTTPException(503, "The thumbnail is still being made")

    async def _render(self, source: Resource, render: _Render) -> None:
        try:
            render.errors = await self._worker.ensure(source, self._mirror.layout.variants)
        except ServiceError as error:
            render.errors = [JobError.of(Stage.VALIDATION, error)]
        finally:
            del self._renders[source.address]
            render.done.set()


def is_public(source: Resource, variant: Variant) -> bool:
    """Whether all users may read the thumbnail. A bucket has no users to tell apart."""
    if variant.mode is not None:
        return bool(variant.mode & 0o004)
    return not source.origin.access or source.origin.access.read.is_everyone


def _failure_of(source: Resource, record: Record) -> Failure | None:
    version = source.identity, source.origin.key
    return next((f for f in record.failures if (f.source_identity, f.origin) == version), None)
