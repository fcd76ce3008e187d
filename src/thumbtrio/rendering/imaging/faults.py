"""Whose fault an exception is: the file's, the machine's or ours. Only the first is final."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from thumbtrio.rendering import memory
from thumbtrio.rendering.protocol import Cause, RenderError

_BUGS = AssertionError, AttributeError, NameError, NotImplementedError, SystemError, TypeError
# The modules in which damage, too, can raise those: parsers that trust a field to be there, or to
# have the right type. Any field of a TIFF can have any type.
_DAMAGE = {
    r"tifffile\b|PIL\.\w+ImagePlugin": _BUGS,
    r"PIL\.": (AssertionError,),
    r"thumbtrio\.rendering\.imaging\.decoders\.tiff": (TypeError,),
}
_OUT_OF_MEMORY = re.compile(
    r"out.of.memory|(insufficient|not enough) memory|(memory alloc|allocate memory)|bad_alloc",
    re.IGNORECASE,
)


class OverAllowance(RenderError):
    """The source asked for more memory than it was allowed, whatever its headers said."""

    def __init__(self, allowed: int) -> None:
        message = f"the conversion needs over {allowed:,} bytes of memory"
        super().__init__(Cause.OVER_LIMIT, f"{message} (--max-transform-peak-bytes)")

    def __reduce__(self) -> tuple[type[RenderError], tuple[object, ...]]:
        return RenderError, self.args


@contextmanager
def failing_as(cause: Cause, what: str) -> Iterator[None]:
    """Around a codec, which can raise almost anything for bad data. Bugs and the like pass."""
    try:
        yield
    except Image.DecompressionBombError as error:
        message = "the image has too many pixels (--max-decoded-pixels)"
        raise RenderError(Cause.OVER_LIMIT, message) from error
    except Exception as error:
        if isinstance(error, RenderError) or _is_out_of_memory(error) or _is_ours(error):
            raise
        message = str(error).strip() or type(error).__name__
        if message.lower().startswith("unsupported"):
            raise RenderError(Cause.UNSUPPORTED, message) from error
        raise RenderError(cause, f"{what}: {message}") from error


def blame(error: Exception, needed: int, allowed: int) -> RenderError:
    """What to report for work that was estimated at `needed` bytes, and might use `allowed`."""
    for link in _chain(error):
        traceback.clear_frames(link.__traceback__)  # They hold the work's buffers.
    if _is_out_of_memory(error):
        if memory.is_available(allowed + memory.SLACK_BYTES):
            return OverAllowance(allowed)
        return memory.exhausted()
    if not isinstance(error, RenderError):
        return RenderError(Cause.INTERNAL, f"internal error: {type(error).__name__}: {error}")
    # C libraries report a failed allocation as bad data, so believe them only if there is room.
    if error.__cause__ and not memory.is_available(needed + memory.SLACK_BYTES):
        return memory.exhausted()
    return error


def _is_out_of_memory(error: Exception) -> bool:
    return not isinstance(error, ImportError | RenderError) and any(
        isinstance(link, MemoryError)
        or (isinstance(link, OSError) and link.errno == errno.ENOMEM)
        or _OUT_OF_MEMORY.search(str(link))
        for link in _chain(error)
    )


def _is_ours(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    if any(isinstance(error, kinds) and re.match(name, module) for name, kinds in _DAMAGE.items()):
        return False
    # A decoder reads only memory, so an error number comes from loading its code.
    is_system_call = isinstance(error, OSError) and error.errno is not None
    return is_system_call or isinstance(error, (ImportError, *_BUGS))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
