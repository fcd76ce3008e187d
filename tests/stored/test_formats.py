"""What any release has stored opens whole, and what a later one stored is refused untouched."""

import json
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import attrs
import pytest

from tests.stored import contents
from tests.stored.contents import HELD, OUT, POLICY, RECORDS, ROOT
from thumbtrio.brokers import DeathReason
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.errors import ServiceError, UsageError
from thumbtrio.mirror.marker import Marker
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.records.digests import summarise
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.storage.folder import MARKER, open_output_folder


@pytest.fixture(params=HELD)
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / request.param))


def as_published(received):
    return [attrs.evolve(event, published_at=None) for event in received.events]


@asynccontextmanager
async def open_bucket_ledger(folder):
    async with open_output_folder(folder, OUT) as storage:
        yield BucketLedger(storage, RECORDS, ROOT)


async def test_a_broker_keeps_its_events_filters_and_dead_letters(stored):
    async with open_sqlite_broker(stored / "queue.db", POLICY) as broker:
        await broker.publish([attrs.evolve(contents.WAITING, resource_id="/out/x"), contents.DEAD])
        async with broker.dead_letters() as letters:
            letter = await letters.receive()
        async with broker.consume("uploads") as stream:
            queued = [as_published(await stream.receive()) for _ in range(2)]
    assert queued == [[contents.WAITING], [contents.DEAD]]
    assert as_published(letter) == [contents.DEAD]
    assert (letter.queue_id, letter.reason) == ("uploads", DeathReason.DELIVERY_LIMIT)


@pytest.mark.parametrize("kept_in", ["sqlite", "bucket"])
async def test_a_ledger_keeps_its_records_and_a_scan_still_knows_them(stored, kept_in):
    in_sqlite = kept_in == "sqlite"
    opening = open_sqlite_ledger(stored / "records.db") if in_sqlite else open_bucket_ledger(stored)
    async with opening as ledger:
        for record in HELD[stored.name]:
            assert await ledger.load(record.source) == record
        listed = {item async for page in ledger.summaries(ROOT) for item in page}
        same_bytes = await ledger.find_content(contents.DIGEST)
    assert listed == {(record.source, summarise(record)) for record in HELD[stored.name]}
    assert same_bytes == [record for record in HELD[stored.name] if record.digest]


async def test_the_marker_keeps_its_settings(stored):
    async with open_output_folder(stored, OUT) as storage:
        marker = await Marker.read(storage, OUT, "the marker")
    assert marker.profile.variants == [contents.VARIANTS[stored.name]]
    assert (marker.source_names, marker.profile.excludes) == ([".."], ["raw/"])
    assert (marker.renderer_version, marker.deployment) == ("verdict", "0123456789abcdef")
    assert (marker.folders[0], marker.unsigned.slots) == ("256x128", ("256x128.jpeg",))


@pytest.mark.parametrize(
    ("name", "open_file"), [("queue.db", open_sqlite_broker), ("records.db", open_sqlite_ledger)]
)
async def test_a_later_database_is_refused_and_left_alone(stored, name, open_file):
    with closing(sqlite3.connect(stored / name)) as connection:
        connection.execute("PRAGMA user_version = 1000")
    before = (stored / name).read_bytes()
    with pytest.raises(ServiceError, match=r"format version 1000.*upgrade thumbtrio"):
        async with open_file(stored / name):
            pass
    assert (stored / name).read_bytes() == before


async def test_one_kind_of_database_is_not_taken_for_the_other(stored):
    with pytest.raises(ServiceError, match="another kind of database"):
        async with open_sqlite_broker(stored / "records.db"):
            pass


async def test_a_later_marker_is_refused(stored):
    (stored / MARKER).write_text(json.dumps({"format": 1000}))
    async with open_output_folder(stored, OUT) as storage:
        with pytest.raises(UsageError, match="upgrade thumbtrio"):
            await Marker.read(storage, OUT, "the marker")
