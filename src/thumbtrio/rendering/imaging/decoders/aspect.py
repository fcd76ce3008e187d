"""Pictures whose pixels are not square, such as faxes and frames of anamorphic video."""

from numbers import Real

from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.picture import Picture

# Less than this is a writer's rounding, and more is its mistake.
_LEAST_STRETCH, _MOST_STRETCH = 1.02, 4.5


def with_density(decoder: Decoder, across: object, down: object) -> Decoder:
    """`across` and `down` are pixels for each unit of length. What makes no sense is ignored."""
    if not (isinstance(across, Real) and isinstance(down, Real)):
        return decoder
    density = float(across), float(down)
    # Some writers put the picture's size there.
    if not all(value > 0 for value in density) or density == decoder.size:
        return decoder
    if not _LEAST_STRETCH < max(density) / min(density) < _MOST_STRETCH:
        return decoder
    return _Stretched(decoder, max(density) / density[0], max(density) / density[1])


class _Stretched(Decoder):
    """Only its size differs: a view of a picture is in fractions, so resizing does the rest."""

    def __init__(self, stored: Decoder, across: float, down: float) -> None:
        self._stored, self._stretch = stored, max(across, down)
        self.size = round(stored.size[0] * across), round(stored.size[1] * down)
        self.orientation = stored.orientation

    def reduction(self, shrink: float) -> float:
        return self._stored.reduction(shrink / self._stretch)

    def memory(self, shrink: float) -> int:
        return self._stored.memory(shrink / self._stretch)

    def decode(self, shrink: float) -> Picture:
        return self._stored.decode(shrink / self._stretch)
