"""A SQLite file for Trio: work runs off the event loop, and concurrent calls share a commit."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import attrs
import trio

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.runtime.batching import Batcher, open_batcher
from thumbtrio.runtime.threads import LINGER, run_briefly

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], Any]

_OLDEST_SQLITE = (3, 35)  # For RETURNING.


@attrs.frozen
class Schema:
    """The tables of one kind of file. `application_id` tells the kinds apart.

    While the file has `old_table`, `migrate_some` is called, each time in a transaction of its own,
    until it returns False. So a migration that was killed carries on where it stopped.
    """

    application_id: int
    version: int
    statements: Sequence[str]
    rebuild_advice: str
    migrate_some: Callable[[sqlite3.Connection], bool] = lambda connection: False
    old_table: str = ""


class Database:
    def __init__(self, batcher: Batcher[tuple[Work, bool], Any]) -> None:
        self._batcher = batcher

    async def run(self, work: Callable[[sqlite3.Connection], T], *, sync: bool = True) -> T:
        """Run `work` in a transaction, and return once that is committed.

        Calls run one at a time, in order. The transaction is shared: `work` may raise
        ServiceError only before it has written. Any other error rolls back every call in it.
        Work that a power cut may safely undo can decline to `sync`, and so not wait for the disk.
        """
        result: T = await self._batcher.submit((work, sync))
        return result


@asynccontextmanager
async def open_database(
    path: Path | None, schema: Schema, *, sync_to_disk: bool = True, read_only: bool = False
) -> AsyncIterator[Database]:
    """Open or create the file. Raises ServiceError if it is damaged, foreign or too new.

    A commit survives a killed process, and with `sync_to_disk` a power cut too. With no path the
    database is in memory and uses no thread, so it runs on virtual time. With `read_only`, a file
    of an earlier version is left as it is, and a temporary copy is migrated.
    """

    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ServiceError(
            Code.FAILED_PRECONDITION,
            f"this Python has SQLite {sqlite3.sqlite_version}, and thumbtrio needs 3.35 or later. "
            "The Pythons that uv installs have it",
        )
    # While a commit waits for the disk, the loop has the GIL to itself and other work to do.
    in_thread = trio.to_thread.run_sync if sync_to_disk else run_briefly
    linger = LINGER if path and not sync_to_disk else 0

    async def call(function: Callable[[], T]) -> T:
        try:
            return await in_thread(function) if path else function()
        except sqlite3.Error as error:
            raise _explain(error, path, schema) from error

    def commit(batch: list[tuple[Work, bool]]) -> list[Any]:
        if sync_to_disk:
            _set_sync(connection, any(sync for _, sync in batch))
        return _commit_together(connection, [work for work, _ in batch])

    async def run_batch(batch: list[tuple[Work, bool]]) -> list[Any]:
        return await call(lambda: commit(batch))

    def migrate_some() -> bool:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(f"PRAGMA user_version = {schema.version}")
            return schema.migrate_some(connection)

    with ExitStack() as stack:
        connection = await call(lambda: _connect(path, schema, sync_to_disk))
        stack.callback(connection.close)
        if await call(lambda: _has_table(connection, schema.old_table)):
            if read_only:
                connection = await call(lambda: _temporary_copy(connection))
                stack.callback(connection.close)
            while await call(migrate_some):
                pass
        async with open_batcher(run_batch, max_size=1024, linger=linger) as batcher:
            yield Database(batcher)


def _connect(path: Path | None, schema: Schema, sync_to_disk: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path or ":memory:", timeout=30, isolation_level=None, check_same_thread=False
    )
    try:
        if _is_blank(connection, path, schema):
            connection.execute("PRAGMA journal_mode = WAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if _is_blank(connection, path, schema):  # Another process may have been first.
                    for statement in schema.statements:
                        connection.execute(statement)
                    connection.execute(f"PRAGMA application_id = {schema.application_id}")
                    connection.execute(f"PRAGMA user_version = {schema.version}")
        _set_sync(connection, sync_to_disk)
    except BaseException:
        connection.close()
        raise
    return connection


def _has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(
        connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall()
    )


def _temporary_copy(connection: sqlite3.Connection) -> sqlite3.Connection:
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    connection.backup(copy)
    return copy


def _set_sync(connection: sqlite3.Connection, sync: bool) -> None:
    connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")


def _is_blank(connection: sqlite3.Connection, path: Path | None, schema: Schema) -> bool:
    kind, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and kind != schema.application_id:
        raise ServiceError(Code.FAILED_PRECONDITION, f"{path} is another kind of database")
    if version > schema.version:
        raise ServiceError(
            Code.FAILED_PRECONDITION,
            f"{path} has format version {version}, but this release reads up to "
            f"{schema.version}: upgrade thumbtrio",
        )
    return not tables


def _commit_together(connection: sqlite3.Connection, batch: list[Work]) -> list[Any]:
    results = []
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for work in batch:
            try:
                results.append(work(connection))
            except ServiceError as refusal:
                results.append(refusal)
    return results


def _explain(error: sqlite3.Error, path: Path | None, schema: Schema) -> ServiceError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return ServiceError(Code.DATA_LOSS, f"{path} is damaged ({error}). {schema.rebuild_advice}")
    if name == "SQLITE_IOERR_SHMSIZE":  # It could not grow the index of its log.
        return ServiceError(Code.UNAVAILABLE, f"{path}: the disk is full")
    return ServiceError(Code.UNAVAILABLE, f"{path}: {error}")
