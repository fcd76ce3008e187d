"""The kinds of place that SOURCE and --out can be, and all that differs between them."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

import attrs
import trio

from thumbtrio.core.addresses import escape_path, unescape_path
from thumbtrio.core.errors import UsageError
from thumbtrio.storage import Storage
from thumbtrio.storage.folder import MARKER, open_folder, open_output_folder

if TYPE_CHECKING:
    from thumbtrio.runtime.bridge import Bridge

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_BUCKET_AND_PREFIX = re.compile(r"\w+://([A-Za-z0-9._-]+)(/.*)?", re.DOTALL)


@attrs.frozen
class Location:
    """A root as the user knows it, and the address under which the pipeline knows it."""

    scheme: "Scheme"
    name: str
    root: str

    def relative(self, address: str) -> str:
        return unescape_path(address.removeprefix(self.root))

    def show(self, address: str) -> str:
        return posixpath.join(self.name, "") + self.relative(address)

    def contains(self, other: "Location") -> bool:
        return other.show(other.root).startswith(self.show(self.root))

    @property
    def folder(self) -> Path | None:
        return Path(self.name) if self.scheme.is_on_disk else None


class Connections:
    """What SOURCE, --out and a fleet's broker share. Folders need none of it, nor asyncio."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self.enter = stack.enter_async_context
        self._bridge: Bridge | None = None
        self._buckets: Storage | None = None

    async def bridge(self) -> "Bridge":
        from thumbtrio.runtime.bridge import open_bridge

        self._bridge = self._bridge or await self.enter(open_bridge())
        return self._bridge

    async def buckets(self) -> Storage:
        from thumbtrio.storage.s3 import open_s3

        self._buckets = self._buckets or await self.enter(open_s3(await self.bridge()))
        return self._buckets


class Changes(Protocol):
    async def receive(self) -> Sequence[str]:
        """The next changed addresses. One that ends in `/` stands for everything below it."""


class Scheme(Protocol):
    is_on_disk: ClassVar[bool] = False  # It has a path and permissions, and can be unmounted.
    has_headers: ClassVar[bool] = False  # Such as Cache-Control.
    has_notifications: ClassVar[bool] = False
    hides_outputs: ClassVar[bool] = False  # Nothing below a marker is listed or found.
    prefetch: ClassVar[int] = 32  # Deliveries that keep one render process busy.
    poll_interval: ClassVar[float] = 15  # Between two looks at the marker.

    def locate(self, role: str, text: str) -> Location:
        """`role` is `source` or `out`. Raises ValueError. Blocks."""

    async def open_source(self, where: Location, shared: Connections, allow_empty: bool) -> Storage:
        """Raises UsageError if it cannot be a SOURCE. Creates nothing."""

    async def open_output(self, where: Location, shared: Connections) -> Storage: ...

    def watch(
        self, where: Location, matters: Callable[[str], bool]
    ) -> AbstractAsyncContextManager[Changes] | None:
        """None if changes can be found only by scans and notifications."""
        return None


class Folder(Scheme):
    is_on_disk = hides_outputs = True
    prefetch = 4
    poll_interval = 2

    def locate(self, role: str, text: str) -> Location:
        # Addresses do not hold the path, so the folder can move.
        return Location(self, os.path.realpath(os.path.expanduser(text)), f"folder://{role}/")

    async def open_source(self, where: Location, shared: Connections, allow_empty: bool) -> Storage:
        await trio.to_thread.run_sync(_check_source_folder, Path(where.name))
        return await shared.enter(
            open_folder(Path(where.name), where.root, allow_empty=allow_empty)
        )

    async def open_output(self, where: Location, shared: Connections) -> Storage:
        return await shared.enter(open_output_folder(Path(where.name), where.root))

    def watch(
        self, where: Location, matters: Callable[[str], bool]
    ) -> AbstractAsyncContextManager[Changes]:
        from thumbtrio.storage.folder.watcher import watch_folder  # `sync` need not load it.

        return watch_folder(Path(where.name), where.root, matters)


class Bucket(Scheme):
    has_headers = has_notifications = True

    def locate(self, role: str, text: str) -> Location:
        """A key prefix is typed as it is, with no escapes, as for the AWS command line."""
        if not (parts := _BUCKET_AND_PREFIX.fullmatch(text.strip())):
            raise ValueError(text)
        bucket, prefix = parts[1], (parts[2] or "").rstrip("/")
        return Location(self, f"s3://{bucket}{prefix}", f"s3://{bucket}{escape_path(prefix)}/")

    async def open_source(self, where: Location, shared: Connections, allow_empty: bool) -> Storage:
        return await shared.buckets()

    async def open_output(self, where: Location, shared: Connections) -> Storage:
        return await shared.buckets()


SCHEMES: dict[str, Scheme] = {"": Folder(), "s3": Bucket()}


def find_location(role: str, text: str) -> Location:
    """Raises UsageError. Blocks."""
    if not text:  # As from an unset variable. It would resolve to the current folder.
        raise UsageError("SOURCE must not be blank")
    url = _URL.match(text.strip())
    try:
        return SCHEMES[url[1].lower() if url else ""].locate(role, text)
    except (KeyError, ValueError):
        name = "SOURCE" if role == "source" else f"--{role}"
        raise UsageError(f"{name} must be a folder, or s3://BUCKET/PREFIX") from None


def holds_thumbnails(name: object) -> UsageError:
    return UsageError(f"{name} holds thumbnails, which are never taken as sources")


def _check_source_folder(path: Path) -> None:
    try:
        os.scandir(path).close()
    except OSError as error:
        raise UsageError(f"cannot read SOURCE {path}: {error.strerror}") from None
    for folder in (path, *path.parents):
        if os.path.exists(folder / MARKER):
            raise holds_thumbnails(folder)
