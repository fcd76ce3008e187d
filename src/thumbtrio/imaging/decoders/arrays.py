"""Samples that Pillow would clamp or cannot read, as NumPy arrays, to 8-bit images."""

from typing import Any

import numpy
from numpy.typing import NDArray
from PIL import Image

# Floats and wide integers do not say what white is; these are the conventions in use.
_WHITES = (1, 255, 65535)
# Rendered and merged pictures have highlights brighter than white.
_HEADROOM = {1: 16, 255: 1.25, 65535: 1.25}


def to_image(
    samples: NDArray[Any], mode: str, bits: int = 16, *, linear: bool = False
) -> Image.Image:
    """`samples` is rows of pixels of `mode`'s bands, `bits` deep. It may be overwritten.

    If `linear`, floats from 0 to 1 are amounts of light, and are given the sRGB curve.
    """
    height, width = samples.shape[:2]
    data = numpy.ascontiguousarray(_eight_bit(samples, min(bits, 8 * samples.itemsize), linear))
    return Image.frombytes(mode, (width, height), data.data)


def _eight_bit(samples: NDArray[Any], bits: int, linear: bool) -> NDArray[numpy.uint8]:
    if samples.dtype.kind in "ub" and bits <= 16:
        if bits < 8:
            return samples.astype(numpy.uint8) * numpy.uint8(255 // (2**bits - 1))
        if bits > 8:
            samples >>= bits - 8
        return samples.astype(numpy.uint8, copy=False)
    values = samples.astype(numpy.float32, copy=False)
    numpy.nan_to_num(values, copy=False, posinf=0, neginf=0)
    peak = float(values.max())
    if samples.dtype.kind == "f":
        white = next((white for white in _WHITES if peak <= white * _HEADROOM[white]), peak)
    else:
        whites = (*_WHITES[1:], numpy.iinfo(samples.dtype).max)
        white = min(white for white in whites if peak <= numpy.float32(white))
    if linear and white == 1:
        values.clip(0, 1, out=values)
        values = numpy.where(
            values < 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055
        )
    values *= 255 / white
    values += 0.5
    return values.clip(0, 255, out=values).astype(numpy.uint8)
