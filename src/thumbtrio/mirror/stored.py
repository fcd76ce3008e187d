"""Opens SOURCE and --out, and claims the one for the other."""

import fcntl
import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio
from xxhash import xxh3_64_hexdigest

from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.mirror.marker import Marker
from thumbtrio.mirror.places import LEDGER_FILE, Place, Places, holds_thumbnails
from thumbtrio.mirror.settings import MirrorSettings
from thumbtrio.pipeline.scan import SUDDENLY_EMPTY
from thumbtrio.pipeline.worker import verdict_of
from thumbtrio.records import Ledger
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.storage import Storage
from thumbtrio.storage.folder import MARKER, OutputFolder, open_folder, open_output_folder

if TYPE_CHECKING:
    from thumbtrio.runtime.bridge import Bridge

SHARED_LEDGER = ".thumbtrio-records/"


@attrs.frozen
class Opened:
    """`bridge` is there only if something is remote, since folders need no asyncio."""

    places: Places
    sources: Storage
    outputs: Storage
    bridge: "Bridge | None"

    async def read_marker(self) -> Marker | None:
        """Raises UsageError if --out belongs to another source."""
        places, out = self.places, self.places.out
        if out.folder and not await trio.Path(out.folder).exists():
            return None
        marker = await Marker.read(self.outputs, out.root, out.show(out.root + MARKER))
        if marker and not {*marker.source_names} & {*places.source_names}:
            raise UsageError(
                f"{out.name} holds the thumbnails of {places.full_name(marker.source_names[0])}: "
                f"choose another --out. If that is this source under its old name, "
                f"delete {MARKER} there"
            )
        return marker

    def claimed(self, marker: Marker, allow_empty: bool = False) -> "Stored":
        allow_empty = allow_empty or self.places.out_is_inside
        return Stored(self.places, self.sources, self.outputs, self.bridge, marker, allow_empty)


@attrs.frozen
class Stored(Opened):
    """`marker` holds the settings that are in force."""

    marker: Marker
    allow_empty: bool

    @property
    def namespace(self) -> str:
        """In RabbitMQ. Stores may repeat each other's names, and a copy repeats a marker."""
        return xxh3_64_hexdigest(os.fsencode(f"{self.marker.deployment} {self.places.out.name}"))

    @property
    def glance(self) -> float:
        """Seconds between two calls of `is_intact`. A bucket charges for each."""
        return 2 if self.places.out.folder else 15

    def open_ledger(self) -> AbstractAsyncContextManager[Ledger]:
        source, out = self.places.source, self.places.out
        if self.marker.deployment:
            return nullcontext(BucketLedger(self.outputs, out.root + SHARED_LEDGER, source.root))
        return open_sqlite_ledger(self.places.state / LEDGER_FILE)

    async def is_intact(self) -> bool:
        """False once the records have been deleted, or begun afresh by someone else."""
        if not self.marker.deployment:
            files = self.places.state / LEDGER_FILE, Path(self.places.out.name, MARKER)
            return await trio.to_thread.run_sync(lambda: all(map(os.path.exists, files)))
        with suppress(ServiceError):
            marker = await self.read_marker()
            return marker is not None and marker.deployment == self.marker.deployment
        return True


@asynccontextmanager
async def open_places(
    places: Places, *, fleet: bool = False, allow_empty: bool = False
) -> AsyncIterator[Opened]:
    """Creates nothing."""
    async with AsyncExitStack() as stack:
        enter, bridge = stack.enter_async_context, None
        if fleet or places.has_bucket:
            from thumbtrio.runtime.bridge import open_bridge

            bridge = await enter(open_bridge())

        async def storage_at(place: Place, allow_empty: bool) -> Storage:
            if place.folder and place is places.out:
                return await enter(open_output_folder(place.folder, place.root))
            if place.folder:
                return await enter(open_folder(place.folder, place.root, allow_empty=allow_empty))
            return buckets

        if bridge and places.has_bucket:
            from thumbtrio.storage.s3 import open_s3

            buckets = await enter(open_s3(bridge))
        sources = await storage_at(places.source, allow_empty)
        yield Opened(places, sources, await storage_at(places.out, True), bridge)


@asynccontextmanager
async def open_to_read(places: Places, settings: MirrorSettings) -> AsyncIterator[Stored]:
    """Open places that an earlier run has set up, with its settings. Creates nothing."""
    async with open_places(places) as opened:
        marker = await opened.read_marker()
        stored = marker and opened.claimed(marker, settings.allow_empty)
        if not stored or not await stored.is_intact():
            raise ServiceError(
                Code.NOT_FOUND,
                f"{places.out.name} has no thumbnails yet: run `thumbtrio sync`, "
                "or give the --out and --state that it was given",
            )
        yield stored


@asynccontextmanager
async def open_to_write(places: Places, settings: MirrorSettings) -> AsyncIterator[Stored]:
    """Claim --out for SOURCE, and lock the state against a second run. A fleet has no state."""
    fleet = bool(settings.work.broker)
    _refuse_bare_mount_point(places, settings)
    async with open_places(places, fleet=fleet, allow_empty=settings.allow_empty) as opened:
        outputs = opened.outputs
        await _check_source_bucket(opened)
        if places.out.folder:
            with _creating(places):
                await trio.Path(places.out.folder).mkdir(parents=True, exist_ok=True)
        earlier = await opened.read_marker()
        deployment = earlier.deployment if earlier else ""
        if fleet or not places.out.folder:
            deployment = deployment or secrets.token_hex(8)
        marker = Marker(
            places.source_names,
            settings.specifications,
            [*settings.excludes],
            verdict_of(settings.limits),
            deployment,
        )
        with nullcontext() if fleet else _locked(places):
            with _creating(places):
                if isinstance(outputs, OutputFolder):
                    await outputs.prepare()
                if marker != earlier:
                    await marker.write(outputs, places.out.root)
            yield opened.claimed(marker, settings.allow_empty)


async def _check_source_bucket(opened: Opened) -> None:
    """Before anything is written, so that a mistyped SOURCE does not claim --out."""
    source = opened.places.source
    try:
        if not source.folder and await opened.sources.stat(source.root + MARKER):
            raise holds_thumbnails(source.name)
    except ServiceError as error:
        if error.retryable:
            raise
        raise UsageError(f"cannot read SOURCE: {error}") from None


def _refuse_bare_mount_point(places: Places, settings: MirrorSettings) -> None:
    """A new marker in an unmounted SOURCE would vouch for its being empty."""
    if (
        places.source.folder
        and os.path.exists(places.state / LEDGER_FILE)
        and places.out_is_inside
        and not settings.allow_empty
        and not os.listdir(places.source.folder)
    ):
        raise ServiceError(Code.FAILED_PRECONDITION, SUDDENLY_EMPTY)


@contextmanager
def _creating(places: Places) -> Iterator[None]:
    try:
        yield
    except (OSError, ServiceError) as error:
        advice = "If SOURCE is read-only, choose a place for thumbnails with --out"
        reason = (
            f"cannot create {error.filename}: {error.strerror}"
            if isinstance(error, OSError)
            else str(error)
        )
        raise UsageError(f"{reason}. {advice}" if places.out_is_inside else reason) from None


@contextmanager
def _locked(places: Places) -> Iterator[None]:
    with ExitStack() as stack:
        with _creating(places):
            places.state.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(open(places.state / "lock", "w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"another `thumbtrio sync` or `watch` is already running on {places.state}"
            ) from None
        yield
