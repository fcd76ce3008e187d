"""From a source's bytes to its thumbnails: copied if those bytes are known, else rendered."""

import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import attrs
import trio
from blake3 import blake3

from thumbtrio.core.addresses import Resource
from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.observer import Observer
from thumbtrio.rendering.protocol import Rendered, Renderer, Thumbnail
from thumbtrio.runtime.budget import Budget, is_urgent

_HASHED_IN_A_THREAD = 2**22
_LONGEST_WAIT = 5  # For another source with the same bytes, which may be stuck.


@attrs.frozen
class Content:
    data: bytes = attrs.field(repr=False)
    digest: str  # Blank where there is no ledger to keep it.


class Contents:
    """`read_ahead` is how many sources may be in memory, being read, waiting or being rendered."""

    def __init__(
        self, destinations: Destinations, renderer: Renderer, read_ahead: int, observer: Observer
    ) -> None:
        self._destinations = destinations
        self._stores = destinations.stores
        self._renderer = renderer
        self._span = observer.span
        for_sources = renderer.limits.memory_bytes // 2
        self._memory = Budget(for_sources, least=for_sources // read_ahead)
        self._urgent_memory = Budget(for_sources // 2)  # The backlog keeps the other full.
        self._locks = weakref.WeakValueDictionary[str, trio.Lock]()

    @asynccontextmanager
    async def read(self, source: Resource) -> AsyncIterator[Content]:
        async with (self._urgent_memory if is_urgent() else self._memory).reserve(source.size):
            with self._span("thumbnail.download"):
                data = await self._stores.sources.read(source, self._renderer.limits.source_bytes)
            if not self._stores.ledger:
                yield Content(data, "")
            elif len(data) < _HASHED_IN_A_THREAD:
                yield Content(data, _digest(data))
            else:
                yield Content(data, await trio.to_thread.run_sync(_digest, data))

    @asynccontextmanager
    async def one_at_a_time(self, content: Content) -> AsyncIterator[None]:
        """Of sources with the same bytes, let one render and save, and the others copy."""
        lock, held = self._locks.setdefault(content.digest, trio.Lock()), False
        if content.digest and not lock.locked():
            lock.acquire_nowait()
            held = True
        elif content.digest:
            with trio.move_on_after(_LONGEST_WAIT):
                await lock.acquire()
                held = True
        try:
            yield
        finally:
            if held:
                lock.release()

    async def copies(
        self, content: Content, wanted: Sequence[Specification]
    ) -> tuple[Facts | None, dict[Specification, Thumbnail]]:
        """What any source with these bytes has already, as far as it is wanted and intact."""
        facts, found = None, {}
        ledger = self._stores.ledger
        for record in await ledger.find_content(content.digest) if ledger and wanted else ():
            for entry in record.entries:
                look = entry.variant and entry.variant.specification
                if (
                    look in wanted
                    and look not in found
                    and entry.source_identity == record.identity
                ):
                    blob = await self._stores.outputs.stat(entry.thumbnail.address)
                    if look and (data := await self._destinations.read_intact(entry, blob)):
                        facts, found[look] = (
                            record.facts,
                            Thumbnail(data, entry.width, entry.height),
                        )
        return facts, found

    async def render(self, content: Content, wanted: Sequence[Specification]) -> Rendered:
        with self._span("thumbnail.convert"):
            if self._stores.ledger:
                return await self._renderer.convert(content.data, wanted)
            return Rendered(None, await self._renderer.render(content.data, wanted))


def _digest(data: bytes) -> str:
    return blake3(data).hexdigest()
