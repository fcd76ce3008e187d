"""What `watch` adds to `sync`: it follows changes, and rescans from time to time."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
import trio_util

from thumbtrio.core.errors import ServiceError
from thumbtrio.core.events import Event, storage_created, storage_deleted
from thumbtrio.mirror.places import Places
from thumbtrio.mirror.site import Site
from thumbtrio.mirror.stored import Stored
from thumbtrio.pipeline.scan import ScanCounts
from thumbtrio.runtime.tasks import open_service_nursery
from thumbtrio.storage.folder.absence import AbsenceCheck
from thumbtrio.storage.folder.watcher import Changes, watch_folder

log = logging.getLogger(__name__)

_MAX_FOLDER_SCANS = 64
_REST_PER_SCAN = 10  # So that early rescans take at most a tenth of the time.


async def follow(site: Site, rescan: float, notifications: str | None) -> None:
    """Returns only when the state has been deleted, so that the caller can start afresh."""
    stored = site.stored
    async with open_service_nursery() as services:
        if notifications:
            from thumbtrio.mirror.notified import relay_notifications

            services.start_soon(relay_notifications, site, notifications)
        while not await _state_was_deleted(stored):
            # A new watch for each round: the old one is dead if the disk was remounted. The scan
            # begins after the watch does, so no change can fall between the two.
            began = trio.current_time()
            async with _following_folder(site) as folders_changed:
                if census := await _scan(site, stored.places.source.root):
                    level = logging.INFO if census.pending or census.outdated else logging.DEBUG
                    log.log(level, "[SCAN] %d files, %d to do", census.files, census.pending)
                least_rest = max(1, _REST_PER_SCAN * (trio.current_time() - began))
                with trio.move_on_after(rescan):
                    async for rested, _ in trio_util.periodic(stored.glance):
                        # Folders that move in quick succession can slip out of the watch.
                        in_doubt = folders_changed.is_set() and rested > least_rest
                        if in_doubt or await _state_was_deleted(stored):
                            break


@asynccontextmanager
async def _following_folder(site: Site) -> AsyncIterator[trio.Event]:
    """The event is set once a folder has come, gone or moved."""
    source, folders_changed = site.stored.places.source, trio.Event()
    if not source.folder:
        yield folders_changed
        return
    async with (
        watch_folder(source.folder, source.root, site.matters) as changes,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(_relay, site, changes, folders_changed)
        yield folders_changed
        nursery.cancel_scope.cancel()


async def _relay(site: Site, changes: Changes, folders_changed: trio.Event) -> None:
    root = site.stored.places.source.root
    while True:
        addresses = await changes.receive()
        folders = sorted(address for address in addresses if address.endswith("/"))
        if folders:
            folders_changed.set()
        try:
            await site.feeder.feed(
                [await _event(site, a) for a in addresses if not a.endswith("/")]
            )
        except ServiceError as error:
            log.error("[WATCH] Left for the next scan: %s", error)
        scanned: tuple[str, ...] = ()
        for folder in folders if len(folders) <= _MAX_FOLDER_SCANS else [root]:
            if not folder.startswith(scanned):
                scanned += (folder,)
                await _scan(site, folder)


async def _event(site: Site, address: str) -> Event:
    try:
        source = await site.stored.sources.stat(address)
    except ServiceError:
        source = None  # The orchestrator looks again, and knows what to do about a failure.
    return storage_created(address, source.identity) if source else storage_deleted(address)


async def _scan(site: Site, folder: str) -> ScanCounts | None:
    census = ScanCounts()
    try:
        await site.scanner.scan(folder, site.feeder.feed, census)
    except ServiceError as error:
        log.error("[SCAN] %s", error)
        return None
    for address, reason in census.unreadable.items():
        log.warning("[SCAN] %s %s; its thumbnails are kept", address, reason)
    return census


async def _state_was_deleted(stored: Stored) -> bool:
    """As opposed to having gone with the disk, which may come back."""
    return not await stored.is_intact() and await trio.to_thread.run_sync(_mounted, stored.places)


def _mounted(places: Places) -> bool:
    source, out = places.source.folder, places.out.folder
    try:
        return (not source or not AbsenceCheck(f"{source}/").doubt("", "")) and (
            not out or os.path.isdir(out.parent)
        )
    except OSError:
        return False
