"""One source to all of its thumbnails: read the header, check the limits, decode once."""

import io
import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import attrs
from PIL import Image

from thumbtrio.core.facts import Facts
from thumbtrio.core.specification import MAX_SIDE, Format, Specification
from thumbtrio.rendering import memory
from thumbtrio.rendering.blocks import CACHE_BYTES
from thumbtrio.rendering.formats import HEAD_BYTES, identify
from thumbtrio.rendering.imaging.comparison import differs
from thumbtrio.rendering.imaging.decoders import open_decoder
from thumbtrio.rendering.imaging.decoders.base import Decoder, VectorDecoder
from thumbtrio.rendering.imaging.drawing import draw
from thumbtrio.rendering.imaging.encoders import encode
from thumbtrio.rendering.imaging.faults import blame, failing_as
from thumbtrio.rendering.imaging.geometry import (
    Box,
    Plan,
    canvas_for,
    plan_for,
    turned,
    vector_plan_for,
)
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.source_file import OpenedSource
from thumbtrio.rendering.imaging.thumbhash import GRID, sampled, thumbhash
from thumbtrio.rendering.protocol import Cause, Limits, Rendered, RenderError, Thumbnail

T = TypeVar("T")

# The most that WebP can hold. Only a transform that leaves one side free can exceed it.
MAX_OUTPUT_SIDE = 16383
# The resized, turned, converted and padded copies of a thumbnail, and its encoder's buffers.
_BYTES_PER_OUTPUT_PIXEL = 28
# A busy picture is decoded again, as if for a thumbnail this many times larger.
_CAREFUL = 8 / 3
# The view of the whole picture from which a ThumbHash is made, if no thumbnail is one.
_OVERVIEW_SIDE = 4 * GRID


class _Output(NamedTuple):
    plan: Plan
    format: Format
    quality: int


