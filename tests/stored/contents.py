"""What every fixture holds. `python -m tests.stored.contents FOLDER` writes today's formats there.

When a format gets a new version, add a folder for it. Never rewrite an old one.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import attrs
import trio

from thumbtrio import Event, FilterGroup, Specification
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.addresses import Resource
from thumbtrio.core.facts import Facts
from thumbtrio.core.variant import Variant
from thumbtrio.mirror.marker import Marker
from thumbtrio.mirror.profile import Profile
from thumbtrio.pipeline.policy import Unsigned
from thumbtrio.records.bucket import BucketLedger
from thumbtrio.records.record import Entry, Failure, Record
from thumbtrio.records.sqlite import open_sqlite_ledger
from thumbtrio.storage.folder import open_output_folder

ROOT, OUT = "folder://source/", "folder://out/"
RECORDS = OUT + "records/"
WHEN = datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)
DEAD, WAITING = (
    Event("upload", {"name": name, "size": 1.5}, f"/in/{name}", WHEN, None, "somebody")
    for name in ("dead", "waiting")
)
POLICY = attrs.evolve(QueuePolicy().unbounded(), delivery_limit=0)

LOOK = Specification(256, 128, "jpeg", "fit", "top_left", 70)
GOOD = ROOT + "trips/a%20b.jpg"
BAD = ROOT + "bad%FF.png"  # A bucket files this one by hash, as its name is not text.
SIZED, CARD = Variant(LOOK), Variant(LOOK, "card", 0o640, "max-age=60")
DIGEST = "0123456789abcdef" * 4

VARIANTS = {"version-1": SIZED, "version-2": CARD}
HELD = {
    "version-1": [
        Record(
            GOOD,
            "1-2-3-4",
            entries=(
                Entry(Resource(OUT + "256x128/trips/a%20b.jpg.jpeg", "5-6-7-8"), SIZED, "1-2-3-4"),
            ),
        ),
        Record(
            BAD,
            "0-1-2-3",
            failures=(Failure(SIZED, "0-1-2-3", "the file is empty", refused_by="verdict"),),
        ),
    ],
    "version-2": [
        Record(
            GOOD,
            "1-2-3-4",
            DIGEST,
            Facts("image", 4032, 3024, "1QcSHQRnh493V4dIh4eXh1h4kJUI"),
            "the folders above it",
            (
                Entry(
                    Resource(OUT + "card/trips/a%20b.jpg.jpeg", "5-6-7-8", 1234),
                    *(CARD, "1-2-3-4", "origin", "9f2c41d07be3", 171, 128),
                    sample=f"0+2,907+1:{DIGEST}",
                ),
            ),
        ),
        Record(
            BAD,
            "0-1-2-3",
            failures=(Failure(CARD, "0-1-2-3", "it timed out", "origin", "", False, 2, 1e9),),
        ),
    ],
}
_CARD = {"size": "256x128", "transform": "fit", "crop": "top_left", "mode": "640"}
MARKER = Marker(
    source_names=[".."],
    profile=Profile.from_document(
        {"exclude": "raw/", "format": "jpeg", "quality": 70, "cache-control": "max-age=60"}
        | {"variants": {"card": _CARD}}
    ),
    folders=["256x128", "card"],
    renderer_version="verdict",
    deployment="0123456789abcdef",
    unsigned=Unsigned(("256x128.jpeg",), 1e9),
)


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
            for record in HELD["version-2"]:
                await ledger.save(Record(record.source), record)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    trio.run(write, Path(sys.argv[1]))
