"""Keeps the catalog in step with what scans, the watcher and change notices say.

A scan judges by the records as they were when it began, so anything heard since then beats it.
A visit that changes no thumbnail sends no notice, so what is still pending once the queue is
empty is looked at again.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager

import attrs
import trio

from thumbtrio.core.addresses import Resource, escape_path
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import STORAGE_CREATED, Event
from thumbtrio.mirror.changes import Notice
from thumbtrio.mirror.description import Description
from thumbtrio.mirror.follow import Progress
from thumbtrio.mirror.http.catalog import Catalog, Query
from thumbtrio.mirror.listing import STATE_NAMES, describe_file, refusal_reason, without_thumbnails
from thumbtrio.mirror.wiring import Pipeline
from thumbtrio.pipeline.index import SourceState
from thumbtrio.pipeline.observer import Result
from thumbtrio.pipeline.reconcile import Plan, ScanCounts, reconcile
from thumbtrio.runtime.tasks import gather

log = logging.getLogger(__name__)

_BATCH = 64
_PAUSE = 0.25
_RECENT = 1024


@attrs.define(eq=False)
class _Scan(ScanCounts):
    tracker: "Tracker" = attrs.field(kw_only=True)
    unseen: set[str] = attrs.field(kw_only=True)
    overtaken: set[str] = attrs.field(factory=set)  # Heard of since the scan began.

    def found(self, source: Resource, state: SourceState, asked: bool, kept: int) -> None:
        name = self.tracker.name_of(source.address)
        self.unseen.discard(name)
        if name not in self.overtaken:
            self.tracker.scanned(name, source.address, state)


class Tracker(Progress):
    """Files are known by their paths below SOURCE."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.catalog = Catalog()
        self.unjudged: set[str] = set()  # Only listed so far, and counted as pending.
        self.recent: dict[str, Description] = {}  # A notice comes before its record is saved.
        self.name_of = pipeline.mirror.source.relative
        self._mirror = pipeline.mirror
        self._feeder = pipeline.feeder
        self._scans: list[_Scan] = []
        self._has_scanned = False
        self._unexplained: set[str] = set()  # Their records hold the reason for their state.
        self._unconfirmed: set[str] = set()
        self._examining: dict[str, object] = {}

    @property
    def is_scanning(self) -> bool:
        return bool(self._scans) or not self._has_scanned

    def address_of(self, name: str) -> str:
        return self._mirror.source.root + escape_path(name)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._look_ahead)
            nursery.start_soon(self._explain)
            nursery.start_soon(self._confirm)

    @contextmanager
    def scanning(self, folder: str) -> Iterator[ScanCounts]:
        with self._scan(folder) as scan:
            yield scan
        for address, reason in scan.problems.items():
            scan.unseen.discard(self.name_of(address))
            self._put(self.name_of(address), "failed", reason)
        for name in scan.unseen - scan.overtaken:
            self._put(name, None)
        if folder == self._mirror.source.root:
            self._has_scanned = True
            for name in list(self.unjudged):  # Listed, and gone before the scan came to it.
                self._put(name, None)

    def scanned(self, name: str, address: str, state: SourceState) -> None:
        word = STATE_NAMES[state]
        if state is SourceState.INELIGIBLE:
            self._put(name, word, refusal_reason(self._mirror, address))
        elif word in ("failed", "skipped"):
            known = self.catalog.get(name)
            if not known or known[0] != word:
                self._put(name, word)
                self._unexplained.add(name)
        else:
            self._put(name, word)

    def changed(self, events: Sequence[Event]) -> None:
        for event in events:
            name = self.name_of(event.resource_id)
            self.note(name, "pending" if event.event_type == STORAGE_CREATED else None)
            self._unconfirmed.add(name)

    def hear(self, notice: Notice) -> None:
        description = json.loads(notice.body)["data"]
        name = description["source"]
        if notice.result is not Result.REMOVED:
            self.note(name, description["state"], description["reason"])
            self.recent[name] = description
            if len(self.recent) > _RECENT:
                del self.recent[next(iter(self.recent))]
        elif not self._mirror.eligibility.address_refusal(notice.source):
            self.note(name, None)
            self._unconfirmed.add(name)

    def note(self, name: str, state: str | None, reason: str | None = None) -> None:
        """What is true now. A file with no state is gone."""
        for scan in self._scans:
            scan.overtaken.add(name)
        self._examining.pop(name, None)
        self._put(name, state, reason)

    async def examine(self, name: str) -> Description | None:
        """From storage and the record, as `ls` would. Raises ServiceError if a retry may help."""
        address, ticket = self.address_of(name), object()
        self._examining[name] = ticket
        try:
            description = await self._describe(address)
        finally:
            if is_latest := self._examining.get(name) is ticket:
                del self._examining[name]
        if is_latest and not description:
            self.note(name, None)
        elif is_latest and description and self._is_listed(name, address):
            was_unconfirmed = name in self._unconfirmed or name in self.unjudged
            is_news = self.catalog.get(name) != (description["state"], description["reason"])
            if is_news or was_unconfirmed:
                self.note(name, description["state"], description["reason"])
        return description

    def _is_listed(self, name: str, address: str) -> bool:
        """A scan never enters an excluded folder, and asking about a file there must not add it."""
        return bool(self.catalog.get(name)) or not self._mirror.eligibility.address_refusal(address)

    async def _describe(self, address: str) -> Description | None:
        try:
            source = await self._mirror.storages.sources.stat(address)
        except ServiceError as error:
            if error.retryable:
                raise
            known = self.catalog.get(self.name_of(address))
            return known and without_thumbnails(self._mirror, address, "failed", error.message)
        return await describe_file(self._mirror, source) if source else None

    def _put(self, name: str, state: str | None, reason: str | None = None) -> None:
        self.unjudged.discard(name)
        self.recent.pop(name, None)
        self._unexplained.discard(name)
        if state:
            self.catalog.put(name, state, reason)
        else:
            self.catalog.remove(name)
        if state == "pending":
            self._unconfirmed.add(name)
        elif state:
            self._unconfirmed.discard(name)

    @contextmanager
    def _scan(self, folder: str) -> Iterator[_Scan]:
        known = self.catalog.select(Query(self.name_of(folder))).names()
        scan = _Scan(tracker=self, unseen=set(known))
        self._scans.append(scan)
        try:
            yield scan
        finally:
            self._scans.remove(scan)

    async def _look_ahead(self) -> None:
        """The first scan reads all records before any name, and then waits for the workers."""
        scanner, root = self._mirror.scanner, self._mirror.source.root
        try:
            async with aclosing(scanner.list_sources(root)) as pages:
                async for page in pages:
                    if self._has_scanned:
                        return
                    for name in (self.name_of(source.address) for source in page.objects):
                        if not self.catalog.get(name):
                            self.catalog.put(name, "pending")
                            self.unjudged.add(name)
            if await self._scan_stalls():
                with self._scan(root) as scan:
                    await reconcile(scanner, None, root, Plan(), scan)
        except ServiceError as error:
            log.debug("[HTTP] Left to the scan: %s", error)

    async def _scan_stalls(self) -> bool:
        """Returns False once every file is judged, or True if the scan first waits for workers."""
        while left := len(self.unjudged):
            await trio.sleep(_PAUSE)
            if len(self.unjudged) > left - _BATCH and any(scan.asked for scan in self._scans):
                return bool(self.unjudged)
        return False

    async def _explain(self) -> None:
        while True:
            await self._examine_some(self._unexplained)

    async def _confirm(self) -> None:
        while True:
            if self._scans or not self._unconfirmed:
                await trio.sleep(_PAUSE)
                continue
            try:
                await self._feeder.wait_worked_off()
            except ServiceError:
                await trio.sleep(_PAUSE)
            else:
                await self._examine_some(self._unconfirmed)

    async def _examine_some(self, waiting: set[str]) -> None:
        names = [waiting.pop() for _ in range(min(len(waiting), _BATCH))]
        try:
            await gather(self.examine, names)
        except ServiceError as error:
            log.debug("[HTTP] Will look again: %s", error)
            waiting.update(names)
            await trio.sleep(self._mirror.out.scheme.poll_interval)
        if len(names) < _BATCH:
            await trio.sleep(_PAUSE)
