"""What the pipeline needs from rendering. Nothing here imports an image library."""

import enum
from collections.abc import Sequence
from typing import Protocol, Self

import attrs

from thumbtrio.core.facts import Facts
from thumbtrio.core.settings import byte_size, duration, integer, setting
from thumbtrio.core.specification import Specification


@attrs.frozen(kw_only=True)
class Limits:
    """What one source may cost. Each is checked before the work that it bounds."""

    source_bytes: int = setting(
        byte_size, "Largest source file.", default="256MiB", variable="MAX_SOURCE_BYTES"
    )
    pixels: int = setting(
        integer(1), "Most pixels in a source.", default="250000000", variable="MAX_DECODED_PIXELS"
    )
    memory_bytes: int = setting(
        byte_size,
        "Peak memory of all conversions together.",
        default="1GiB",
        variable="MAX_TRANSFORM_PEAK_BYTES",
    )
    seconds: float = setting(
        duration(), "Longest conversion of one source.", default="60s", variable="RENDER_TIMEOUT"
    )

    def check_source(self, length: int) -> None:
        """Raises RenderError for a file of `length` bytes that is too large."""
        check_limit(length, self.source_bytes, "the file has {:,} bytes")


@attrs.frozen
class Thumbnail:
    data: bytes = attrs.field(repr=False)
    width: int
    height: int


class Cause(enum.Enum):
    UNSUPPORTED = "unsupported"
    CORRUPT = "corrupt"
    OVER_LIMIT = "over_limit"
    ENCODE = "encode"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    INTERNAL = "internal"  # The fault of the machine or of our code, never the file's.


class RenderError(Exception):
    """A source gave no thumbnail. The message says why, in words for its owner."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def retryable(self) -> bool:
        """A dead or slow process may be the machine's fault rather than the file's."""
        return self.cause in (Cause.CRASHED, Cause.TIMED_OUT, Cause.INTERNAL)


def check_limit(amount: int, limit: int, fact: str) -> None:
    """`fact` is a format string for `amount`."""
    if amount > limit:
        raise RenderError(Cause.OVER_LIMIT, f"{fact.format(amount)}; the limit is {limit:,}")


@attrs.frozen
class Rendered:
    """`facts` is None if the source could not be decoded; `error`, and every result, says why."""

    facts: Facts | None
    results: Sequence[Thumbnail | RenderError]
    error: RenderError | None = None

    @classmethod
    def failed(cls, error: RenderError, count: int) -> Self:
        return cls(None, [error] * count, error)


class Renderer(Protocol):
    @property
    def limits(self) -> Limits: ...

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        """One result for each specification, in order, from one decode. Waits for capacity.

        A bad source gives its error as every result; it is not raised.
        """

    async def convert(self, source: bytes, specifications: Sequence[Specification]) -> Rendered:
        """Like `render`, with the source's facts. With no specification, it finds only those."""
