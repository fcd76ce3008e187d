"""ThumbHash: a picture's average colour and gentlest cosine waves, in about 25 bytes.

The format is Evan Wallace's, https://evanw.github.io/thumbhash/.
"""

import base64
import math
from collections.abc import Sequence
from operator import mul

import attrs
from PIL import Image

from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.picture import Picture

# A wave has at most six half-periods, so this grid holds it, and is small enough for plain Python.
GRID = 16
# Over a hundred for each cell. Primes, so that no pattern lines up with them.
_SAMPLES = 211, 199


def _wave(frequency: int) -> list[float]:
    """Weights that give one coefficient from 8-bit cells, and undo the blur of averaging them."""
    step = math.pi * frequency / GRID
    gain = step / 2 / math.sin(step / 2) if frequency else 1
    return [gain * math.cos(step * (cell + 0.5)) / GRID for cell in range(GRID)]


_WAVES = [_wave(frequency) for frequency in range(7)]


def sampled(picture: Picture) -> Picture:
    """Enough of its pixels for a ThumbHash, which spares reading them all."""
    size = min(picture.image.width, _SAMPLES[0]), min(picture.image.height, _SAMPLES[1])
    image = picture.image.resize(size, Image.Resampling.NEAREST)
    return attrs.evolve(picture, image=image, extent=size)


def thumbhash(image: Image.Image, size: Size) -> str:
    """In Base64. `image`, RGB or RGBA, shows all of a picture of `size`, stretched or not."""
    *colours, alpha = _planes(image)
    has_alpha = min(alpha) < 1
    most = 5 if has_alpha else 7
    across, down = (max(1, _round(most * side / max(size))) for side in size)

    pixels = list(zip(*colours, strict=True))
    channels = [
        _transform([(r + g + b) / 3 for r, g, b in pixels], max(3, across), max(3, down)),
        _transform([(r + g) / 2 - b for r, g, b in pixels], 3, 3),
        _transform([r - g for r, g, _ in pixels], 3, 3),
        *([_transform(alpha, 5, 5)] if has_alpha else []),
    ]
    means = [channel[0] for channel in channels]
    scales = [max(map(abs, channel[1:])) for channel in channels]

    # Each field is a fraction and its number of bits, from the lowest bit of the first byte.
    fields = [(means[0], 6), ((1 + means[1]) / 2, 6), ((1 + means[2]) / 2, 6), (scales[0], 5)]
    fields += [(has_alpha, 1), (min(across, down) / 7, 3), (scales[1], 6), (scales[2], 6)]
    fields += [(size[0] > size[1], 1), *([(means[3], 4), (scales[3], 4)] if has_alpha else [])]
    for channel, scale in zip(channels, scales, strict=True):
        fields += [(0.5 + 0.5 * wave / (scale or 1), 4) for wave in channel[1:]]
    packed = length = 0
    for fraction, bits in fields:
        packed |= _round(fraction * (2**bits - 1)) << length
        length += bits
    return base64.b64encode(packed.to_bytes(math.ceil(length / 8), "little")).decode()


def _planes(image: Image.Image) -> list[list[float]]:
    """Red, green, blue and alpha from 0 to 1. What is transparent shows the average colour."""
    if image.mode == "RGBA":
        image = image.convert("RGBa")
    cells = image.resize((GRID, GRID), Image.Resampling.BOX).tobytes()
    bands = len(image.mode)
    planes = [[level / 255 for level in cells[band::bands]] for band in range(bands)]
    if bands == 3:
        return [*planes, [1]]
    *colours, alpha = planes
    for plane in colours:
        average = sum(plane) / (sum(alpha) or 1)
        plane[:] = (level + average * (1 - a) for level, a in zip(plane, alpha, strict=True))
    return planes


def _transform(plane: Sequence[float], across: int, down: int) -> list[float]:
    """The mean, then the triangle of the lowest frequencies, row by row."""
    rows = [plane[start : start + GRID] for start in range(0, len(plane), GRID)]
    columns = [[sum(map(mul, wave, row)) for row in rows] for wave in _WAVES[:across]]
    return [
        sum(map(mul, _WAVES[y], columns[x]))
        for y in range(down)
        for x in range(across)
        if x * down < across * (down - y)
    ]


def _round(value: float) -> int:
    """Halves go up, as in the reference."""
    return int(value + 0.5)