class Conversion:
    """Construction reads only headers, and says in `memory` how many bytes `run` will need.

    Both raise RenderError, or what a read raised. A bad specification fails only its own result.
    `allowed` is the memory to which the process is held, if that is less than the limit.
    """

    def __init__(
        self,
        source: bytes | OpenedSource,
        specifications: Sequence[Specification],
        limits: Limits,
        *,
        extension: str = "",
        with_facts: bool = False,
        earlier: Mapping[Specification, bytes] | None = None,
        allowed: int | None = None,
    ) -> None:
        self._source, self._limits, self._with_facts = source, limits, with_facts
        self._earlier = [(wanted, (earlier or {}).get(wanted)) for wanted in specifications]
        self._allowed = allowed or limits.memory_bytes
        self.memory = 0
        self._blaming(lambda: self._identify(extension))
        self._blaming(lambda: self._plan(specifications))
        limits.check("memory_bytes", self.memory, "the conversion needs {:,} bytes of memory")

    def run(self) -> Rendered:
        """Call once."""
        # Asked first, because some libraries abort the process when an allocation fails.
        if not memory.is_available(self.memory):
            raise memory.exhausted()
        return self._blaming(self._run)

    def _blaming(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except Exception as error:
            vars(self).pop("_decoder", None)  # Its memory must not look like the machine's lack.
            failure = blame(error, self.memory, self._allowed)
            if failure is error:
                raise
            raise failure from error
        finally:
            if isinstance(self._source, OpenedSource) and self._source.error:
                raise self._source.error

    def _identify(self, extension: str) -> None:
        source = self._source
        if isinstance(source, bytes):
            self._limits.check_source(len(source))
            self._format = identify(source, extension)
        else:
            self._format = identify(source.open().read(HEAD_BYTES), extension)
            if not self._format.in_part:
                self._limits.check_source(source.size)
                self._source = source = source.open().read()
        self.memory = self._held = 2 * len(source) if isinstance(source, bytes) else CACHE_BYTES

    def _open_decoder(self) -> Decoder:
        source = self._source
        if isinstance(source, OpenedSource):
            return open_decoder(self._format, source.open())
        return open_decoder(self._format, io.BytesIO(source) if self._format.in_part else source)

    def _plan(self, specifications: Sequence[Specification]) -> None:
        with failing_as(Cause.CORRUPT, "damaged image"):
            self._decoder = self._open_decoder()
            self._size = width, height = turned(self._decoder.size, self._decoder.orientation)
            if not all(isinstance(side, int) and side > 0 for side in self._size):
                raise ValueError("it has no pixels")
        is_vector = isinstance(self._decoder, VectorDecoder)
        if not is_vector:
            fact = f"the image is {width}x{height}, {{:,}} pixels"
            self._limits.check("pixels", width * height, fact)

        planner = vector_plan_for if is_vector else plan_for
        self._outputs = [
            _Output(planner(self._size, wanted), wanted.format, wanted.quality)
            for wanted in specifications
        ]
        self._plans = {output.plan for output in self._outputs if not _is_absurd(output.plan)}
        overview = min(width, _OVERVIEW_SIDE), min(height, _OVERVIEW_SIDE)
        self._overview = Plan(Box(), overview, overview)
        if isinstance(self._decoder, VectorDecoder):
            self._decoder.canvas = canvas_for(self._plans or [self._overview])
        self._shrink = min(plan.shrink(self._size) for plan in self._plans or [self._overview])
        self._careful_shrink = self._shrink / _CAREFUL
        if self._peak_memory(self._careful_shrink) > self._limits.memory_bytes:
            self._careful_shrink = self._shrink
        self.memory = self._peak_memory(self._careful_shrink)

    def _run(self) -> Rendered:
        deadline = time.monotonic() + self._limits.seconds
        # Keyed by output: a small source is often the same thumbnail at every size.
        results: dict[_Output, Thumbnail | RenderError] = {}
        facts = overview = None
        if self._plans or self._with_facts:
            picture = self._decode()
            for plan, image in draw(picture, self._size, self._plans):
                if time.monotonic() > deadline:
                    raise self._limits.timed_out()
                for output in {output for output in self._outputs if output.plan == plan}:
                    results[output] = self._encoded(image, output)
                if self._is_overview(plan):
                    overview = image
            if self._with_facts:
                overview = overview or sampled(picture).view(Box(), self._overview.size).in_srgb()
                facts = Facts(self._format.kind, *self._size, thumbhash(overview, self._size))
        made = [results.get(out) or _refusal(out.plan) for out in self._outputs]
        return Rendered(facts, list(map(self._compared, made, self._earlier)))

    def _compared(
        self, twin: Thumbnail | RenderError, earlier: tuple[Specification, bytes | None]
    ) -> Thumbnail | RenderError:
        wanted, data = earlier
        if data is None or isinstance(twin, RenderError):
            return twin
        # Release 0.1.0 let the hidden colour of a transparent WebP bleed into its edges.
        at_edges = self._format.name == "WebP" and self._decoder.has_alpha
        return attrs.evolve(twin, differs=differs(data, twin.data, wanted, at_edges=at_edges))

    def _is_overview(self, plan: Plan) -> bool:
        """Whether its thumbnail shows the whole picture, finely enough for a ThumbHash."""
        is_fine = all(map(operator.ge, plan.size, self._overview.size))
        return is_fine and plan.box == Box() and not plan.padded

    def _decode(self) -> Picture:
        with failing_as(Cause.CORRUPT, "damaged image"):
            picture = self._decoder.decode(self._shrink)
        reduction = self._decoder.reduction(self._shrink)
        can_do_better = self._decoder.reduction(self._careful_shrink) < reduction
        if can_do_better and picture.is_busy(self._shrink / reduction):
            del picture
            with failing_as(Cause.CORRUPT, "damaged image"):
                self._decoder = self._open_decoder()
                return self._decoder.decode(self._careful_shrink)
        return picture

    def _encoded(self, image: Image.Image, output: _Output) -> Thumbnail | RenderError:
        try:
            with failing_as(Cause.ENCODE, f"cannot write {output.format.name}"):
                return Thumbnail(encode(image, output.format, output.quality), *image.size)
        except RenderError as error:
            return blame(error, _output_memory(output.plan), self._allowed)

    def _peak_memory(self, shrink: float) -> int:
        plans = self._plans | {self._overview} if self._with_facts else self._plans
        if not plans:
            return 0
        with failing_as(Cause.CORRUPT, "damaged image"):
            width, height = (side / self._decoder.reduction(shrink) for side in self._size)
            decoding = self._held + self._decoder.memory(shrink)
        # The resizer's first pass shrinks only one side of the box.
        first_pass = max(
            max(width * plan.box.width * plan.size[1], height * plan.box.height * plan.size[0])
            for plan in plans
        )
        return decoding + 4 * math.ceil(first_pass) + sum(map(_output_memory, plans))


def _output_memory(plan: Plan) -> int:
    return math.prod(plan.canvas) * _BYTES_PER_OUTPUT_PIXEL


def _refusal(plan: Plan) -> RenderError:
    width, height = plan.canvas
    return RenderError(Cause.OVER_LIMIT, f"the thumbnail would be {width}x{height}: too large")


def _is_absurd(plan: Plan) -> bool:
    return max(plan.canvas) > MAX_OUTPUT_SIDE or math.prod(plan.canvas) > MAX_SIDE**2
