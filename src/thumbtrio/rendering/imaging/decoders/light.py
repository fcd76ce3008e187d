"""What the formats of linear light share: averaging in bands, then tone mapping."""

import math

import numpy
from PIL import Image

from thumbtrio.rendering.imaging.decoders.arrays import Samples
from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.primaries import REC_709, Chromaticities
from thumbtrio.rendering.imaging.profiles import LINEAR
from thumbtrio.rendering.imaging.tone_mapping import tone_mapped

# With this much shrinking left to Lanczos, a very bright pixel does not swell into a square.
_MARGIN = 2
_BAND_PIXELS = 2**18
# The largest finite half, which infinity becomes.
_BRIGHTEST = 65504


class LightDecoder(Decoder):
    """A subclass gives rows of the picture as planes of light, with premultiplied alpha."""

    mode = "RGB"
    primaries: int | Chromaticities = REC_709

    def _load(self) -> None:
        raise NotImplementedError

    def _planes(self, top: int, bottom: int) -> list[Samples]:
        """Grey or RGB, then alpha if it has any."""
        raise NotImplementedError

    def reduction(self, shrink: float) -> int:
        return max(1, int(shrink / _MARGIN))

    def memory(self, shrink: float) -> int:
        width, height = self.size
        reduction = self.reduction(shrink)
        band = min(width * height, _BAND_PIXELS + width * reduction)
        return super().memory(shrink) + 16 * width * height // reduction**2 + 48 * band

    def decode(self, shrink: float) -> Picture:
        self._load()
        (width, height), reduction = self.size, self.reduction(shrink)
        extent = width / reduction, height / reduction
        shape = math.ceil(extent[1]), math.ceil(extent[0])
        light = numpy.empty((3 + self.has_alpha, *shape), numpy.float32)
        rows = math.ceil(_BAND_PIXELS / (width * reduction))
        for top in range(0, shape[0], rows):
            planes = self._planes(top * reduction, min(height, (top + rows) * reduction))
            planes = [_averaged(plane, reduction) for plane in planes]
            if self.has_alpha:
                light[3, top : top + rows] = planes.pop()
            light[:3, top : top + rows] = planes
        if self.has_alpha and not light[3].any():  # Some renderers write an alpha that is all zero.
            light = light[:3]
        elif self.has_alpha:
            light[:3] /= light[3].clip(1 / 512, 1)
        image = tone_mapped(light.transpose(1, 2, 0), LINEAR, self.primaries)
        return self._picture(image, extent)


def finite(plane: Samples) -> Samples:
    """As 32-bit floats, with NaN as black."""
    with numpy.errstate(invalid="ignore"):
        plane = plane.astype(numpy.float32)
        plane[numpy.isnan(plane)] = 0
    return plane.clip(-_BRIGHTEST, _BRIGHTEST, out=plane)


def _averaged(plane: Samples, reduction: int) -> Samples:
    plane = finite(plane)
    return numpy.asarray(Image.fromarray(plane).reduce(reduction)) if reduction > 1 else plane
