"""WebP, scaled while it is decoded.

Pillow does not offer libwebp's scaler, so we call the libwebp that Pillow has already loaded.
"""

import ctypes
import io
import math
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_uint32, c_void_p

from PIL import Image, _webp
from PIL.WebPImagePlugin import WebPImageFile

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.exif import exif_orientation, exif_profile
from thumbtrio.rendering.imaging.picture import Picture

# libwebp scales by averaging areas, which aliases unless Lanczos has some shrinking left to do.
_MARGIN = 1.5
# From a shrink of 12 on, a margin wide enough for text costs little, and avoids a second decode.
_SMALL, _AMPLE_MARGIN = 12, 4
# A smaller reduction saves no time.
_LEAST_REDUCTION = 1.5
_ABI_VERSION = 0x0209
_MODE_RGBA = 1
_LOSSY = 1
_OUT_OF_MEMORY, _NOT_ENOUGH_DATA = 1, 7


def _ints(names: str) -> list[tuple[str, type[c_int]]]:
    return [(name, c_int) for name in names.split()]


class _Config(ctypes.Structure):
    """WebPDecoderConfig of webp/decode.h, flattened. The library refuses another major version."""

    _fields_ = (
        *_ints("width height has_alpha has_animation format"),
        ("input_padding", c_uint32 * 5),
        *_ints("colorspace output_width output_height is_external_memory"),
        ("rgba", c_void_p),
        ("stride", c_int),
        ("size", c_size_t),
        ("rest_of_yuva", c_void_p * 1),
        ("yuva_strides", c_int * 4),
        ("yuva_sizes", c_size_t * 4),
        ("output_padding", c_uint32 * 4),
        ("private_memory", c_void_p),
        *_ints("bypass_filtering no_fancy_upsampling"),
        *_ints("use_cropping crop_left crop_top crop_width crop_height"),
        *_ints("use_scaling scaled_width scaled_height"),
        *_ints("use_threads dithering_strength flip alpha_dithering_strength"),
        ("options_padding", c_uint32 * 5),
    )


_libwebp = ctypes.CDLL(_webp.__file__)


def open_decoder(source: bytes) -> Decoder:
    if len(source) < 8 + int.from_bytes(source[4:8], "little"):
        raise ValueError(TRUNCATED)
    return _WebP(source)


class _WebP(Decoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._config = config = _Config()
        if not _libwebp.WebPInitDecoderConfigInternal(ctypes.byref(config), _ABI_VERSION):
            raise ImportError("Pillow's libwebp has an unknown interface")
        _check(
            _libwebp.WebPGetFeaturesInternal(
                source, c_size_t(len(source)), ctypes.byref(config), _ABI_VERSION
            )
        )
        self.size = config.width, config.height
        self.has_alpha = bool(config.has_alpha)
        self.mode = "RGBA" if self.has_alpha else "RGB"
        chunks = dict(_chunks(source))
        self.orientation = exif_orientation(chunks.get(b"EXIF"))
        self.profile = bytes(chunks.get(b"ICCP", b"")) or exif_profile(chunks.get(b"EXIF"))

    def reduction(self, shrink: float) -> float:
        reduction = shrink / (_AMPLE_MARGIN if shrink >= _SMALL else _MARGIN)
        # A lossy picture is scaled apart from its alpha, so hidden colours would bleed.
        would_bleed = self.has_alpha and self._config.format == _LOSSY
        is_unfit = would_bleed or self._config.has_animation or reduction < _LEAST_REDUCTION
        return 1 if is_unfit else reduction

    def memory(self, shrink: float) -> int:
        is_lossy = self._config.format == _LOSSY
        # Only opaque lossy pictures stream; the others are held whole before they are scaled.
        whole = 16 if self._config.has_animation else 5 if self.has_alpha or not is_lossy else 0
        return 2 * super().memory(shrink) + whole * math.prod(self.size)

    def decode(self, shrink: float) -> Picture:
        config = self._config
        if config.has_animation:
            return self._picture(WebPImageFile(io.BytesIO(self._source)))
        width, height = size = tuple(math.ceil(side / self.reduction(shrink)) for side in self.size)
        pixels = (ctypes.c_char * (4 * width * height))()
        config.colorspace, config.is_external_memory = _MODE_RGBA, True
        config.rgba, config.stride, config.size = ctypes.addressof(pixels), 4 * width, len(pixels)
        config.use_scaling, config.scaled_width, config.scaled_height = size != self.size, *size
        status = _libwebp.WebPDecode(
            self._source, c_size_t(len(self._source)), ctypes.byref(config)
        )
        if status == _OUT_OF_MEMORY and self.has_alpha:  # Also its answer to a bad alpha header.
            raise ValueError("invalid WebP data")
        _check(status)
        layout = "RGBA" if self.has_alpha else "RGBX"
        return self._picture(
            Image.frombytes(self.mode, (width, height), memoryview(pixels), "raw", layout)
        )


def _check(status: int) -> None:
    if status == _OUT_OF_MEMORY:
        raise MemoryError
    if status:
        raise ValueError(TRUNCATED if status == _NOT_ENOUGH_DATA else "invalid WebP data")


def _chunks(source: bytes) -> Iterator[tuple[bytes, memoryview]]:
    position = 12
    while (name := source[position : position + 4]).strip(b"\0"):
        length = int.from_bytes(source[position + 4 : position + 8], "little")
        yield name, memoryview(source)[position + 8 : position + 8 + length]
        position += 8 + length + length % 2
