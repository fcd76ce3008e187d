"""What one run of `sync` has done, counted as it happens."""

import attrs

from thumbtrio.core.addresses import Resource
from thumbtrio.mirror.changes import Notice
from thumbtrio.pipeline.fingerprints import Fingerprints
from thumbtrio.pipeline.index import SourceState
from thumbtrio.pipeline.observer import Observer, Report, Result
from thumbtrio.pipeline.reconcile import ScanCounts
from thumbtrio.pipeline.scan import Leftover
from thumbtrio.records.digests import address_digest, request_digest

_GIVEN_UP = "it was given up on: see the workers' logs or --verbose, and the dead letters"
_COUNTED = Result.GENERATED, Result.REUSED, Result.REMOVED, Result.UNCHANGED, Result.SKIPPED


class RunCounts(Observer):
    """Each source has one result: its latest, though finding it unchanged adds nothing."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        self.newly_failed: set[str] = set()
        self.thumbnails_removed = 0
        self.unanswered = Fingerprints()  # Sources that a scan asked for, with no result yet.
        self.asked_versions = Fingerprints()
        self.untouched = 0  # Sources that a scan found current.
        self._results = {result: Fingerprints() for result in _COUNTED}
        self._has_results = False

    def count(self, result: Result) -> int:
        return self._results[result].size + self.untouched * (result is Result.UNCHANGED)

    def note(self, source: str, result: Result, reason: str = "") -> None:
        digest, self._has_results = address_digest(source), True
        if digest in self.unanswered:
            self.unanswered.remove(digest)
        if earlier := self._result_of(digest):
            if result is Result.UNCHANGED:
                return
            self._results[earlier].remove(digest)
        if result in self._results:
            self.failures.pop(source, None)
            self._results[result].add(digest)
        else:
            self.failures[source] = reason

    def found_current(self, source: str) -> None:
        """Work that an earlier run left queued may have made it so, and has then been counted."""
        if not self._has_results:
            self.untouched += 1
        elif not self._result_of(address_digest(source)):
            self.failures.pop(source, None)
            self.untouched += 1

    def source_ended(self, report: Report) -> None:
        self.note(report.source, report.result, report.reason)

    def sweep_ended(self, report: Report) -> None:
        self.note(report.source, report.result, report.reason)

    async def hear(self, notice: Notice) -> None:
        """In a fleet, this is the only word of what other processes do."""
        self.thumbnails_removed += notice.removed
        if notice.result is Result.FAILED:
            self.newly_failed.add(notice.source)
        elif notice.result is not Result.REMOVED or notice.removed:
            self.note(notice.source, notice.result)

    def _result_of(self, digest: bytes) -> Result | None:
        return next(
            (result for result, sources in self._results.items() if digest in sources), None
        )


@attrs.define
class FirstScan(ScanCounts):
    run: RunCounts = attrs.field(kw_only=True)
    passed_over: int = 0  # Skipped, with no need of a visit.

    def found(self, source: Resource, state: SourceState, asked: bool, kept: int) -> None:
        if asked:
            self.run.unanswered.add(address_digest(source.address))
            self.run.asked_versions.add(_version_digest(source))
        elif state is SourceState.CURRENT:
            self.run.found_current(source.address)
        elif state is not SourceState.REFUSED:
            self.passed_over += 1

    def found_leftover(self, leftover: Leftover) -> None:
        if leftover.thumbnails:
            self.run.unanswered.add(address_digest(leftover.source))


@attrs.define
class Audit(ScanCounts):
    """A second scan, which learns how the work went where the run did not see it end."""

    run: RunCounts = attrs.field(kw_only=True)

    def found(self, source: Resource, state: SourceState, asked: bool, kept: int) -> None:
        if _version_digest(source) not in self.run.asked_versions:
            return  # What has changed since is for the next run.
        if state in (SourceState.CURRENT, SourceState.UNTIDY):
            self.run.note(source.address, Result.UNCHANGED)
        elif state is SourceState.NO_PICTURE:
            self.run.note(source.address, Result.SKIPPED)
        elif source.address not in self.run.failures:
            self.run.note(source.address, Result.FAILED, _GIVEN_UP)

    def found_leftover(self, leftover: Leftover) -> None:
        if address_digest(leftover.source) in self.run.unanswered:
            self.run.note(leftover.source, Result.FAILED, _GIVEN_UP)


def _version_digest(source: Resource) -> bytes:
    return request_digest(source.address, source.identity, "", None)
