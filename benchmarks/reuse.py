"""No work twice: `sync` after changes that keep every file's bytes, and what knowing them costs.

Needs GNU cp, and room for two copies of the corpus.
"""

import math
import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from blake3 import blake3

from benchmarks.harness import add_against, make_corpus, photos_parser, report, timed_sync
from benchmarks.outputs import SIZES, least_cpu
from thumbtrio import Limits, Specification
from thumbtrio.rendering.imaging import Conversion

# Only root can give files away, but any chown sets their change time.
OWNER = 4321 if os.getuid() == 0 else os.getuid()
# In this order, each on the whole of `photos`, which holds the thumbnails and the state too.
CHANGES = {
    "chmod -R": ("chmod -R o-rwx photos", ["unchanged"]),
    "chown -R": (f"chown -R {OWNER} photos", ["unchanged"]),
    "cp -al": ("cp -al photos snapshot", ["unchanged"]),
    "restore from backup": (
        "cp -a photos backup && rm -r photos snapshot && mv backup photos",
        ["unchanged"],
    ),
    "folder rename": ("mv photos/album photos/renamed", ["reused", "removed"]),
    "copy of the folder": ("cp -r photos/renamed photos/copy", ["reused", "unchanged"]),
}


def added_milliseconds(photos: Sequence[Path]) -> tuple[float, float]:
    """The mean CPU time of a digest, and of the facts with their ThumbHash."""

    def convert(data: bytes, with_facts: bool) -> None:
        wanted = [Specification(size, size) for size in SIZES]
        facts = Conversion(data, wanted, Limits(), with_facts=with_facts).run().facts
        assert bool(facts and facts.thumbhash) == with_facts

    digests = facts = 0.0
    for data in map(Path.read_bytes, photos):
        digest, plain, full = least_cpu(
            partial(blake3, data), partial(convert, data, False), partial(convert, data, True)
        )
        digests, facts = digests + digest, facts + full - plain
    return digests / len(photos), facts / len(photos)


def main() -> None:
    parser = photos_parser(__doc__)
    parser.add_argument("--sources", type=int, default=1000, help="at least (default: 1000)")
    add_against(parser)
    arguments = parser.parse_args()
    against = arguments.against
    with tempfile.TemporaryDirectory() as scratch:
        photos, warm_up = Path(scratch, "photos"), Path(scratch, "warm-up")
        copies = math.ceil(arguments.sources / len(arguments.photos))
        count = len(make_corpus(arguments.photos, photos / "album", copies))
        make_corpus(arguments.photos, warm_up, 1)
        timed_sync(warm_up)
        if against:
            timed_sync(warm_up, "--out", Path(scratch, "other warm-up"), command=against)
            other = timed_sync(
                photos, "--out", Path(scratch, "other"), generated=count, command=against
            )

        first = timed_sync(photos, generated=count)
        each = first.cpu * 1000 / count
        report(
            f"first run, {count:,} photographs", first.wall, "s", note=f"{each:.1f} ms of CPU each"
        )
        if against:
            note = f"{first.cpu / other.cpu:.2f} x by CPU"
            report("  against the other installation", first.wall / other.wall, "x", note=note)

        for label, (change, results) in CHANGES.items():
            subprocess.run(["sh", "-ec", change], cwd=scratch, check=True)
            os.sync()
            run = timed_sync(photos, generated=0, **dict.fromkeys(results, count))
            note = f"{run.wall:.2f} s; {first.cpu / run.cpu:.1f} x by CPU"
            report(f"{label}: times as fast", first.wall / run.wall, "x", at_least=5, note=note)

    digest, facts = added_milliseconds(arguments.photos)
    share = 100 * (digest + facts) / (each - digest - facts)
    note = f"digest {digest:.2f} ms, facts {facts:.2f} ms"
    report("digest, facts and ThumbHash add to a first run", share, "%", at_most=5, note=note)


if __name__ == "__main__":
    main()
