"""HDR to sRGB, for every format: PQ, HLG or linear light, in any primaries.

Light is measured in reference whites: 203 nits in PQ, a signal of 75% in HLG (ITU-R BT.2408), and 1
in linear light. All but the top fifth below that is left as it is, and the rest rolls off.
"""

import functools
import math
from typing import Any

import numpy
from numpy.typing import NDArray
from PIL import Image

from thumbtrio.rendering.imaging.primaries import REC_709, Chromaticities, to_rec_709
from thumbtrio.rendering.imaging.profiles import HLG, LINEAR, PQ

Samples = NDArray[Any]

_WHITE_NITS, _PQ_PEAK_NITS, _HLG_PEAK_NITS = 203, 10_000, 1000
_HLG_SYSTEM_GAMMA = 1.2
_KNEE = 0.8
# How fast a colour that is too bright for the screen pales, which is all that can show its light.
_PALING = 0.03
# Infinity becomes this, which a sum of many still leaves finite.
_BRIGHTEST = 1e6
_LUMINANCE = numpy.array([0.2126, 0.7152, 0.0722], numpy.float32)
_BAND_PIXELS = 2**15
_PROBE_SIDE = 128
_STEPS = 2**14 - 1


def tone_mapped(
    samples: Samples,
    transfer: int = LINEAR,
    primaries: int | Chromaticities = REC_709,
    *,
    bits: int | None = None,
    reduction: int = 1,
) -> Image.Image:
    """An RGB image, or RGBA if `samples` has alpha. Beside it, a few megabytes are used.

    `samples` is rows of grey or RGB pixels, with or without alpha, which is not premultiplied.
    Floats have 1 as their full scale, and NaN is black. Integers fill their type, or `bits` of it.
    `transfer` is PQ, HLG or LINEAR. Squares of `reduction` pixels a side are averaged first, which
    saves most of the work; the last row and column may stand for fewer.
    """
    samples = numpy.atleast_3d(samples)
    height, width, channels = samples.shape
    full = 1 if samples.dtype.kind == "f" else 2 ** (bits or 8 * samples.itemsize) - 1
    matrix = numpy.array(to_rec_709(primaries), numpy.float32)
    # PQ and HLG have a peak of their own, so that all tiles of a picture get the same curve.
    probe = samples[:: 1 + height // _PROBE_SIDE, :: 1 + width // _PROBE_SIDE]
    probe = probe if transfer == LINEAR else numpy.full((1, 1, 1), full)
    peak = float(_light(_signal(probe, full), transfer, matrix).max())

    mode = "RGB" if channels % 2 else "RGBA"
    image = Image.new(mode, (math.ceil(width / reduction), math.ceil(height / reduction)), None)
    rows = math.ceil(_BAND_PIXELS / (width * reduction))
    for top in range(0, image.height, rows):
        signal = _signal(samples[top * reduction : (top + rows) * reduction], full)
        signal = _averaged(signal, reduction) if reduction > 1 else signal
        light = _rolled_off(_light(signal, transfer, matrix), peak)
        planes = list(_srgb_levels().take(_steps(light)))
        if mode == "RGBA":
            planes.append((signal[-1].clip(0, 1) * 255 + 0.5).astype(numpy.uint8))
        image.paste(Image.merge(mode, [Image.fromarray(plane) for plane in planes]), (0, top))
    return image


def _signal(samples: Samples, full: int) -> Samples:
    """Finite floats, a plane for each channel."""
    with numpy.errstate(over="ignore", invalid="ignore"):
        planes: Samples = samples.transpose(2, 0, 1).astype(numpy.float32, order="C")
    if samples.dtype.kind == "f":
        planes[numpy.isnan(planes)] = 0
        return planes.clip(-_BRIGHTEST, _BRIGHTEST, out=planes)
    planes /= full
    return planes


def _averaged(planes: Samples, reduction: int) -> Samples:
    has_alpha = len(planes) % 2 == 0
    if has_alpha:  # Hidden colours must not bleed.
        planes[:-1] *= planes[-1].clip(0, 1, out=planes[-1])
    planes = numpy.stack([numpy.asarray(Image.fromarray(p).reduce(reduction)) for p in planes])
    if has_alpha:
        planes[:-1] /= numpy.maximum(planes[-1], 1e-6)
    return planes


def _light(signal: Samples, transfer: int, matrix: Samples) -> Samples:
    """Three planes of linear sRGB. As with a profile, colours outside it are clipped."""
    colour = signal[:3] if len(signal) >= 3 else signal[[0, 0, 0]]
    if transfer != LINEAR:
        colour = _decoding_table(transfer).take(_steps(colour))
    # Not a matrix product, which would start the threads of NumPy's BLAS.
    light: Samples = numpy.einsum("ij,jyx->iyx", matrix, colour)
    if transfer == HLG:  # It holds the scene's light, to which a screen adds contrast.
        luminance = numpy.einsum("j,jyx->yx", _LUMINANCE, light).clip(0)
        light *= luminance ** (_HLG_SYSTEM_GAMMA - 1) * (_HLG_PEAK_NITS / _WHITE_NITS)
    return light.clip(0, out=light)


def _rolled_off(light: Samples, peak: float) -> Samples:
    """Reinhard's curve above the knee, reaching 1 at `peak`: nothing changes if that is 1 or less.

    It scales the three channels alike, by the brightest, and so keeps the hue.
    """
    room = 1 - _KNEE
    brightest = numpy.maximum(light.max(axis=0), _KNEE)
    excess, most = (brightest - _KNEE) / room, (max(peak, 1) - _KNEE) / room
    shown = numpy.minimum(_KNEE + room * excess * (1 + excess / most**2) / (1 + excess), 1)
    colourful = 1 / (1 + _PALING * (brightest - shown))
    light *= shown / brightest * colourful
    light += shown * (1 - colourful)
    return light


def _steps(values: Samples) -> Samples:
    steps: Samples = (values.clip(0, 1) * _STEPS + 0.5).astype(numpy.intp)
    return steps


@functools.cache
def _decoding_table(transfer: int) -> Samples:
    """The formulas are those of ITU-R BT.2100."""
    signal = numpy.linspace(0, 1, _STEPS + 1)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        ratio = (power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)
        light = ratio ** (8192 / 1305) * _PQ_PEAK_NITS / _WHITE_NITS
    else:
        upper = (numpy.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = numpy.where(signal <= 0.5, signal**2 / 3, upper)
    return numpy.asarray(light, numpy.float32)


@functools.cache
def _srgb_levels() -> Samples:
    light = numpy.linspace(0, 1, _STEPS + 1)
    signal = numpy.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return numpy.asarray((signal * 255).round(), numpy.uint8)
