"""What every fixture holds. `python -m tests.stored.contents FOLDER` writes today's formats there.

When a format gets a new version, add a folder for it. Never rewrite an old one.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import attrs
import trio
from thumbtrio.records.values import Association, Failure

from thumbtrio import Event, FilterGroup, Specification
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.addresses import Resource
from thumbtrio.mirror.marker import Marker
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.storage.folder import open_output_folder

ROOT, OUT = "folder://source/", "folder://out/"
RECORDS = OUT + "records/"
WANTED = Specification(256, 128, "jpeg", "fit", "top_left", 70)
WHEN = datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)
SOURCE = Resource(ROOT + "trips/a%20b.jpg", "1-2-3-4")
THUMBNAIL = Resource(OUT + "256x128/trips/a%20b.jpg.jpeg", "5-6-7-8")
ASSOCIATION = attrs.evolve(
    Association.generated(SOURCE, THUMBNAIL, WANTED), create_time=WHEN.isoformat()
)
# A bucket files this one by hash, as its name is not text.
FAILURE = Failure(Resource(ROOT + "bad%FF.png", "0-1-2-3"), WANTED, "the file is empty", "verdict")
MARKER = Marker([".."], [WANTED], ["raw/"], "verdict", "0123456789abcdef")
DEAD, WAITING = (
    Event("upload", {"name": name, "size": 1.5}, f"/in/{name}", WHEN, None, "somebody")
    for name in ("dead", "waiting")
)
POLICY = attrs.evolve(QueuePolicy().unbounded(), delivery_limit=0)


async def write(folder):
    async with open_sqlite_broker(folder / "queue.db", POLICY) as broker:
        await broker.ensure_queue("uploads", [FilterGroup.below("upload", "/in/")])
        await broker.publish([DEAD])
        async with broker.consume("uploads") as stream:
            await stream.settle(nacks=[(await stream.receive()).tag])
        await broker.publish([WAITING])
    (folder / "queue.db.lock").unlink()
    async with (
        open_sqlite_ledger(folder / "records.db") as local,
        open_output_folder(folder, OUT) as storage,
    ):
        await storage.prepare()
        await MARKER.write(storage, OUT)
        for ledger in local, BucketLedger(storage, RECORDS, ROOT):
            await ledger.add(ASSOCIATION)
            await ledger.add_failure(FAILURE)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    trio.run(write, Path(sys.argv[1]))
