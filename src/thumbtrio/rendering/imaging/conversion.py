"""One source to all of its thumbnails: read the header, check the limits, decode once."""

import math
import operator
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from PIL import Image

from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import MAX_SIDE, Format, Specification
from thumbtrio.rendering.imaging.decoders import open_decoder
from thumbtrio.rendering.imaging.drawing import draw
from thumbtrio.rendering.imaging.encoders import encode
from thumbtrio.rendering.imaging.geometry import Box, Plan, plan_for, turned
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.thumbhash import GRID, thumbhash
from thumbtrio.rendering.protocol import (
    Cause,
    Limits,
    Rendered,
    RenderError,
    Thumbnail,
    check_limit,
)

# The most that WebP can hold. Only a transform that leaves one side free can exceed it.
MAX_OUTPUT_SIDE = 16383
# The resized, turned, converted and padded copies of a thumbnail, and its encoder's buffers.
_BYTES_PER_OUTPUT_PIXEL = 28
# A busy picture is decoded again, as if for a thumbnail this many times larger.
_CAREFUL = 8 / 3
_OVERVIEW_SIDE = 4 * GRID
_DEFAULT_LIMITS = Limits()


def render(
    source: bytes, specifications: Iterable[Specification], *, limits: Limits = _DEFAULT_LIMITS
) -> list[Thumbnail]:
    """One thumbnail for each specification, in order, from one decode. Raises RenderError.

    Runs in the calling thread, so the time limit is checked only between steps.
    `thumbtrio.rendering.open_render_pool` can also stop a decoder that hangs or crashes.
    """
    thumbnails = []
    for result in Conversion(source, specifications, limits).run().results:
        if isinstance(result, RenderError):
            raise result
        thumbnails.append(result)
    return thumbnails


class _Output(NamedTuple):
    plan: Plan
    format: Format
    quality: int


class Conversion:
    """Construction reads only headers, and says in `memory` how many bytes `run` will need.

    Both raise RenderError for a bad source. A bad specification fails only its own result.
    """

    def __init__(
        self,
        source: bytes,
        specifications: Iterable[Specification],
        limits: Limits,
        *,
        with_facts: bool = False,
    ) -> None:
        self._with_facts = with_facts
        limits.check_source(len(source))
        self._source, self._seconds = bytes(source), limits.seconds
        with _failing_as(Cause.CORRUPT, "damaged image"):
            self._decoder = open_decoder(self._source)
            self._size = width, height = turned(self._decoder.size, self._decoder.orientation)
            if min(self._size) < 1:
                raise ValueError("it has no pixels")
            check_limit(
                width * height, limits.pixels, f"the image is {width}x{height}, {{:,}} pixels"
            )

            self._outputs = [
                _Output(plan_for(self._size, wanted), wanted.format, wanted.quality)
                for wanted in specifications
            ]
            self._plans = {output.plan for output in self._outputs if not _is_absurd(output.plan)}
            overview = min(width, _OVERVIEW_SIDE), min(height, _OVERVIEW_SIDE)
            self._overview = Plan(Box(), overview, overview)
            self._shrink = min(plan.shrink(self._size) for plan in self._plans or [self._overview])
            self._careful_shrink = self._shrink / _CAREFUL
            if self._peak_memory(self._careful_shrink) > limits.memory_bytes:
                self._careful_shrink = self._shrink
            self.memory = self._peak_memory(self._careful_shrink)
        check_limit(self.memory, limits.memory_bytes, "the conversion needs {:,} bytes of memory")

    def run(self) -> Rendered:
        """Call once."""
        deadline = time.monotonic() + self._seconds
        # Keyed by output: a small source is often the same thumbnail at every size.
        results: dict[_Output, Thumbnail | RenderError] = {}
        facts = overview = None
        with _failing_as(Cause.CORRUPT, "damaged image"):
            picture = self._decode() if self._plans or self._with_facts else None
            for plan, image in draw(picture, self._size, self._plans) if picture else ():
                if time.monotonic() > deadline:
                    raise RenderError(Cause.TIMED_OUT, f"not done after {self._seconds:g} s")
                for output in {output for output in self._outputs if output.plan == plan}:
                    results[output] = _encoded(image, output)
                if self._is_overview(plan):
                    overview = image
            if picture and self._with_facts:
                overview = overview or picture.view(Box(), self._overview.size).in_srgb()
                facts = Facts("image", *self._size, thumbhash(overview, self._size))
        return Rendered(facts, [results.get(out) or _refusal(out.plan) for out in self._outputs])

    def _is_overview(self, plan: Plan) -> bool:
        """Whether its thumbnail shows the whole picture, finely enough for a ThumbHash."""
        is_fine = all(map(operator.ge, plan.size, self._overview.size))
        return is_fine and plan.box == Box() and not plan.padded

    def _decode(self) -> Picture:
        picture = self._decoder.decode(self._shrink)
        reduction = self._decoder.reduction(self._shrink)
        can_do_better = self._decoder.reduction(self._careful_shrink) < reduction
        if can_do_better and picture.is_busy(self._shrink / reduction):
            del picture
            self._decoder = open_decoder(self._source)
            return self._decoder.decode(self._careful_shrink)
        return picture

    def _peak_memory(self, shrink: float) -> int:
        plans = self._plans | {self._overview} if self._with_facts else self._plans
        if not plans:
            return 0
        width, height = (side / self._decoder.reduction(shrink) for side in self._size)
        # The resizer's first pass shrinks only one side of the box.
        first_pass = max(
            max(width * plan.box.width * plan.size[1], height * plan.box.height * plan.size[0])
            for plan in plans
        )
        outputs = sum(math.prod(plan.canvas) for plan in plans) * _BYTES_PER_OUTPUT_PIXEL
        decoding = 2 * len(self._source) + self._decoder.memory(shrink)
        return decoding + 4 * math.ceil(first_pass) + outputs


def _encoded(image: Image.Image, output: _Output) -> Thumbnail | RenderError:
    try:
        with _failing_as(Cause.ENCODE, f"cannot write {output.format.name}"):
            return Thumbnail(encode(image, output.format, output.quality), *image.size)
    except RenderError as error:
        return error


def _refusal(plan: Plan) -> RenderError:
    width, height = plan.canvas
    return RenderError(Cause.OVER_LIMIT, f"the thumbnail would be {width}x{height}: too large")


def _is_absurd(plan: Plan) -> bool:
    return max(plan.canvas) > MAX_OUTPUT_SIDE or math.prod(plan.canvas) > MAX_SIDE**2


@contextmanager
def _failing_as(cause: Cause, what: str) -> Iterator[None]:
    """Image libraries raise every kind of exception for a bad file."""
    try:
        yield
    except RenderError:
        raise
    except Image.DecompressionBombError as error:
        raise RenderError(Cause.OVER_LIMIT, "the image has too many pixels") from error
    except (MemoryError, ImportError) as error:  # The machine's fault, not the file's.
        raise RenderError(Cause.CRASHED, str(error) or "out of memory") from error
    except Exception as error:
        message = str(error).strip() or type(error).__name__
        if message.lower().startswith("unsupported"):
            raise RenderError(Cause.UNSUPPORTED, message) from error
        raise RenderError(cause, f"{what}: {message}") from error
