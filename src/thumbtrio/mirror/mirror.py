"""SOURCE and --out, opened, with the marker and the ledger that tie them together."""

import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)

import attrs
import trio
from xxhash import xxh3_64_hexdigest

from thumbtrio.core.addresses import escape_path
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.mirror.locations import Locations, locate
from thumbtrio.mirror.marker import FORMAT_VERSION, Marker
from thumbtrio.mirror.profile import Profile
from thumbtrio.mirror.schemes import Connections, holds_thumbnails
from thumbtrio.mirror.settings import MirrorSettings
from thumbtrio.pipeline.eligibility import ALL_EXTENSIONS, Eligibility, Refusal
from thumbtrio.pipeline.exclusions import Exclusions
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.policy import Unsigned, WritePolicy
from thumbtrio.pipeline.scan import Scanner
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.records import Ledger
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.rendering.protocol import Limits
from thumbtrio.rendering.version import renderer_version
from thumbtrio.storage import Presence, Storage, Unmounted
from thumbtrio.storage.folder import MARKER

SHARED_LEDGER = ".thumbtrio-records/"

_A_THUMBNAIL = re.compile(r"/\d+x\d+/.*(?:\.\w+|~[0-9a-f]{32})\.(?:webp|jpeg|png|gif)\Z")


@attrs.frozen
class Storages:
    locations: Locations
    sources: Storage
    outputs: Storage
    connections: Connections
    clock: Callable[[], float] = time.time

    async def read_marker(self) -> Marker | None:
        """Raises UsageError if --out belongs to another source."""
        locations, out = self.locations, self.locations.out
        marker = await Marker.read(self.outputs, out.root, out.show(out.root + MARKER))
        if marker and not {*marker.source_names} & {*locations.source_names}:
            owner = locations.full_name(marker.source_names[0])
            raise UsageError(
                f"{out.name} holds the thumbnails of {owner}: choose another --out. "
                f"If that is this source under its old name, "
                f"delete {MARKER} there"
            )
        return marker

    @asynccontextmanager
    async def with_marker(
        self, marker: Marker, *, allow_empty: bool = False, read_only: bool = False
    ) -> AsyncIterator["Mirror"]:
        source, out = self.locations.source, self.locations.out
        opening: AbstractAsyncContextManager[Ledger]
        if marker.deployment:
            opening = nullcontext(BucketLedger(self.outputs, out.root + SHARED_LEDGER, source.root))
        else:
            opening = self.locations.state.open_ledger(read_only=read_only)
        async with opening as ledger:
            yield Mirror(self, marker, ledger, allow_empty)


class Mirror:
    """`marker` holds the settings that are in force."""

    def __init__(
        self, storages: Storages, marker: Marker, ledger: Ledger, allow_empty: bool
    ) -> None:
        self.storages, self.marker, self.ledger = storages, marker, ledger
        self.source, self.out = storages.locations.source, storages.locations.out
        self._exclusions = Exclusions(
            self.source.root, marker.profile.excludes, marker.profile.includes, marker.profile.kinds
        )
        excludes = self._exclusions if self.source.scheme.hides_outputs else self._excludes_outputs
        template = PathTemplate.mirroring(self.source.root, self.out.root)
        self.layout = Layout(template, marker.profile.variants, exclusive=True)
        self.eligibility = Eligibility(template, ALL_EXTENSIONS | {""}, excludes=excludes)
        self.policy = WritePolicy(
            [self.source.root],
            self.layout,
            excludes,
            None if self.source.scheme.hides_outputs else self._is_below_a_marker,
            marker.unsigned,
            self.out.show,
        )
        self.scanner = Scanner(
            sources=storages.sources,
            outputs=storages.outputs,
            ledger=ledger,
            layout=self.layout,
            eligibility=self.eligibility,
            folders=[f"{self.out.root}{escape_path(name)}/" for name in marker.folders],
            renderer_version=marker.renderer_version,
            may_unmount=self.source.scheme.is_on_disk,
            may_be_empty=allow_empty
            or self.source.scheme.is_on_disk
            or storages.locations.out_is_inside,
            clock=storages.clock,
        )

    @property
    def namespace(self) -> str:
        """In RabbitMQ. Stores may repeat each other's names, and a copy repeats a marker."""
        return xxh3_64_hexdigest(os.fsencode(f"{self.marker.deployment} {self.out.name}"))

    def warnings(self, *, serves_http: bool = False) -> list[str]:
        """The settings in force that have no effect here."""
        if serves_http:  # It heeds them all.
            return []
        variants, scheme = self.layout.variants, self.out.scheme
        unused = {
            "--mode": any(v.mode for v in variants) and not scheme.is_on_disk,
            "--cache-control": any(v.cache_control for v in variants) and not scheme.has_headers,
        }
        return [f"{flag} has no effect on {self.out.name}" for flag in unused if unused[flag]]

    def matters(self, address: str) -> bool:
        """Whether a change there can bear on any thumbnail."""
        if address.endswith("/"):
            is_output = self.source.show(address).startswith(self.out.show(self.out.root))
            return not is_output and not self.eligibility.excludes(address)
        return not self.eligibility.address_refusal(address)

    async def presence(self) -> Presence:
        """DELETED once the records have been deleted, or begun afresh by someone else."""
        storages = self.storages
        if (presence := await storages.outputs.presence()) is not Presence.PRESENT:
            return presence
        intact = True
        if not self.marker.deployment:
            with suppress(UsageError):
                intact = await storages.locations.state.has_records()
        else:
            with suppress(ServiceError):
                marker = await storages.read_marker()
                intact = marker is not None and marker.deployment == self.marker.deployment
        return Presence.PRESENT if intact else Presence.DELETED

    def _excludes_outputs(self, address: str) -> Refusal | None:
        """A notification comes with no sight of a marker, so thumbnails are known by their keys."""
        if address.startswith(self.out.root) or _A_THUMBNAIL.search(
            address, len(self.source.root) - 1
        ):
            return Refusal.MATCHES_TEMPLATE
        return self._exclusions(address)

    async def _is_below_a_marker(self, address: str) -> bool:
        while len(address := address.rpartition("/")[0]) >= len(self.source.root):
            if await self.storages.sources.stat(f"{address}/{MARKER}"):
                return True
        return False


