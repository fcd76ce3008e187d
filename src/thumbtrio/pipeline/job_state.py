"""Where one job stands during a visit."""

import enum
from collections.abc import Sequence

import attrs

from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.observer import Result, Stage
from thumbtrio.records.record import Entry
from thumbtrio.rendering.protocol import Cause, RenderError

_RENDER_STAGES = {Cause.UNSUPPORTED: Stage.UNSUPPORTED_FORMAT, Cause.ENCODE: Stage.ENCODE}


class State(enum.Enum):
    """QUEUED -> UNCHECKED -> DONE or FAILED, by way of NEEDED if a thumbnail must be made.

    A job is UNCHECKED again when its source changes, or, unless it FAILED, its record does.
    """

    QUEUED = enum.auto()  # No visit has taken it up.
    UNCHECKED = enum.auto()
    NEEDED = enum.auto()
    DONE = enum.auto()  # The thumbnail is current, or has gone with its source.
    FAILED = enum.auto()


@attrs.frozen
class JobError:
    """`cause` is set where rendering failed. `repeated` says that the record had it already."""

    stage: Stage
    reason: str
    retryable: bool
    cause: Cause | None = None
    repeated: bool = False
    skipped: bool = False  # The file is no source after all.

    @classmethod
    def of(cls, stage: Stage, error: ServiceError | RenderError) -> "JobError":
        if isinstance(error, RenderError):
            stage = _RENDER_STAGES.get(error.cause, Stage.DECODE)
            return cls(stage, error.message, error.retryable, error.cause)
        if error.code is Code.OUT_OF_RANGE and stage is Stage.DOWNLOAD:
            return cls(Stage.DECODE, error.message, retryable=False, cause=Cause.OVER_LIMIT)
        stage = Stage.CREDENTIAL if error.code is Code.UNAUTHENTICATED else stage
        return cls(stage, error.message, error.retryable)

    @classmethod
    def skipping(cls, reason: str) -> "JobError":
        return cls(Stage.DECODE, reason, False, Cause.UNSUPPORTED, skipped=True)

    @property
    def final(self) -> bool:
        """The source's bytes are the cause, so only new bytes or a new renderer can help."""
        return self.cause is not None and not self.retryable


@attrs.define(eq=False)
class JobState:
    job: Job
    delivered: bool = True  # By the broker, which sends it again unless it is settled.
    state: State = State.QUEUED
    result: Result = Result.UNCHANGED
    error: JobError | None = None
    written: Entry | None = None
    crashes: int = 0  # Of this version of the source, earlier deliveries included.

    def reset(self) -> None:
        self.state, self.error, self.written = State.UNCHECKED, None, None

    def fail(self, error: JobError) -> None:
        self.state, self.error = State.FAILED, error


def in_state(jobs: Sequence[JobState], state: State) -> list[JobState]:
    return [job for job in jobs if job.state is state]


class failing:  # Entered a dozen times for each source, so it is no generator.
    """Lets a ServiceError fail these jobs, and the visit go on for the others."""

    def __init__(self, jobs: Sequence[JobState], stage: Stage) -> None:
        self._jobs, self._stage = jobs, stage

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        if not isinstance(error, ServiceError):
            return False
        for job in self._jobs:
            job.fail(JobError.of(self._stage, error))
        return True
