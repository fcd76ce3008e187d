"""What `watch` adds to `sync`: it follows changes, and rescans from time to time."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, nullcontext, suppress

import attrs
import trio
import trio_util

from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import STORAGE_CREATED, Event, storage_created, storage_deleted
from thumbtrio.mirror.schemes import Changes
from thumbtrio.mirror.settings import WatchSettings
from thumbtrio.mirror.status import prune_orphans
from thumbtrio.mirror.wiring import Pipeline
from thumbtrio.pipeline.reconcile import Plan, ScanCounts, reconcile
from thumbtrio.runtime.tasks import gather, open_service_nursery
from thumbtrio.storage import Presence

log = logging.getLogger(__name__)

_MAX_FOLDER_SCANS = 64
_REST_PER_SCAN = 10  # So that early rescans take at most a tenth of the time.
_REUSE_WAIT = 30  # How long a busy queue can keep the thumbnails of a deleted source.
_REORDERING = 1  # A rename in a bucket is a copy and a deletion, announced in either order.


class Progress:
    """Told what scans and the watcher find. This one keeps nothing."""

    def scanning(self, folder: str) -> AbstractContextManager[ScanCounts]:
        """Around one scan, which fills in the counts. It failed if the block raises."""
        return nullcontext(ScanCounts())

    def changed(self, events: Sequence[Event]) -> None:
        """Files that were created, changed or deleted, before any work is done on them."""


class Follower:
    def __init__(self, pipeline: Pipeline, settings: WatchSettings, progress: Progress) -> None:
        self._progress = progress
        self._pipeline = pipeline
        self._mirror = pipeline.mirror
        self._feeder = pipeline.feeder
        self._settings = settings
        self._rescan_soon = self._has_scanned = False
        self._ignores_case = False
        self._gone: dict[str, None] = {}  # Files and folders, waiting for `_handle_removals`.
        self._has_gone = trio_util.AsyncBool(False)

    async def run(self, first_plan: Plan) -> Presence:
        """Returns only when the thumbnails' records are no longer there."""
        self._ignores_case = await self._mirror.storages.outputs.ignores_case()
        async with open_service_nursery() as services:
            if url := self._settings.notifications:
                from thumbtrio.mirror.notifications import relay_notifications

                services.start_soon(relay_notifications, self._pipeline, url, self._remove_later)
            services.start_soon(self._handle_removals)
            plan = first_plan
            while (presence := await self._mirror.presence()) is Presence.PRESENT:
                # A new watch for each round: the old one is dead if the disk was remounted. The
                # scan begins after the watch does, so no change can fall between the two.
                began, self._rescan_soon = trio.current_time(), False
                async with self._watching():
                    await self._scan_everything(plan)
                    await self._rest(max(1, _REST_PER_SCAN * (trio.current_time() - began)))
                plan = Plan()
        return presence

    async def _rest(self, at_least: float) -> None:
        with trio.move_on_after(self._settings.rescan):
            async for rested, _ in trio_util.periodic(self._mirror.out.scheme.poll_interval):
                if self._rescan_soon and rested > at_least:
                    return
                if await self._mirror.presence() is not Presence.PRESENT:
                    return

    async def _scan_everything(self, plan: Plan) -> None:
        if not (counts := await self._scan(self._mirror.source.root, plan)):
            return
        is_first, self._has_scanned = not self._has_scanned, True
        level = logging.INFO if is_first or counts.asked or counts.leftovers else logging.DEBUG
        todo, failed = counts.asked + counts.leftovers, len(counts.failed)
        log.log(level, "[SCAN] %d files, %d to do, %d failed before", counts.files, todo, failed)
        if is_first and counts.kept and not plan.prune:
            log.info(
                "[SCAN] Thumbnails no longer asked for: %d (--prune removes them)", counts.kept
            )
        if plan.prune:
            await self._feeder.wait_worked_off()
            try:
                log.info(
                    "[SCAN] Removed %d thumbnails with no record", await prune_orphans(self._mirror)
                )
            except ServiceError as error:
                log.error("[SCAN] %s", error)

    async def _scan(self, folder: str, plan: Plan) -> ScanCounts | None:
        plan = attrs.evolve(plan, reuse_wait=_REUSE_WAIT)
        try:
            with self._progress.scanning(folder) as counts:
                await reconcile(
                    self._mirror.scanner, self._pipeline.scan_feeder, folder, plan, counts
                )
        except ServiceError as error:
            log.error("[SCAN] %s", error)
            return None
        for address, reason in counts.problems.items():
            log.warning("[SCAN] %s: %s", address, reason)
        self._rescan_soon |= self._ignores_case and counts.leftovers > 0
        return counts

    @asynccontextmanager
    async def _watching(self) -> AsyncIterator[None]:
        source = self._mirror.source
        if not (watching := source.scheme.watch(source, self._mirror.matters)):
            yield
            return
        async with watching as changes, open_service_nursery() as services:
            services.start_soon(self._relay, changes)
            yield

    async def _relay(self, changes: Changes) -> None:
        """What is new goes first, so that a renamed source finds its thumbnails to reuse."""
        while True:
            addresses = await changes.receive()
            files = [address for address in addresses if not address.endswith("/")]
            events = await gather(self._event, files, limit=64)
            self._progress.changed(events)
            await self._feed([event for event in events if event.event_type == STORAGE_CREATED])
            gone = [event.resource_id for event in events if event.event_type != STORAGE_CREATED]
            folders = [address for address in addresses if address.endswith("/")]
            self._remove_later(gone + folders)
            # Folders that move in quick succession can slip out of the watch.
            self._rescan_soon |= bool(folders)

    def _remove_later(self, addresses: Sequence[str]) -> None:
        self._gone |= dict.fromkeys(addresses)
        self._has_gone.value = bool(self._gone)

    async def _handle_removals(self) -> None:
        """And changed folders. Both can wait a while, and so must not hold up the relay."""
        while True:
            await self._has_gone.wait_value(True)
            addresses, self._gone, self._has_gone.value = self._gone, {}, False
            folders = _outermost([address for address in addresses if address.endswith("/")])
            if len(folders) > _MAX_FOLDER_SCANS:
                folders = [self._mirror.source.root]
            for folder in sorted(folders, key=(await self._are_empty(folders)).__contains__):
                await self._scan(folder, Plan())
            if files := [address for address in addresses if not address.endswith("/")]:
                if self._settings.notifications:
                    await trio.sleep(_REORDERING)
                await self._feeder.wait_worked_off(_REUSE_WAIT)
                await self._feed([storage_deleted(address) for address in files])
                # Removing the thumbnail of `a.jpg` can take that of `A.jpg`, its new name.
                self._rescan_soon |= self._ignores_case

    async def _are_empty(self, folders: Sequence[str]) -> set[str]:
        empty = set(folders)
        for folder in folders if len(folders) > 1 else ():
            with suppress(ServiceError):
                async with aclosing(self._mirror.scanner.list_sources(folder)) as pages:
                    if await anext(pages, None):
                        empty.remove(folder)
        return empty

    async def _event(self, address: str) -> Event:
        try:
            source = await self._mirror.storages.sources.stat(address)
        except ServiceError:
            source = None  # The orchestrator looks again, and knows what to do about a failure.
        return storage_created(address, source.identity) if source else storage_deleted(address)

    async def _feed(self, events: Sequence[Event]) -> None:
        try:
            await self._feeder.feed(events)
        except ServiceError as error:
            log.error("[WATCH] Left for the next scan: %s", error)


def _outermost(folders: Sequence[str]) -> list[str]:
    outermost: list[str] = []
    for folder in sorted(folders):
        if not outermost or not folder.startswith(outermost[-1]):
            outermost.append(folder)
    return outermost
