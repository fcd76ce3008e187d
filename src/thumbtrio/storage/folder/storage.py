"""The Storage protocol over folders: addresses, errors, and staying off the event loop."""

import errno
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import trio

from thumbtrio.core.addresses import Resource, escape_path, unescape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.batching import Batcher, open_batcher
from thumbtrio.runtime.threads import LINGER, run_briefly
from thumbtrio.storage import PLAIN, Page, Presence, Storage, Unmounted, WriteOptions, too_large
from thumbtrio.storage.folder.absence import AbsenceCheck
from thumbtrio.storage.folder.output import OutputTree
from thumbtrio.storage.folder.permissions import TooOpen
from thumbtrio.storage.folder.source import SourceTree

T = TypeVar("T")
Tree = TypeVar("Tree", SourceTree, OutputTree)
Calls = Batcher[Callable[[], Any], Any]

_SIZE_AND_CHANGE_TIME = re.compile(r"(\d+)--?\d+-(-?\d+)").match  # Of an identity.
_PAGE = 1000
_SMALL_FILE = 64 * 1024
_NOT_A_PLAIN_PATH = re.compile(r"\0|(?:^|/)\.{0,2}(?:/|\Z)").search
_CODES = {
    errno.EACCES: Code.PERMISSION_DENIED,
    errno.EPERM: Code.PERMISSION_DENIED,
    errno.ENAMETOOLONG: Code.INVALID_ARGUMENT,
    errno.ENOSPC: Code.RESOURCE_EXHAUSTED,
    errno.EDQUOT: Code.RESOURCE_EXHAUSTED,
}


