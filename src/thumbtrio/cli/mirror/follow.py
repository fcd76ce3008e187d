"""What `watch` adds to `sync`: it follows changes, and rescans from time to time."""

import logging
import os

import trio
import trio_util

from thumbtrio.cli.mirror.site import Site
from thumbtrio.errors import ServiceError
from thumbtrio.events import Event, storage_created, storage_deleted
from thumbtrio.pipeline.reconcile import Census
from thumbtrio.storage.folder.tree import Tree
from thumbtrio.storage.folder.watcher import Changes, watch_folder

log = logging.getLogger(__name__)

_MAX_FOLDER_SCANS = 64


async def follow(site: Site, rescan: float) -> None:
    """Returns only when the state has been deleted, so that the caller can start afresh."""
    source = site.stored.places.source
    while not await trio.to_thread.run_sync(_state_was_deleted, site):
        # A new watch for each round: the old one is dead if the disk was remounted. The scan
        # begins after the watch does, so no change can fall between the two.
        async with (
            watch_folder(source.path, source.root, lambda a: _matters(site, a)) as changes,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(_relay, site, changes)
            if census := await _scan(site, source.root):
                level = logging.INFO if census.pending or census.outdated else logging.DEBUG
                log.log(level, "[SCAN] %d files, %d to do", census.files, census.pending)
            with trio.move_on_after(rescan):
                async for _ in trio_util.periodic(2):
                    if await trio.to_thread.run_sync(_state_was_deleted, site):
                        break
            nursery.cancel_scope.cancel()


async def _relay(site: Site, changes: Changes) -> None:
    root = site.stored.places.source.root
    while True:
        addresses = await changes.receive()
        folders = sorted(address for address in addresses if address.endswith("/"))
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


async def _scan(site: Site, folder: str) -> Census | None:
    census = Census()
    try:
        await site.scan(census, folder)
    except ServiceError as error:
        log.error("[SCAN] %s", error)
        return None
    for address, reason in census.unreadable.items():
        log.warning("[SCAN] %s %s; its thumbnails are kept", address, reason)
    return census


def _matters(site: Site, address: str) -> bool:
    eligibility = site.reconciler.eligibility
    if eligibility.excludes and eligibility.excludes(address):
        return False
    return address.endswith("/") or not eligibility.address_refusal(address)


def _state_was_deleted(site: Site) -> bool:
    """As opposed to having gone with the disk, which may come back."""
    places = site.stored.places
    if places.is_set_up():
        return False
    try:
        return Tree(str(places.source.path)).holds_any_file() and os.path.isdir(
            places.out.path.parent
        )
    except OSError:
        return False
