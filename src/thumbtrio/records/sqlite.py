"""The Ledger in a SQLite file."""

import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import orjson

from thumbtrio.core.addresses import canonical
from thumbtrio.core.errors import ServiceError
from thumbtrio.records.values import Association, Failure, RecordDigest
from thumbtrio.runtime.database import Database, Schema, open_database

_SCHEMA = Schema(
    application_id=0x7474_4C47,
    version=1,
    statements=[
        """CREATE TABLE records (
            source TEXT NOT NULL, request BLOB NOT NULL, result BLOB NOT NULL,
            failed INTEGER NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL
        )""",
        # A scan reads only this index, and never the much larger bodies.
        "CREATE INDEX seals ON records (source, request, result, failed)",
    ],
    rebuild_advice="Delete the state folder and run again: the thumbnails will be made afresh.",
)
_PAGE = 2000


class SqliteLedger:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, target: str) -> Sequence[Association]:
        source = canonical(target)
        return [Association.from_stored(source, *row) for row in await self._find(source, False)]

    async def add(self, association: Association) -> None:
        await self._put(association)

    async def remove(self, associations: Sequence[Association]) -> Sequence[ServiceError | None]:
        await self._delete([(entry.target.address, entry.key) for entry in associations])
        return [None] * len(associations)

    async def find_failures(self, source: str) -> Sequence[Failure]:
        return [Failure.from_stored(value) for _, value in await self._find(source, True)]

    async def add_failure(self, failure: Failure) -> None:
        await self._put(failure)

    async def remove_failures(self, failures: Sequence[Failure]) -> None:
        await self._delete([(failure.source.address, failure.key) for failure in failures])

    async def seals(self, prefix: str) -> AsyncGenerator[Sequence[RecordDigest], None]:
        after = (prefix, b"", b"")

        def next_page(connection: sqlite3.Connection) -> list[RecordDigest]:
            return connection.execute(
                "SELECT source, request, result, failed FROM records"
                " WHERE (source, request, result) > (?, ?, ?) AND source < ?"
                " ORDER BY source, request, result LIMIT ?",
                (*after, prefix + "\U0010ffff", _PAGE),
            ).fetchall()

        while page := await self._database.run(next_page):
            yield page
            after = page[-1][:3]

    async def _find(self, source: str, failed: bool) -> list[tuple[str, Any]]:
        query = "SELECT key, body FROM records WHERE source = ? AND failed = ?"
        rows = await self._database.run(lambda db: db.execute(query, (source, failed)).fetchall())
        return [(key, orjson.loads(body)) for key, body in rows]

    async def _put(self, record: Association | Failure) -> None:
        seal, key, body = record.seal(), record.key, orjson.dumps(record.to_stored())

        def put(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM records WHERE source = ? AND key = ?", (seal[0], key))
            connection.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", (*seal, key, body))

        await self._database.run(put)

    async def _delete(self, keys: list[tuple[str, str]]) -> None:
        statement = "DELETE FROM records WHERE source = ? AND key = ?"
        await self._database.run(lambda db: db.executemany(statement, keys).close())


@asynccontextmanager
async def open_sqlite_ledger(path: Path | None) -> AsyncIterator[SqliteLedger]:
    """With no path, the ledger is in memory and runs on virtual time."""
    # A power cut may lose the last records. The next scan then makes those thumbnails again.
    async with open_database(path, _SCHEMA, sync_to_disk=False) as database:
        yield SqliteLedger(database)
