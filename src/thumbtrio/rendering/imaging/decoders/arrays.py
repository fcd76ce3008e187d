"""Samples that Pillow would clamp or cannot read, as NumPy arrays, to 8-bit images."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy
from numpy.typing import NDArray
from PIL import Image

Samples = NDArray[Any]

_BAND_SAMPLES = 2**16
# Float samples have no fixed white. For each usual white, the highest peak that still implies it.
_FLOAT_WHITES = {1: 16, 255: 320, 65535: 80000}
_LIGHT = numpy.linspace(0, 1, 4096)
_SRGB = numpy.where(_LIGHT < 0.0031308, 12.92 * _LIGHT, 1.055 * _LIGHT ** (1 / 2.4) - 0.055)
_SRGB_LEVELS = (_SRGB * 255).round().astype(numpy.uint8)


def to_image(samples: Samples, mode: str, bits: int = 16, *, linear: bool = False) -> Image.Image:
    """`samples` is rows of pixels of `mode`'s bands, at most `bits` deep.

    If `linear`, floats from 0 to 1 are amounts of light, and are given the sRGB curve.
    """
    narrow = _narrowing(samples, mode, min(bits, 8 * samples.itemsize), linear)
    height, width = samples.shape[:2]
    image = Image.new(mode, (width, height), None)
    # In bands, whose intermediate arrays stay in the cache.
    step = math.ceil(_BAND_SAMPLES / samples[0].size)
    for top in range(0, height, step):
        band = numpy.ascontiguousarray(narrow(samples[top : top + step]), numpy.uint8)
        image.paste(Image.frombytes(mode, (width, len(band)), band.data), (0, top))
    return image


def _narrowing(
    samples: Samples, mode: str, bits: int, linear: bool
) -> Callable[[Samples], Samples]:
    kind = samples.dtype.kind
    if mode == "LAB" and kind == "f":
        return lambda band: (
            (band * (2.55, 1, 1)).round().clip((0, -128, -128), (255, 127, 127)).astype(int)
        )
    # In Lab, lightness is unsigned and the rest signed, whatever the tags say: keep the top byte.
    if mode == "LAB" or (kind in "ub" and bits <= 16):
        if bits < 8:
            return lambda band: band * numpy.uint16(255) // (2**bits - 1)
        return lambda band: band >> (bits - 8) if bits > 8 else band

    probe = samples[:: 1 + len(samples) // 128]
    peak = float(probe.max(where=numpy.isfinite(probe), initial=0))
    if kind == "f":
        white = next((white for white, most in _FLOAT_WHITES.items() if peak <= most), peak)
    else:  # Wide integers often hold narrower data.
        whites = (255, 65535, numpy.iinfo(samples.dtype).max)
        white = min(white for white in whites if peak <= white)
    if linear and white == 1:
        return lambda band: _SRGB_LEVELS.take(_levels(band, 1, len(_SRGB_LEVELS) - 1))
    return functools.partial(_levels, white=white, most=255)


def _levels(band: Samples, white: float, most: int) -> Samples:
    scaled: Samples = numpy.multiply(band, most / white, dtype=numpy.float32)
    scaled += 0.5
    # Unlike clip, fmax also replaces NaN.
    return numpy.fmax(scaled, 0, out=scaled).clip(0, most, out=scaled).astype(numpy.int32)
