"""One source to all of its thumbnails: read the header, check the limits, decode once."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from PIL import Image

from thumbtrio.imaging.decoders import open_decoder
from thumbtrio.imaging.encoders import encode
from thumbtrio.imaging.geometry import Box, Plan, plan_for, turned
from thumbtrio.imaging.picture import Picture
from thumbtrio.imaging.subject import centre_on_subject
from thumbtrio.renderer import Cause, Limits, RenderError, Thumbnail
from thumbtrio.specification import MAX_SIDE, Specification

# The most that WebP can hold. Only a transform that leaves one side free can exceed it.
MAX_OUTPUT_SIDE = 16383
# The resized, turned, converted and padded copies of a thumbnail, and its encoder's buffers.
_BYTES_PER_OUTPUT_PIXEL = 28
_DEFAULT_LIMITS = Limits()


def render(
    source: bytes, specifications: Iterable[Specification], *, limits: Limits = _DEFAULT_LIMITS
) -> list[Thumbnail]:
    """One thumbnail for each specification, in order, from one decode. Raises RenderError.

    Runs in the calling thread, so the time limit is checked only between steps.
    `thumbtrio.rendering.open_render_pool` can also stop a decoder that hangs or crashes.
    """
    thumbnails = []
    for result in Conversion(source, specifications, limits).run():
        if isinstance(result, RenderError):
            raise result
        thumbnails.append(result)
    return thumbnails


class Conversion:
    """Construction reads only headers, and says in `memory` how many bytes `run` will need.

    Both raise RenderError for a bad source. A bad specification fails only its own result.
    """

    def __init__(
        self, source: bytes, specifications: Iterable[Specification], limits: Limits
    ) -> None:
        self._limits = limits
        self._specifications = list(specifications)
        _check(len(source), limits.source_bytes, "the file has {:,} bytes")
        with _failing_as(Cause.CORRUPT, "damaged image"):
            self._decoder = open_decoder(bytes(source))
        self._size = width, height = turned(self._decoder.size, self._decoder.orientation)
        if min(self._size) < 1:
            raise RenderError(Cause.CORRUPT, "damaged image: it has no pixels")
        _check(width * height, limits.pixels, f"the image is {width}x{height}, {{:,}} pixels")

        self._plans = [plan_for(self._size, wanted) for wanted in self._specifications]
        self._feasible = [plan for plan in dict.fromkeys(self._plans) if not _is_absurd(plan)]
        self._shrink = min((plan.shrink(self._size) for plan in self._feasible), default=math.inf)
        self.memory = self._peak_memory(len(source)) if self._feasible else 0
        _check(self.memory, limits.memory_bytes, "the conversion needs {:,} bytes of memory")

    def _peak_memory(self, source_bytes: int) -> int:
        # The resizer's first pass leaves one side of the box at its decoded length.
        width, height = (side / self._decoder.reduction(self._shrink) for side in self._size)
        first_pass = 4 * max(
            math.ceil(
                max(width * plan.box.width * plan.size[1], height * plan.box.height * plan.size[0])
            )
            for plan in self._feasible
        )
        outputs = sum(math.prod(plan.canvas) for plan in self._feasible) * _BYTES_PER_OUTPUT_PIXEL
        return 2 * source_bytes + self._decoder.memory(self._shrink) + first_pass + outputs

    def run(self) -> list[Thumbnail | RenderError]:
        """Call once."""
        self._deadline = time.monotonic() + self._limits.seconds
        with _failing_as(Cause.CORRUPT, "damaged image"):
            images = self._draw(self._decoder.decode(self._shrink)) if self._feasible else {}
        # A small source is often the same thumbnail at every size.
        results: dict[object, Thumbnail | RenderError] = {}
        keys = [
            (plan, wanted.format, wanted.quality)
            for plan, wanted in zip(self._plans, self._specifications, strict=True)
        ]
        for key in dict.fromkeys(keys):
            plan, format, quality = key
            try:
                if plan not in images:
                    message = "the thumbnail would be {}x{}, which is too large"
                    raise RenderError(Cause.OVER_LIMIT, message.format(*plan.canvas))
                self._check_time()
                with _failing_as(Cause.ENCODE, f"cannot write {format.name}"):
                    results[key] = Thumbnail(encode(images[plan], format, quality), *plan.canvas)
            except RenderError as error:
                results[key] = error
        return [results[key] for key in keys]

    def _draw(self, picture: Picture) -> dict[Plan, Image.Image]:
        images: dict[Plan, Image.Image] = {}
        views: dict[Box, Image.Image] = {}
        subjects: dict[Box, Box] = {}
        for plan in sorted(self._feasible, key=lambda plan: plan.size, reverse=True):
            self._check_time()
            box = plan.box
            if plan.seeks_subject:
                if box not in subjects:
                    subjects[box] = centre_on_subject(picture, self._size, box)
                box = subjects[box]
            larger = views.get(box)
            # A view of about twice the size holds all the detail needed, in far fewer pixels.
            if larger and plan.shrink(self._size) > 2 and _is_twice(larger.size, plan.size):
                view = Picture(larger, larger.size).view(Box(), plan.size)
            else:
                view = views[box] = picture.view(box, plan.size)
            images[plan] = _padded(view, plan)
        return images

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise RenderError(Cause.TIMED_OUT, f"not done after {self._limits.seconds:g} s")


def _is_twice(larger: tuple[int, int], size: tuple[int, int]) -> bool:
    return min(larger[0] / size[0], larger[1] / size[1]) >= 1.95


def _padded(view: Image.Image, plan: Plan) -> Image.Image:
    if not plan.padded:
        return view
    canvas = Image.new("RGBA", plan.canvas, (255, 255, 255, 0))
    canvas.paste(view, ((canvas.width - view.width) // 2, (canvas.height - view.height) // 2))
    return canvas


def _is_absurd(plan: Plan) -> bool:
    return max(plan.canvas) > MAX_OUTPUT_SIDE or math.prod(plan.canvas) > MAX_SIDE**2


def _check(amount: int, limit: int, fact: str) -> None:
    if amount > limit:
        raise RenderError(Cause.OVER_LIMIT, f"{fact.format(amount)}; the limit is {limit:,}")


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
        raise RenderError(cause, f"{what}: {str(error).strip() or type(error).__name__}") from error
