"""From a source's bytes to its thumbnails: copied if those bytes are known, else rendered."""

import weakref
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import trio

from thumbtrio.core.addresses import Resource
from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.eligibility import extension_of
from thumbtrio.pipeline.observer import Observer
from thumbtrio.pipeline.reading import Content, Parts, reading
from thumbtrio.rendering.blocks import CACHE_BYTES
from thumbtrio.rendering.formats import BY_EXTENSION, find_format
from thumbtrio.rendering.protocol import Rendered, Renderer, Thumbnail
from thumbtrio.runtime.budget import Budget, is_urgent

_SMALL_BYTES = 2**20  # One read of this costs less than several of its parts.
_LONGEST_WAIT = 5  # For another source with the same bytes, which may be stuck.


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
        """Raises SourceChanged or ReadFailed, as does any later use of a source read in part."""
        memory = self._urgent_memory if is_urgent() else self._memory
        with_digest = bool(self._stores.ledger)
        if parts := await self._open(source):
            async with memory.reserve(CACHE_BYTES):
                yield await Content.in_part(source, parts, with_digest)
            return
        most = self._renderer.limits.source_bytes
        async with memory.reserve(source.size if source.size <= most else 0):
            with self._span("thumbnail.download"), reading():
                data = await self._stores.sources.read(source, most)
            yield await Content.whole(source, data, with_digest)

    async def _open(self, source: Resource) -> Parts | None:
        """None if the source is to be read whole."""
        if source.size <= min(_SMALL_BYTES, self._renderer.limits.source_bytes):
            return None
        extension = extension_of(source.address)
        if (named := BY_EXTENSION.get(extension)) and not named.in_part:
            return None
        with self._span("thumbnail.download"):
            parts = await Parts.open(self._stores.sources, source)
        format = parts and find_format(await parts.read(range(1)), extension)
        return None if format and not format.in_part else parts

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
                    and await content.has(entry.sample)
                ):
                    blob = await self._stores.outputs.stat(entry.thumbnail.address)
                    if look and (data := await self._destinations.read_intact(entry, blob)):
                        facts, found[look] = (
                            record.facts,
                            Thumbnail(data, entry.width, entry.height),
                        )
        return facts, found

    async def render(
        self,
        content: Content,
        wanted: Sequence[Specification],
        earlier: Mapping[Specification, bytes],
    ) -> Rendered:
        with self._span("thumbnail.convert"):
            with_facts = bool(self._stores.ledger)
            return await self._renderer.convert(
                content.data, wanted, content.extension, with_facts, earlier
            )
