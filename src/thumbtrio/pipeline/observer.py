"""How the pipeline tells progress bars, metrics and traces what it does."""

import enum
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import attrs


class Result(enum.Enum):
    """Of several jobs that went well, the first listed stands for their source."""

    GENERATED = enum.auto()
    REUSED = enum.auto()
    REMOVED = enum.auto()
    UNCHANGED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()
    WILL_RETRY = enum.auto()


class Stage(enum.Enum):
    """Where a job failed. The values are the reference's failure classes."""

    VALIDATION = "validation"
    CREDENTIAL = "credential"
    DOWNLOAD = "download"
    UNSUPPORTED_FORMAT = "unsupported_format"
    DECODE = "decode"
    ENCODE = "encode"
    UPLOAD = "upload"
    ASSOCIATE = "associate"


@attrs.frozen
class Report:
    """How a job, a source or a sweep ended. A failure has a reason, and a job's a stage too."""

    source: str
    result: Result
    stage: Stage | None = None
    reason: str = ""
    seconds: float = 0.0


class Observer:
    """Does nothing. Override what you need; no method may raise."""

    def span(
        self, name: str, parent: Mapping[str, Any] | None = None
    ) -> AbstractContextManager[Any]:
        """`parent` is an event's message, which may hold a W3C trace context."""
        return nullcontext()

    def trace_context(self) -> Mapping[str, str]:
        """The current span, as fields for an outgoing message."""
        return {}

    def job_ended(self, report: Report) -> None:
        pass

    def source_ended(self, report: Report) -> None:
        """Called after `job_ended`, once for all the jobs of a source in one delivery."""

    def sweep_ended(self, report: Report) -> None:
        """Called when a source lost its thumbnails, or could not be made to."""


UNOBSERVED = Observer()
