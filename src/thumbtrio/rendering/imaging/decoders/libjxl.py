"""The libjxl that imagecodecs has loaded. Its own wrapper tells neither size nor colour space."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_double, c_int, c_size_t, c_uint32, c_void_p

from imagecodecs import _jpegxl

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED

# From jxl/decode.h and jxl/types.h.
BASIC_INFO, COLOUR_ENCODING, FULL_IMAGE, NEED_BUFFER = 0x40, 0x100, 0x1000, 5
_NEED_INPUT = 2
OF_PIXELS = 1
DATA_TYPES = {"f4": 0, "u1": 2, "u2": 3}


class BasicInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("container", "width", "height", "bits", "exponent_bits")),
        ("tone_mapping", c_uint32 * 4),
        *((name, c_uint32) for name in ("original_profile", "preview", "animation", "orientation")),
        *((name, c_uint32) for name in ("colour_channels", "extra_channels", "alpha_bits")),
        ("rest", c_uint32 * 64),
    )


class ColourEncoding(ctypes.Structure):
    _fields_ = (
        ("space", c_int),
        ("white_point", c_int),
        ("white_xy", c_double * 2),
        ("primaries", c_int),
        ("primaries_xy", c_double * 6),
        ("transfer", c_int),
        ("gamma", c_double),
        ("intent", c_int),
    )


class PixelFormat(ctypes.Structure):
    _fields_ = ("channels", c_uint32), ("type", c_int), ("endianness", c_int), ("align", c_size_t)


_library = ctypes.CDLL(_jpegxl.__file__)
_library.JxlDecoderCreate.restype = c_void_p


class Session:
    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle

    def status(self, function: str, *arguments: object) -> int:
        return int(getattr(_library, f"JxlDecoder{function}")(self._handle, *arguments))

    def call(self, function: str, *arguments: object, expected: int = 0) -> None:
        if (status := self.status(function, *arguments)) != expected:
            raise ValueError(TRUNCATED if status == _NEED_INPUT else "invalid JPEG XL data")

    def advance_to(self, event: int) -> None:
        self.call("ProcessInput", expected=event)


@contextmanager
def decoding(source: bytes) -> Iterator[Session]:
    if not (handle := c_void_p(_library.JxlDecoderCreate(None))):
        raise MemoryError
    try:
        session = Session(handle)
        session.call("SubscribeEvents", BASIC_INFO | COLOUR_ENCODING | FULL_IMAGE)
        session.call("SetKeepOrientation", 1)
        session.call("SetUnpremultiplyAlpha", 1)
        session.call("SetInput", source, c_size_t(len(source)))
        yield session
    finally:
        _library.JxlDecoderDestroy(handle)
