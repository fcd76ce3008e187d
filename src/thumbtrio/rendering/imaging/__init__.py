"""Bytes in, bytes out: decode, geometry, colour, encode. No Trio and no I/O."""

from thumbtrio.rendering.imaging.conversion import Conversion, render

__all__ = ["Conversion", "render"]
