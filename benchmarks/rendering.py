"""The whole `thumbtrio sync` process against the scripts in rivals.py, at sizes 256 and 512."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import rivals
from benchmarks.harness import CORES, Timing, make_corpus, photos_parser, report, timed, timed_sync

# For each output, the rivals, and how many times as fast as each thumbtrio should be.
TARGETS = {
    ("jpeg", "thumbnail"): {"libvips": 2.2, "libvips_once": 1, "full_decode": 5},
    ("webp", "thumbnail"): {"libvips": 2.2, "libvips_once": 1, "full_decode": 5},
    ("png", "fit"): {"libvips": 2, "libvips_once": 1, "full_decode": 5},
}
NAMES = {
    "thumbtrio": "thumbtrio sync",
    "libvips_once": "libvips, one decode",
    "libvips": "libvips, once per size",
    "full_decode": "full decode per size",
}


def run(method: str, format: str, transform: str, source: Path) -> Timing:
    count = len(list(source.iterdir()))
    with tempfile.TemporaryDirectory() as out:
        if method == "thumbtrio":
            options = "--format", format, "--transform", transform, "--out", out
            timing = timed_sync(source, *options, generated=count)
        else:
            arguments = method, format, transform, str(CORES), source, out, "256", "512"
            timing = timed(sys.executable, "-P", rivals.__file__, *arguments)
        made, wanted = len(list(Path(out).rglob(f"*.{format}"))), 2 * count
    if made != wanted:
        raise SystemExit(f"{method} made {made} of {wanted} thumbnails")
    return timing


def main() -> None:
    parser = photos_parser(__doc__)
    parser.add_argument("--copies", type=int, default=4, help="of each photograph (default: 4)")
    parser.add_argument("--rounds", type=int, default=1, help="the best counts (default: 1)")
    parser.add_argument("--save", type=Path, help="write the rates here, for benchmarks.chart")
    arguments = parser.parse_args()
    rates: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        corpus, warm_up = Path(scratch, "corpus"), Path(scratch, "warm-up")
        count = len(make_corpus(arguments.photos, corpus, arguments.copies))
        make_corpus(list({path.suffix: path for path in arguments.photos}.values()), warm_up, 1)
        for method in ("thumbtrio", "libvips", "full_decode"):
            run(method, "webp", "thumbnail", warm_up)
        print(f"{count} files, {CORES} cores")

        for (format, transform), targets in TARGETS.items():
            rounds = [
                {method: run(method, format, transform, corpus) for method in NAMES}
                for _ in range(arguments.rounds)
            ]
            best = {method: min(timings[method] for timings in rounds) for method in NAMES}
            ours, output = best["thumbtrio"], f"{format}, {transform}"
            rates[output] = {NAMES[method]: count / best[method].wall for method in NAMES}
            busy = f"cores {ours.cpu / ours.wall / CORES:.0%} busy"
            report(f"{output}: sources a second", count / ours.wall, note=busy)
            for method, target in targets.items():
                label, theirs = f"{output}: against {NAMES[method]}", best[method]
                note = f"{theirs.cpu / ours.cpu:.2f} x by CPU time"
                report(label, theirs.wall / ours.wall, "x", at_least=target, note=note)
            if format == "jpeg":
                speed = best["libvips"].wall / ours.wall
                report("sync --format jpeg against libvips, as a floor", speed, "x", at_least=1.5)
    if arguments.save:
        figures = {"files": count, "cores": CORES, "rates": rates}
        arguments.save.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
