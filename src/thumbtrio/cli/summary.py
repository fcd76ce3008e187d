"""Prints what a run has done."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import click

from thumbtrio.core.addresses import unescape_path
from thumbtrio.core.logs import printable
from thumbtrio.mirror.results import FailedSource, Status, SyncResult

_EXTENSIONS_SHOWN = 3


def print_summary(
    counts: Mapping[str, int],
    failures: Sequence[FailedSource],
    *,
    as_json: bool,
    failed: int | None = None,
    more: Mapping[str, object] | None = None,
    note: str = "",
) -> None:
    """Each failure, then one line. JSON has `more`, and text the `note`."""
    counts = {**counts, "failed": len(failures) if failed is None else failed}
    if as_json:
        listed = [{"source": failure.source, "reason": failure.reason} for failure in failures]
        click.echo(json.dumps({**counts, **(more or {}), "failures": listed}))
        return
    for failure in failures:
        click.echo(printable(f"failed: {failure.source}: {failure.reason}"))
    click.echo(printable(", ".join(f"{count:,} {name}" for name, count in counts.items()) + note))


def print_sync(result: SyncResult, ending: str, *, as_json: bool, quiet: bool) -> None:
    failures = [failure for failure in result.failures if failure.new or not quiet]
    changes = result.generated, result.reused, result.removed, result.thumbnails_removed
    if failures or any(changes) or not quiet:
        names = ["generated", *["reused"] * (as_json or result.reused > 0)]
        counts = {
            name: getattr(result, name) for name in [*names, "unchanged", "removed", "skipped"]
        }
        more = {name: getattr(result, name) for name in ("thumbnails_removed", "thumbnails_kept")}
        removed = [f"thumbnails removed: {result.thumbnails_removed:,}"] * bool(changes[-1])
        note = ending + _notes(result, removed)
        print_summary(counts, failures, as_json=as_json, failed=result.failed, more=more, note=note)
    for warning in result.warnings:
        warn(warning)


def warn(warning: str) -> None:
    click.echo(printable(f"warning: {warning}"), err=True)


def print_status(status: Status, *, as_json: bool, quiet: bool) -> None:
    if quiet and not (status.failures or status.pending or status.outdated or status.orphans):
        return
    for path in () if as_json else status.orphans:
        click.echo(printable(f"orphan: {path}"))
    counts = {name: getattr(status, name) for name in ("current", "pending", "outdated", "skipped")}
    more = {"thumbnails_kept": status.thumbnails_kept, "orphans": status.orphans}
    orphans = (
        f"orphans, with no record and no source: {len(status.orphans):,} (--prune removes them)"
    )
    note = _notes(status, [orphans] * bool(status.orphans))
    print_summary(counts, status.failures, as_json=as_json, more=more, note=note)


def _notes(result: SyncResult | Status, notes: list[str]) -> str:
    if kept := result.thumbnails_kept:
        notes.append(
            f"thumbnails kept, though no longer asked for: {kept:,} (--prune removes them)"
        )
    if most := Counter(result.skipped_extensions).most_common(_EXTENSIONS_SHOWN):
        named = (
            f"{n:,} " + (f".{unescape_path(e)}" if e else "with no extension") for e, n in most
        )
        notes.append(f"skipped most: {', '.join(named)}")
    return "".join(f"; {note}" for note in notes)
