"""Whether a thumbnail that an older release made shows something else than today's does."""

import io

from PIL import Image, ImageChops

from thumbtrio.core.specification import Format, Specification

# The noise of a resizer or an encoder averages out over a cell, and a wrong colour does not.
_MOST_CELLS, _LEAST_CELL_SIDE = 8, 16
# Levels of 255. Another decoder of the same picture moves a cell by up to 6, or 15 at quality 10.
_TOLERANCE, _PER_STEP_OF_QUALITY, _GOOD_QUALITY = 6, 0.16, 85
_EDGE_TOLERANCE = 12


def differs(earlier: bytes, twin: bytes, wanted: Specification, *, at_edges: bool = False) -> bool:
    """With `at_edges` single pixels count too, for a fault that is only a thin outline."""
    new = Image.open(io.BytesIO(twin))
    try:
        old = Image.open(io.BytesIO(earlier), formats=[str(new.format)])
        if old.size != new.size:
            return True
        before = _visible(old)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return True
    after = _visible(new)
    if at_edges and _distance(before, after) > _EDGE_TOLERANCE:
        return True
    across, down = (max(1, min(_MOST_CELLS, side // _LEAST_CELL_SIDE)) for side in new.size)
    cells = (image.resize((across, down), Image.Resampling.BOX) for image in (before, after))
    is_lossless = wanted.format in (Format.PNG, Format.GIF)
    steps = 0 if is_lossless else max(0, _GOOD_QUALITY - wanted.quality)
    return _distance(*cells) > _TOLERANCE + _PER_STEP_OF_QUALITY * steps


def _visible(image: Image.Image) -> Image.Image:
    return image.convert("RGBA").convert("RGBa")


def _distance(one: Image.Image, other: Image.Image) -> int:
    return max(ImageChops.difference(one, other).tobytes())
