"""What the pipeline needs from rendering. Nothing here imports an image library."""

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, Self

import attrs

from thumbtrio.core.facts import Facts
from thumbtrio.core.settings import Setting, byte_size, duration, integer, setting
from thumbtrio.core.specification import Specification


@attrs.frozen(kw_only=True)
class Limits:
    """What one source may cost. Each is checked before the work that it bounds."""

    source_bytes: int = setting(
        byte_size,
        "Most bytes read of one source. A video, or the like, is read in part and may be larger.",
        default="256MiB",
        variable="MAX_SOURCE_BYTES",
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
        self.check("source_bytes", length, "the file has {:,} bytes")

    def check(self, field: str, amount: int, fact: str) -> None:
        """Raises RenderError if `amount` is over that limit. `fact` is a format string for it."""
        if amount > (limit := getattr(self, field)):
            message = f"{fact.format(amount)}; the limit is {limit:,} ({_flag(field)})"
            raise RenderError(Cause.OVER_LIMIT, message)

    def timed_out(self) -> "RenderError":
        message = f"not done after {self.seconds:g} s ({_flag('seconds')})"
        return RenderError(Cause.TIMED_OUT, message)


def _flag(field: str) -> str:
    return str(attrs.fields_dict(Limits)[field].metadata[Setting].flag)


@attrs.frozen
class Thumbnail:
    """`differs` says that an earlier thumbnail was given for it, and shows something else."""

    data: bytes = attrs.field(repr=False)
    width: int
    height: int
    differs: bool = attrs.field(default=False, repr=False)


class Cause(enum.Enum):
    UNSUPPORTED = "unsupported"
    CORRUPT = "corrupt"
    OVER_LIMIT = "over_limit"
    ENCODE = "encode"
    CRASHED = "crashed"  # This and the next happened while the source was being converted.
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


def listed(specifications: Iterable[Specification]) -> tuple[Specification, ...]:
    """Raises TypeError for anything but specifications in a list, or the like."""
    if isinstance(specifications, Specification):
        raise TypeError("specifications must be a list: write [Specification(...)] for one")
    items = tuple(specifications)
    for item in items:
        if not isinstance(item, Specification):
            raise TypeError(f"specifications must each be a Specification, not {item!r}")
    return items


@attrs.frozen
class Rendered:
    """`facts` is None if the source could not be decoded; `error`, and every result, says why."""

    facts: Facts | None
    results: Sequence[Thumbnail | RenderError]
    error: RenderError | None = None

    @classmethod
    def failed(cls, error: RenderError, count: int) -> Self:
        return cls(None, [error] * count, error)


class BlockSource(Protocol):
    """A source that is read in part."""

    size: int

    async def read(self, blocks: range) -> bytes: ...


class Renderer(Protocol):
    @property
    def limits(self) -> Limits: ...

    async def render(
        self, source: bytes, specifications: Sequence[Specification]
    ) -> Sequence[Thumbnail | RenderError]:
        """One result for each specification, in order, from one decode. Waits for capacity.

        A bad source gives its error as every result; it is not raised.
        """

    async def convert(
        self,
        source: bytes | BlockSource,
        specifications: Sequence[Specification],
        extension: str = "",
        with_facts: bool = True,
        earlier: Mapping[Specification, bytes] | None = None,
    ) -> Rendered:
        """Like `render`, with the source's facts. With no specification, it finds only those.

        `extension` tells formats apart where the content does not. What a read raises is raised.
        Each of the `earlier` thumbnails is compared with its new one.
        """
