"""Finds where thumbnails and sources disagree, from listings alone. It changes nothing."""

import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.pipeline.eligibility import Eligibility
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.pipeline.index import Index, SourceState
from thumbtrio.pipeline.layout import Layout
from thumbtrio.records import Ledger
from thumbtrio.records.digests import Kind, address_digest, items_of, summarise
from thumbtrio.records.record import Record
from thumbtrio.storage import Page, Storage, Unmounted

_SUDDENLY_EMPTY = (
    "the source is empty, though it has thumbnails, so nothing was deleted. "
    "If it really is empty, pass --allow-empty"
)


@attrs.frozen(kw_only=True)
class Scanner:
    """`folders` are the addresses of every variant's folder, past and present.

    With `may_unmount`, a record is read before its source is taken to be gone. Unless it
    `may_be_empty`, a root with records and not one file is taken for a mistake.
    """

    sources: Storage
    outputs: Storage
    ledger: Ledger
    layout: Layout
    eligibility: Eligibility
    folders: Sequence[str]
    renderer_version: str
    may_unmount: bool = False
    may_be_empty: bool = True
    clock: Callable[[], float] = time.time

    async def scan(self, prefix: str) -> "Scan":
        """Index the thumbnails and records below the folder `prefix`. Raises ServiceError."""
        index = self._new_index()
        async with aclosing(self.list_thumbnails(prefix)) as pages:
            async for page in pages:
                index.add_thumbnails(page.objects)
        async with aclosing(self.ledger.summaries(prefix)) as summaries:
            async for some in summaries:
                index.add_summaries(some)
        return Scan(self, prefix, index)

    async def state_of(self, source: Resource, record: Record) -> SourceState:
        """For one file, by the same rules and with no listing."""
        index = self._new_index()
        found = [await self.outputs.stat(entry.thumbnail.address) for entry in record.entries]
        index.add_thumbnails(filter(None, found))
        index.add_summaries([(record.source, summarise(record))])
        return index.state_of(source)

    def list_sources(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        return self.sources.list(prefix, enters or (lambda f: not self.eligibility.excludes(f)))

    async def list_thumbnails(self, prefix: str) -> AsyncGenerator[Page, None]:
        relative = prefix.removeprefix(self.layout.template.root or "")
        for folder in self.folders:
            async with aclosing(self.outputs.list(folder + relative)) as pages:
                async for page in pages:
                    yield page

    def _new_index(self) -> Index:
        return Index(self.layout.variants, self.eligibility, self.renderer_version, self.clock())


@attrs.frozen
class Leftover:
    """A record whose source is gone or excluded, or with `unreadable` out of our reach."""

    source: str
    thumbnails: int
    failed: bool  # Removing them has been tried.
    unreadable: bool = False


class Scan:
    """Take all of `sources`, and then `leftovers`. Use both with `contextlib.aclosing`.

    `problems` names the files and folders that cannot be judged, and why. Their thumbnails stay.
    """

    def __init__(self, scanner: Scanner, prefix: str, index: Index) -> None:
        self.index = index
        self.stale = 0  # Pending sources with thumbnails to replace, as `leftovers` finds.
        self.problems: dict[str, str] = {}
        self._scanner = scanner
        self._prefix = prefix
        self._root = scanner.layout.template.root or ""
        self._present = Fingerprints()
        self._requested = Fingerprints()  # For the sources that are pending.
        self._files = self._with_records = 0

    async def sources(
        self, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[list[tuple[Resource, SourceState]], None]:
        async with aclosing(self._scanner.list_sources(self._prefix, enters)) as pages:
            async for page in pages:
                self.problems |= page.unreadable
                states = [(source, self.index.state_of(source)) for source in page.objects]
                for source, state in states:
                    if state is not SourceState.INELIGIBLE:
                        self._present.add(address_digest(source.address))
                        self._with_records += state is not SourceState.PENDING
                    if state is SourceState.PENDING:
                        self._requested.add(address_digest(source.address))
                        self._requested.update(self.index.requests_of(source))
                self._files += len(states) + len(page.unreadable)
                yield states

    async def leftovers(self) -> AsyncGenerator[list[Leftover], None]:
        """Raises Unmounted if it is SOURCE itself that seems to have gone."""
        if self._with_records == self.index.summaries:
            return
        if not (self._files or self._scanner.may_be_empty or self._prefix != self._root):
            raise Unmounted(self._root, _SUDDENLY_EMPTY)
        unreadable, previous = tuple(self.problems), ""
        async with aclosing(self._scanner.ledger.summaries(self._prefix)) as pages:
            async for summaries in pages:
                found = []
                for source, summary in summaries:
                    is_repeat, previous = source == previous, source
                    if is_repeat or self._is_present(source, summary):
                        continue
                    kinds = [Kind(kind) for kind, *_ in items_of(summary)]
                    thumbnails = sum(not kind.is_failure for kind in kinds)
                    if not _lies_in(source, unreadable):
                        if await self._is_really_gone(source):
                            found.append(Leftover(source, thumbnails, Kind.FAILED in kinds))
                    elif Kind.THUMBNAIL in kinds or Kind.MIGRATED in kinds:
                        found.append(Leftover(source, 0, failed=False, unreadable=True))
                yield found

    def _is_present(self, source: str, summary: bytes) -> bool:
        if (digest := address_digest(source)) in self._requested:
            self.stale += any(r not in self._requested for r in self.index.requests_in(summary))
        return digest in self._present

    async def _is_really_gone(self, source: str) -> bool:
        scanner = self._scanner
        if scanner.eligibility.address_refusal(source):
            return True
        if _lies_in(source, self.problems):
            return False
        try:
            folders = (await scanner.ledger.load(source)).folders if scanner.may_unmount else ""
            await scanner.sources.confirm_absent(source, folders)
        except Unmounted as error:
            if error.address == self._root:
                raise
            self.problems[error.address] = error.message
            return False
        return True


def _lies_in(source: str, addresses: Iterable[str]) -> bool:
    return any(source == a or (a.endswith("/") and source.startswith(a)) for a in addresses)
