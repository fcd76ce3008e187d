"""Bytes in, bytes out: decode, geometry, colour, encode. No Trio."""

from thumbtrio.rendering.imaging.conversion import Conversion
from thumbtrio.rendering.imaging.library import render

__all__ = ["Conversion", "render"]
