"""What a render process and its parent tell each other.

A source may have taken over the process, so its replies are plain data, and are checked: a line
of JSON, then the thumbnails' bytes.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import Specification
from thumbtrio.rendering.blocks import MAX_REQUEST, count_blocks
from thumbtrio.rendering.formats import KINDS
from thumbtrio.rendering.protocol import Cause, Limits, Rendered, RenderError, Thumbnail

_MAX_MESSAGE = 300
_MAX_SIDE = 2**32


@attrs.frozen
class Job:
    """`length` is the source's. The job may use `memory` bytes.

    A source that is read `in_part` stays with the parent, which is asked for its blocks.
    """

    length: int
    specifications: tuple[Specification, ...]
    limits: Limits
    with_facts: bool
    memory: int
    extension: str = ""
    in_part: bool = False
    earlier: Mapping[Specification, bytes] | None = None

    @property
    def max_header_bytes(self) -> int:
        """Room for an error for the source and for each result, with every character escaped."""
        return 16 * _MAX_MESSAGE * (1 + len(self.specifications))


# The results, or the bytes of memory that the job needs if it was given too few.
Reply = Rendered | int


def pack(reply: Reply | range) -> bytes:
    """A range is a request for those blocks, after which the job goes on."""
    if isinstance(reply, range):
        return b"[%d, %d]\n" % (reply.start, reply.stop)
    if isinstance(reply, int):
        return b"%d\n" % reply
    header = {
        "facts": reply.facts and attrs.astuple(reply.facts),
        "error": reply.error and _describe(reply.error),
        "results": [_describe(result) for result in reply.results],
    }
    files = (result.data for result in reply.results if isinstance(result, Thumbnail))
    return b"".join((json.dumps(header).encode(), b"\n", *files))


def _describe(result: Thumbnail | RenderError) -> list[Any]:
    if isinstance(result, RenderError):
        return [result.cause.value, result.message[:_MAX_MESSAGE]]
    return [len(result.data), result.width, result.height, *[True] * result.differs]


def unpack(data: bytes, job: Job) -> Reply | range:
    """Raises ValueError for anything but an answer to `job`."""
    start = data.index(b"\n", 0, job.max_header_bytes) + 1
    try:
        header = json.loads(data[:start])
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    match header:
        case int(needed) if job.memory < needed <= job.limits.memory_bytes:
            return needed
        case [int(first), int(stop)] if job.in_part:
            if 0 <= first < stop <= min(first + MAX_REQUEST, count_blocks(job.length)):
                return range(first, stop)
        case {"error": list(error)}:
            return Rendered.failed(_error(error), len(job.specifications))
        case {"facts": facts, "results": list(entries)} if len(entries) == len(job.specifications):
            results: list[Thumbnail | RenderError] = []
            for entry in entries:
                match entry:
                    case [int(length), width, height, *differs] if 0 < length <= len(data) - start:
                        file, start = data[start : start + length], start + length
                        results.append(Thumbnail(file, _side(width), _side(height), bool(differs)))
                    case _:
                        results.append(_error(entry))
            return Rendered(_facts(facts) if job.with_facts else None, results)
    raise ValueError("it does not answer the job")


def _error(value: object) -> RenderError:
    match value:
        case [str(cause), str(message)]:
            return RenderError(Cause(cause), printable(message))
    raise ValueError("it has an invalid result")


def printable(message: str) -> str:
    """A message may quote the source, and ends up in logs and terminals."""
    return "".join(c if c.isprintable() else " " for c in message[:_MAX_MESSAGE])


def _facts(value: object) -> Facts:
    match value:
        case [kind, width, height, str(thumbhash)] if kind in KINDS and re.fullmatch(
            "[A-Za-z0-9+/]{20,36}={0,2}", thumbhash
        ):
            return Facts(kind, _side(width), _side(height), thumbhash)
    raise ValueError("it has invalid facts")


def _side(value: object) -> int:
    if type(value) is int and 0 < value < _MAX_SIDE:
        return value
    raise ValueError("it has an invalid size")