@asynccontextmanager
async def open_storages(
    locations: Locations, *, allow_empty: bool = False, clock: Callable[[], float] = time.time
) -> AsyncIterator[Storages]:
    """Creates nothing."""
    source, out = locations.source, locations.out
    async with AsyncExitStack() as stack:
        shared = Connections(stack)
        sources = await source.scheme.open_source(source, shared, allow_empty)
        yield Storages(locations, sources, await out.scheme.open_output(out, shared), shared, clock)


@asynccontextmanager
async def open_located(source: str, settings: MirrorSettings) -> AsyncIterator[Storages]:
    locations = await trio.to_thread.run_sync(locate, source, settings.out, settings.state)
    async with open_storages(locations, allow_empty=settings.allow_empty) as storages:
        yield storages


def no_thumbnails_yet(storages: Storages) -> str:
    return (
        f"{storages.locations.out.name} has no thumbnails yet: run `thumbtrio sync`, "
        "or give the --out that it was given"
    )


@asynccontextmanager
async def open_to_read(
    storages: Storages, settings: MirrorSettings, *, must_exist: bool = False
) -> AsyncIterator[Mirror]:
    """As the next `sync` with these settings would find it. Creates and changes nothing."""
    earlier = await storages.read_marker()
    if must_exist and not earlier:
        raise ServiceError(Code.NOT_FOUND, no_thumbnails_yet(storages))
    marker = await _next_marker(storages, earlier, settings)
    if earlier and settings.work.limits == Limits() and not settings.dry_run:
        # Limits are not remembered, but a look should not need them typed again.
        marker = attrs.evolve(marker, renderer_version=earlier.renderer_version)
    async with storages.with_marker(
        marker, allow_empty=settings.allow_empty, read_only=True
    ) as mirror:
        yield mirror


@asynccontextmanager
async def open_to_write(
    storages: Storages, settings: MirrorSettings, profile: Profile | None = None
) -> AsyncIterator[Mirror]:
    """Claim --out for SOURCE, and lock the state against a second run. A fleet has no state.

    A `profile` stands in for both the flags and what is remembered.
    """
    locations, fleet = storages.locations, bool(settings.work.broker)
    await _check_source(storages)
    earlier = await storages.read_marker()
    marker = await _next_marker(storages, earlier, settings, profile)
    if not marker.deployment and (fleet or not locations.out.folder):
        marker = attrs.evolve(marker, deployment=secrets.token_hex(8))
    async with AsyncExitStack() as stack:
        # Scratch is cleared only under the lock, so a state in --out creates that folder.
        with _creating(locations):
            if not fleet:
                await stack.enter_async_context(locations.state.locked())
            await storages.outputs.prepare()
            if marker != earlier:
                await marker.write(storages.outputs, locations.out.root)
        yield await stack.enter_async_context(
            storages.with_marker(marker, allow_empty=settings.allow_empty)
        )


async def _next_marker(
    storages: Storages,
    earlier: Marker | None,
    settings: MirrorSettings,
    profile: Profile | None = None,
) -> Marker:
    if not profile:
        flags = settings.profile
        base = (
            await trio.to_thread.run_sync(flags.replacement)
            if flags.config
            else flags.replacement()
        )
        profile = flags.applied_to(base or (earlier.profile if earlier else Profile()))
    unsigned = earlier.unsigned if earlier else Unsigned()
    if earlier and earlier.format < FORMAT_VERSION:
        until = min(storages.clock(), await storages.locations.state.last_written())
        unsigned = attrs.evolve(
            unsigned, until=until if not earlier.deployment else storages.clock()
        )
    folders = [*(earlier.folders if earlier else ()), *(v.name for v in profile.variants)]
    return Marker(
        source_names=storages.locations.source_names,
        profile=profile,
        folders=list(dict.fromkeys(folders)),
        renderer_version=renderer_version(settings.work.limits),
        deployment=earlier.deployment if earlier else "",
        unsigned=unsigned,
    )


async def _check_source(storages: Storages) -> None:
    """Before anything is written, so that a mistyped or unmounted SOURCE does not claim --out."""
    locations, source = storages.locations, storages.locations.source
    try:
        if await storages.sources.stat(source.root + MARKER):
            raise holds_thumbnails(source.name)
        if locations.out_is_inside and await locations.state.has_records():
            # A marker written to a bare mount point would make it pass for the real folder.
            await storages.sources.confirm_absent(source.root, "")
    except ServiceError as error:
        if error.retryable or isinstance(error, Unmounted):
            raise
        raise UsageError(f"cannot read SOURCE: {error}") from None


@contextmanager
def _creating(locations: Locations) -> Iterator[None]:
    try:
        yield
    except (ServiceError, UsageError) as error:
        is_denied = "Permission denied" in str(error) or "Read-only" in str(error)
        advice = ". If SOURCE is read-only, choose a place for thumbnails with --out"
        raise UsageError(f"{error}{advice * (is_denied and locations.out_is_inside)}") from None
