"""SOURCE, --out and --state: where they are, whether they are safe to use, and opening them."""

import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import attrs
import trio

from thumbtrio.addresses import unescape_path
from thumbtrio.cli.mirror.marker import Marker
from thumbtrio.cli.mirror.settings import MirrorSettings
from thumbtrio.errors import Code, ServiceError, UsageError
from thumbtrio.pipeline.reconcile import SUDDENLY_EMPTY
from thumbtrio.pipeline.worker import verdict_of
from thumbtrio.storage import Storage
from thumbtrio.storage.folder import MARKER, open_folder

LEDGER_FILE, QUEUE_FILE = "records.db", "queue.db"


@attrs.frozen
class Place:
    """A root as the user knows it, and the address under which the pipeline knows it."""

    path: Path
    root: str

    def show(self, address: str) -> str:
        return str(self.path / unescape_path(address.removeprefix(self.root)))


@attrs.frozen
class Places:
    source: Place
    out: Place
    state: Path

    @property
    def out_is_inside(self) -> bool:
        return self.out.path.is_relative_to(self.source.path)

    def is_set_up(self) -> bool:
        return os.path.exists(self.state / LEDGER_FILE) and os.path.exists(self.out.path / MARKER)

    @property
    def source_names(self) -> list[str]:
        """Thumbnails inside SOURCE move and are copied with it, so its full path means nothing."""
        relative = os.path.relpath(self.source.path, self.out.path)
        return [relative] if self.out_is_inside else [str(self.source.path), relative]


@attrs.frozen
class Stored:
    """The opened places. `marker` holds the settings that are in force."""

    places: Places
    sources: Storage
    outputs: Storage
    marker: Marker
    allow_empty: bool


def locate(source: str, settings: MirrorSettings) -> Places:
    """Raises UsageError."""
    source_path = _resolved(source)
    out_path = _resolved(settings.out or source_path / ".thumbs")
    try:
        os.scandir(source_path).close()
    except OSError as error:
        raise UsageError(f"cannot read SOURCE {source_path}: {error.strerror}") from None
    if source_path.is_relative_to(out_path):
        raise UsageError(f"--out {out_path} must not be SOURCE, or contain it")
    for folder in (source_path, *source_path.parents):
        if os.path.exists(folder / MARKER):
            raise UsageError(f"{folder} holds thumbnails, which are never taken as sources")
    state = _resolved(settings.state or out_path / ".thumbtrio-state")
    return Places(Place(source_path, "folder://source/"), Place(out_path, "folder://out/"), state)


@asynccontextmanager
async def open_to_read(places: Places, settings: MirrorSettings) -> AsyncIterator[Stored]:
    """Open places that an earlier run has set up, with its settings. Creates nothing."""
    async with (
        open_folder(places.source.path, places.source.root) as sources,
        open_folder(places.out.path, places.out.root, allow_empty=True) as outputs,
    ):
        if not places.is_set_up() or not (marker := await _own_marker(places, outputs)):
            raise ServiceError(
                Code.NOT_FOUND,
                f"{places.out.path} has no thumbnails yet: run `thumbtrio sync`, "
                "or give the --out and --state that it was given",
            )
        yield Stored(places, sources, outputs, marker, settings.allow_empty or places.out_is_inside)


@asynccontextmanager
async def open_to_write(places: Places, settings: MirrorSettings) -> AsyncIterator[Stored]:
    """Claim --out for SOURCE, and lock the state against a second run."""
    source, out = places.source, places.out
    marker = Marker(
        places.source_names,
        settings.specifications,
        [*settings.excludes],
        verdict_of(settings.limits),
    )
    _refuse_bare_mount_point(places, settings)
    with _creating(places):
        await trio.Path(out.path).mkdir(parents=True, exist_ok=True)
    async with (
        open_folder(source.path, source.root, allow_empty=settings.allow_empty) as sources,
        open_folder(out.path, out.root, allow_empty=True) as outputs,
    ):
        earlier = await _own_marker(places, outputs)
        with _locked(places):
            with _creating(places):
                await outputs.prepare_to_write()
            if marker != earlier:
                await marker.write(outputs, out.root)
            yield Stored(
                places, sources, outputs, marker, settings.allow_empty or places.out_is_inside
            )


async def _own_marker(places: Places, outputs: Storage) -> Marker | None:
    out = places.out
    marker = await Marker.read(outputs, out.root, out.show(out.root + MARKER))
    if marker and not {*marker.source_names} & {*places.source_names}:
        owner = _resolved(out.path / marker.source_names[0])
        raise UsageError(
            f"{out.path} holds the thumbnails of {owner}: choose another --out. "
            f"If that is this source under its old name, delete {MARKER} there"
        )
    return marker


def _refuse_bare_mount_point(places: Places, settings: MirrorSettings) -> None:
    """A new marker in an unmounted SOURCE would vouch for its being empty."""
    known = os.path.exists(places.state / LEDGER_FILE)
    if (
        known
        and places.out_is_inside
        and not settings.allow_empty
        and not os.listdir(places.source.path)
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


def _resolved(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
