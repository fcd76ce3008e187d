"""What a run has done: counted as it goes, and printed at its end."""

import json
import logging
from collections.abc import Mapping
from contextlib import aclosing, suppress

import attrs
import click
import trio
import trio_util
from xxhash import xxh3_64_digest

from thumbtrio.core.errors import ServiceError
from thumbtrio.core.logs import log_to_terminal, printable
from thumbtrio.mirror.places import Place
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.pipeline.observer import Observer, Report, Result
from thumbtrio.pipeline.scan import ScanCounts, Scanner


class DistinctSources:
    def __init__(self) -> None:
        self._seen = Fingerprints()
        self.count = 0

    def __contains__(self, address: str) -> bool:
        return xxh3_64_digest(address.encode()) in self._seen

    def add(self, address: str) -> None:
        if address not in self:
            self._seen.add(xxh3_64_digest(address.encode()))
            self.count += 1


class RunCounts(Observer):
    def __init__(self) -> None:
        self.visited = DistinctSources()
        self.generated = DistinctSources()
        self.removed = DistinctSources()
        # The ledger has these too, unless it is the ledger that failed.
        self.mishaps: dict[tuple[str, str], str] = {}
        self.given_up: dict[str, str] = {}  # Still without thumbnails at the end of a run.

    def job_ended(self, report: Report) -> None:
        self.visited.add(report.source)
        if report.result is Result.GENERATED:
            self.generated.add(report.source)
        self._note_mishap(report)

    def sweep_ended(self, report: Report) -> None:
        if report.result is Result.REMOVED:
            self.removed.add(report.source)
        self._note_mishap(report)

    def _note_mishap(self, report: Report) -> None:
        if report.reason:
            self.mishaps[report.source, report.destination] = report.reason
        else:
            self.mishaps.pop((report.source, report.destination), None)


@attrs.frozen
class Summary:
    """`counts` are of sources. `failures` gives a reason for each failed address."""

    source: Place
    counts: Mapping[str, int]
    failures: Mapping[str, str]

    def print(self, *, as_json: bool, note: str = "") -> None:
        counts = {**self.counts, "failed": len(self.failures)}
        failures = [
            (self.source.show(address), why) for address, why in sorted(self.failures.items())
        ]
        if as_json:
            listed = [{"source": name, "reason": reason} for name, reason in failures]
            click.echo(json.dumps({**counts, "failures": listed}))
            return
        for name, reason in failures:
            click.echo(printable(f"failed: {name}: {reason}"))
        click.echo(", ".join(f"{count:,} {name}" for name, count in counts.items()) + note)


async def recorded_failures(scanner: Scanner, root: str) -> dict[str, str]:
    failures: dict[str, str] = {}
    async with aclosing(scanner.ledger.seals(root)) as pages:
        async for seals in pages:
            for source in dict.fromkeys(source for source, _, _, failed in seals if failed):
                if recorded := await scanner.ledger.find_failures(source):
                    failures[source] = "; ".join(dict.fromkeys(f.reason for f in recorded))
    return failures


async def summarise_run(
    source: Place, scanner: Scanner, census: ScanCounts, tally: RunCounts, finished: bool
) -> Summary:
    failures = tally.given_up | {address: why for (address, _), why in tally.mishaps.items()}
    if failures or census.failure_records:
        failures |= await recorded_failures(scanner, source.root)
    generated = tally.generated.count - sum(address in tally.generated for address in failures)
    sources = census.current + census.refused + census.pending
    unchanged = max(0, sources - generated - len(failures)) if finished else census.current
    counts = {
        "generated": generated,
        "unchanged": unchanged,
        "removed": tally.removed.count,
        "skipped": census.skipped,
    }
    return Summary(source, counts, failures | census.unreadable)


async def show_progress(scanner: Scanner, root: str, census: ScanCounts, tally: RunCounts) -> None:
    """Draws a bar on stderr until cancelled."""
    await trio.sleep(0.3)  # A run that is over by then needs no bar, nor its import.
    from tqdm import tqdm

    async def count_files() -> None:
        total = 0
        with suppress(ServiceError):  # The scan meets the same error, and reports it.
            async with aclosing(scanner.list_sources(root)) as pages:
                async for page in pages:
                    total += len(page.objects)
            bar.total = total

    with tqdm(unit=" files", leave=False, dynamic_ncols=True) as bar:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(count_files)
            async for _ in trio_util.periodic(0.1):
                bar.update(census.files - census.pending + tally.visited.count - bar.n)


def start_logging(source: Place, level: int) -> None:
    """The log names sources as the user knows them."""

    def show_paths(record: logging.LogRecord) -> bool:
        if isinstance(record.args, tuple):
            record.args = tuple(
                source.show(arg) if isinstance(arg, str) and arg.startswith(source.root) else arg
                for arg in record.args
            )
        return True

    log_to_terminal(level)
    logging.root.handlers[0].addFilter(show_paths)
