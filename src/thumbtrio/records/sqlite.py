"""The Ledger in a SQLite file."""

import itertools
import sqlite3
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from operator import itemgetter
from pathlib import Path

import orjson

from thumbtrio.core.addresses import canonical
from thumbtrio.core.errors import ServiceError
from thumbtrio.records import Ledger
from thumbtrio.records.digests import summarise
from thumbtrio.records.encoding import VERSION, decode, decode_version_1, encode, filed_under
from thumbtrio.records.record import Entry, Record, merged
from thumbtrio.runtime.database import Database, Schema, open_database

_PAGE = 2000
_SAME_CONTENT = 4
_TABLES = [
    # An id is never used twice, so saving deletes only the rows that were loaded.
    """CREATE TABLE IF NOT EXISTS sources (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        source TEXT NOT NULL, summary BLOB NOT NULL, digest BLOB, body BLOB NOT NULL
    )""",
    # A scan reads only this index, and never the much larger bodies.
    "CREATE INDEX IF NOT EXISTS summaries ON sources (source, summary)",
    "CREATE INDEX IF NOT EXISTS contents ON sources (digest)",
]


class SqliteLedger(Ledger):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self, source: str) -> Record:
        source = canonical(source)
        query = "SELECT body, id FROM sources WHERE source = ?"
        rows = await self._database.run(lambda db: db.execute(query, (source,)).fetchall())
        return merged(source, filed_under(source, itertools.starmap(decode, rows)))

    async def load_many(self, sources: Sequence[str]) -> Sequence[Record]:
        query = (
            "SELECT source, body, id FROM sources WHERE source IN (SELECT value FROM json_each(?))"
        )
        listed, parts = orjson.dumps(sources).decode(), defaultdict(list)
        rows = await self._database.run(lambda db: db.execute(query, (listed,)).fetchall())
        for source, body, number in rows:
            parts[source].append(decode(body, number))
        return [merged(source, filed_under(source, parts[source])) for source in sources]

    async def save(self, before: Record, after: Record) -> Mapping[Entry, ServiceError]:
        def replace(connection: sqlite3.Connection) -> None:
            connection.executemany("DELETE FROM sources WHERE id = ?", zip(before.parts))
            _insert(connection, after)

        await self._database.run(replace)
        return {}

    async def find_content(self, digest: str) -> Sequence[Record]:
        query = "SELECT body, id FROM sources WHERE digest = ? ORDER BY id DESC LIMIT ?"
        wanted = _short(digest), _SAME_CONTENT
        rows = await self._database.run(lambda db: db.execute(query, wanted).fetchall())
        return [record for row in rows if (record := decode(*row)).digest == digest]

    async def summaries(self, prefix: str) -> AsyncGenerator[Sequence[tuple[str, bytes]], None]:
        after = (prefix, b"")

        def next_page(connection: sqlite3.Connection) -> list[tuple[str, bytes]]:
            return connection.execute(
                "SELECT source, summary FROM sources WHERE (source, summary) > (?, ?)"
                " AND source < ? ORDER BY source, summary LIMIT ?",
                (*after, prefix + "\U0010ffff", _PAGE),
            ).fetchall()

        while page := await self._database.run(next_page):
            yield page
            after = page[-1]


def _insert(connection: sqlite3.Connection, record: Record) -> None:
    if not record.empty:
        digest = _short(record.digest) if record.facts else None
        connection.execute(
            "INSERT INTO sources (source, summary, digest, body) VALUES (?, ?, ?, ?)",
            (record.source, summarise(record), digest, encode(record)),
        )


def _short(digest: str) -> bytes:
    return bytes.fromhex(digest[:16])


def _migrate_some(connection: sqlite3.Connection) -> bool:
    """Move a page of sources out of version 1's table. False once none is left."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'records'").fetchone():
        return False
    for statement in _TABLES:
        connection.execute(statement)
    first = "SELECT source FROM records ORDER BY source LIMIT ?"
    [last] = connection.execute(f"SELECT max(source) FROM ({first})", (_PAGE,)).fetchone()
    if last is None:
        connection.execute("DROP TABLE records")
        return False
    query = "SELECT source, body FROM records WHERE source <= ? ORDER BY source"
    rows = connection.execute(query, (last,)).fetchall()
    for source, group in itertools.groupby(rows, itemgetter(0)):
        parts = filed_under(source, (decode_version_1(body, None) for _, body in group))
        _insert(connection, merged(source, parts))
    connection.execute("DELETE FROM records WHERE source <= ?", (last,))
    return True


_SCHEMA = Schema(
    application_id=0x7474_4C47,
    version=VERSION,
    statements=_TABLES,
    rebuild_advice="Delete the state folder and run again: the thumbnails will be made afresh.",
    migrate_some=_migrate_some,
    old_table="records",
)


@asynccontextmanager
async def open_sqlite_ledger(
    path: Path | None, *, read_only: bool = False
) -> AsyncIterator[SqliteLedger]:
    """With no path, the ledger is in memory and runs on virtual time."""
    # A power cut may lose the last records. The next scan then makes those thumbnails again.
    async with open_database(path, _SCHEMA, sync_to_disk=False, read_only=read_only) as database:
        yield SqliteLedger(database)