class _Folder(Storage, Generic[Tree]):
    """Addresses are `root` plus an escaped relative path, so the folder can move."""

    def __init__(self, tree: Tree, root: str, calls: Calls) -> None:
        self._tree: Tree = tree
        self._root = root
        self._calls = calls

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        return await self._read(version, None, max_bytes)

    async def read_range(self, version: Resource, start: int, length: int) -> bytes:
        return await self._read(version, range(start, start + length), length)

    async def _read(self, version: Resource, part: range | None, max_bytes: int) -> bytes:
        path = self._path(version.address)
        if not (parsed := _SIZE_AND_CHANGE_TIME(version.identity)):
            raise self._replaced(path)
        if (size := len(part) if part else int(parsed[1])) > max_bytes:
            raise too_large(max_bytes)
        await self._wait_until_readable(int(parsed[2]))

        def read() -> bytes | None:
            return self._tree.read(path, version.identity, part)

        if (data := await self._call("read", path, read, alone=size > _SMALL_FILE)) is None:
            raise self._replaced(path)
        return data

    async def list(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        root = self._root
        top = "" if prefix == root else self._path(prefix.removesuffix("/")) + "/"
        walk = self._tree.walk(top, lambda path: not enters or enters(root + escape_path(path)))

        def next_page() -> Page:
            objects: list[Resource] = []
            unreadable: dict[str, str] = {}
            while len(objects) < _PAGE and (entries := next(walk, None)):
                folder = root + escape_path(entries.folder)
                names = escape_path("/".join(entries.files)).split("/")  # One call is far quicker.
                objects += [
                    Resource(folder + name, identity, 0, 0, origin)
                    for name, (identity, origin) in zip(names, entries.files.values(), strict=False)
                ]
                for path, error in entries.errors.items():
                    unreadable[root + escape_path(path)] = f"cannot be read: {error.strerror}"
            return Page(objects, unreadable)

        while True:
            page = await self._call("list", top, next_page, alone=True)
            if not page.objects and not page.unreadable:
                return
            yield page

    def _path(self, address: str) -> str:
        path = unescape_path(address.removeprefix(self._root))
        if not address.startswith(self._root) or _NOT_A_PLAIN_PATH(path):
            raise ServiceError(Code.INVALID_ARGUMENT, f"{address} is no file below {self._root}")
        return path

    async def _wait_until_readable(self, changed_ns: int) -> None:
        return

    async def _call(self, verb: str, path: str, work: Callable[[], T], *, alone: bool = False) -> T:
        """Quick calls share a trip to a thread, which costs more than they do."""
        try:
            result: T = await (trio.to_thread.run_sync(work) if alone else self._calls.submit(work))
        except OSError as error:
            problem = f"cannot {verb} {self._tree.root}{path}: {error.strerror}"
            raise ServiceError(_CODES.get(error.errno or 0, Code.UNAVAILABLE), problem) from error
        except TooOpen:
            raise ServiceError(
                Code.FAILED_PRECONDITION,
                f"cannot make {self._tree.root}{path} as private as its source: choose an --out "
                "where you can set permissions, or say who may read thumbnails with --mode",
            ) from None
        return result

    def _replaced(self, path: str) -> ServiceError:
        return ServiceError(Code.NOT_FOUND, f"{self._tree.root}{path} has changed or gone")


class SourceFolder(_Folder[SourceTree]):
    def __init__(self, tree: SourceTree, root: str, calls: Calls, allow_empty: bool) -> None:
        super().__init__(tree, root, calls)
        self._absence = None if allow_empty else AbsenceCheck(tree.root)

    async def stat(self, address: str) -> Resource | None:
        path = self._path(address)
        return await self._call("look at", path, lambda: self._tree.stat(address, path))

    async def confirm_absent(self, address: str, folders: str) -> None:
        if not (absence := self._absence):
            return
        path = "" if address == self._root else self._path(address)
        if doubt := await self._call("look for", path, lambda: absence.doubt(path, folders)):
            folder, reason = doubt
            raise Unmounted(
                self._root + escape_path(folder),
                f"{Path(self._tree.root, folder)} {reason}: is it mounted? Its thumbnails are "
                "kept. If its files were deleted, confirm that with --allow-empty",
            )

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        raise ServiceError(Code.UNIMPLEMENTED, f"cannot write {address}: SOURCE is only read")

    async def delete(self, address: str) -> None:
        raise ServiceError(Code.UNIMPLEMENTED, f"cannot delete {address}: SOURCE is only read")

    async def _wait_until_readable(self, changed_ns: int) -> None:
        """Two writes within one tick of the disk's clock look like one: let the tick pass."""
        tick = 2.0 if changed_ns % 10**9 == 0 else 0.01
        if 0 <= (age := time.time() - changed_ns / 10**9) < tick:
            await trio.sleep(tick - age)


class OutputFolder(_Folder[OutputTree]):
    """Once it has had a marker, every call is UNAVAILABLE while that is missing."""

    async def prepare(self) -> None:
        """Call before writing, and again to start afresh after DELETED. Creates the folder."""
        await self._call("write in", "", self._tree.prepare)

    async def presence(self) -> Presence:
        return await self._call("look at", "", self._tree.marker.presence)

    async def ignores_case(self) -> bool:
        return await self._call("look at", "", self._tree.ignores_case)

    async def stat(self, address: str) -> Resource | None:
        """Under the address of its real spelling. A link, pipe or folder has a blank identity."""
        path = self._path(address)

        def address_of(real: str) -> str:
            return address if real == path else self._root + escape_path(real)

        return await self._call("look at", path, lambda: self._tree.stat(path, address_of))

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        path = self._path(address)
        return await self._call(
            "write", path, lambda: self._tree.write(address, path, data, options)
        )

    async def amend(self, version: Resource, content_type: str, options: WriteOptions) -> Resource:
        path = self._path(version.address)
        amended = await self._call("change", path, lambda: self._tree.amend(version, path, options))
        if not amended:
            raise self._replaced(path)
        return amended

    async def delete(self, address: str) -> None:
        path = self._path(address)
        await self._call("delete", path, lambda: self._tree.delete(path))


@asynccontextmanager
async def open_folder(
    path: Path, root: str, *, allow_empty: bool = False
) -> AsyncIterator[SourceFolder]:
    """Serve SOURCE, at `path`, under the address `root`, which ends in `/`.

    With `allow_empty`, a file that is missing is never taken to have gone with its disk.
    """
    tree = SourceTree(await trio.to_thread.run_sync(os.path.realpath, path))
    async with open_batcher(_run_in_thread, linger=LINGER) as calls:
        yield SourceFolder(tree, root, calls, allow_empty)


@asynccontextmanager
async def open_output_folder(path: Path, root: str) -> AsyncIterator[OutputFolder]:
    """Serve --out likewise. Creates nothing: until `prepare`, a missing folder is an empty one."""
    tree = OutputTree(await trio.to_thread.run_sync(os.path.realpath, path))
    async with open_batcher(_run_in_thread, linger=LINGER) as calls:
        yield OutputFolder(tree, root, calls)


async def _run_in_thread(batch: list[Callable[[], Any]]) -> list[Any]:
    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            return error

    return await run_briefly(lambda: [attempt(work) for work in batch])
