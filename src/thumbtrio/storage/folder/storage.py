"""The Storage protocol over a Tree: addresses, errors, and staying off the event loop."""

import errno
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import trio

from thumbtrio.core.addresses import Resource, escape_path, unescape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.batching import Batcher, open_batcher
from thumbtrio.runtime.threads import LINGER, run_briefly
from thumbtrio.storage import PLAIN, Page, Storage, WriteOptions, too_large
from thumbtrio.storage.folder.tree import MARKER as MARKER
from thumbtrio.storage.folder.tree import Tree, identity

T = TypeVar("T")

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


class FolderStorage(Storage):
    """Addresses are `root` plus an escaped relative path, so the folder can move."""

    def __init__(
        self, tree: Tree, root: str, calls: Batcher[Callable[[], Any], Any], allow_empty: bool
    ) -> None:
        self._tree = tree
        self._root = root
        self._calls = calls
        self._allow_empty = allow_empty

    async def stat(self, address: str) -> Resource | None:
        path = self._path(address)

        def look() -> Resource | None:
            if found := self._tree.find(path):
                return Resource(address, identity(found[1]), found[1].st_size)
            self._confirm_mounted()
            return None

        return await self._call("look at", path, look)

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        path = self._path(version.address)
        size = int(size_text) if (size_text := version.identity.partition("-")[0]).isdigit() else 0
        if size > max_bytes:
            raise too_large(max_bytes)

        def read() -> bytes | None:
            return self._tree.read(path, version.identity)

        data = await self._call("read", path, read, alone=size > _SMALL_FILE)
        if data is None:
            raise ServiceError(Code.NOT_FOUND, f"{self._tree.root}{path} has changed or gone")
        return data

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        path = self._path(address)
        status = await self._call("write", path, lambda: self._tree.write(path, data))
        return Resource(address, identity(status), status.st_size)

    async def delete(self, address: str) -> None:
        path = self._path(address)

        def delete() -> None:
            self._confirm_mounted()
            self._tree.delete(path)

        await self._call("delete", path, delete)

    async def prepare_to_write(self) -> None:
        """Call once before writing. Removes the temporary files of any killed process."""
        await self._call("write in", "", self._tree.clear_scratch)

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
                objects += [Resource(folder + escape_path(n), i) for n, i in entries.files.items()]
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

    def _confirm_mounted(self) -> None:
        """A file is surely absent only if the folder itself is surely there."""
        if not self._tree.holds_any_file() and not self._allow_empty:
            raise ServiceError(Code.UNAVAILABLE, f"{self._tree.root} is empty: is it mounted?")

    async def _call(self, verb: str, path: str, work: Callable[[], T], *, alone: bool = False) -> T:
        """Quick calls share a trip to a thread, which costs more than they do."""
        try:
            result: T = await (trio.to_thread.run_sync(work) if alone else self._calls.submit(work))
        except OSError as error:
            problem = f"cannot {verb} {self._tree.root}{path}: {error.strerror}"
            raise ServiceError(_CODES.get(error.errno or 0, Code.UNAVAILABLE), problem) from error
        return result


@asynccontextmanager
async def open_folder(
    path: Path, root: str, *, allow_empty: bool = False
) -> AsyncIterator[FolderStorage]:
    """Serve the folder at `path` under the address `root`, which ends in `/`.

    Unless `allow_empty` is set, a folder without a single file is taken for an unmounted disk,
    and nothing in it is reported as absent.
    """
    tree = Tree(await trio.to_thread.run_sync(os.path.realpath, path))
    async with open_batcher(_run_in_thread, linger=LINGER) as calls:
        yield FolderStorage(tree, root, calls, allow_empty)


async def _run_in_thread(batch: list[Callable[[], Any]]) -> list[Any]:
    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            return error

    return await run_briefly(lambda: [attempt(work) for work in batch])
