"""OpenEXR: the display window of the first part that has colour."""

import io
import math
from typing import Any, NamedTuple

import numpy
import OpenEXR

from thumbtrio.rendering.imaging.decoders.arrays import Samples
from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.decoders.light import LightDecoder, finite
from thumbtrio.rendering.imaging.primaries import luminance_weights

# The layer that renderers mean as the picture.
_MAIN_LAYERS = "", "rgba", "combined", "beauty"
# OpenEXR decompresses up to this many rows at a time, through a few buffers.
_CHUNK_ROWS = 256


class _Channel(NamedTuple):
    pixels: Samples
    # How many pixels a sample stands for.
    across: int = 1
    down: int = 1


def open_decoder(source: bytes) -> Decoder:
    decoder = _Exr(source)
    return with_density(decoder, 1, decoder.pixel_aspect)


def _parts(source: bytes, *, header_only: bool) -> list[Any]:
    try:
        file = OpenEXR.File(io.BytesIO(source), True, header_only, num_threads=0)
    except RuntimeError as error:
        raise ValueError("its header or pixel data is truncated or invalid") from error
    return list(file.parts)


def _window(header: dict[str, Any], name: str) -> tuple[int, int, int, int]:
    """Left, top, width and height."""
    (left, top), (right, bottom) = (map(int, corner) for corner in header[name])
    return left, top, right - left + 1, bottom - top + 1


def _choose(names: list[str]) -> dict[str, str]:
    """The channels to show, by their roles: R, G, B; or Y, RY, BY; and A."""
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        layer, _, role = name.rpartition(".")
        layers.setdefault(layer, {})[role.upper()] = name
    for layer in sorted(layers, key=lambda name: name.split(".")[-1].lower() not in _MAIN_LAYERS):
        found = layers[layer]
        for roles in "R G B", "Y RY BY", "R G", "X Y Z", "Y":
            if all(role in found for role in roles.split()):
                shown = "R G B" if roles == "X Y Z" else roles  # Normals or positions.
                chosen = dict(
                    zip(shown.split(), map(found.__getitem__, roles.split()), strict=True)
                )
                return chosen | ({"A": found["A"]} if "A" in found else {})
    return {"Y": next((name for name in names if name != "A"), names[0])}  # A mask, or depth.


class _Exr(LightDecoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        headers = [part.header for part in _parts(source, header_only=True)]
        if not (headers and all(header["channels"] for header in headers)):
            raise ValueError("it has no channels")
        if any(h.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile) for h in headers):
            raise ValueError("unsupported EXR: it holds deep data")
        choices = [_choose([channel.name for channel in h["channels"]]) for h in headers]
        self._part = next((n for n, roles in enumerate(choices) if {"R", "RY"} & set(roles)), 0)
        header, self._names = headers[self._part], choices[self._part]
        self._part_count = len(headers)
        self._data, self._display = _window(header, "dataWindow"), _window(header, "displayWindow")
        self.size = self._display[2:]
        self._corner = self._data[0] - self._display[0], self._data[1] - self._display[1]
        is_covered = all(self.size[n] - self._data[2 + n] <= self._corner[n] <= 0 for n in (0, 1))
        self.has_alpha = "A" in self._names or not is_covered
        self.pixel_aspect = header.get("pixelAspectRatio")
        if isinstance(points := header.get("chromaticities"), tuple) and len(points) == 8:
            self.primaries = points
        # Every channel of every part is read, and the header does not tell halves from floats.
        self._stored_bytes = 0
        for each in headers:
            width, height = _window(each, "dataWindow")[2:]
            rows = height + 3 * min(height, _CHUNK_ROWS)
            self._stored_bytes += 4 * len(each["channels"]) * width * rows

    def memory(self, shrink: float) -> int:
        return super().memory(shrink) + self._stored_bytes

    def _load(self) -> None:
        parts = _parts(self._source, header_only=False)
        if len(parts) != self._part_count:  # It leaves out a part that it cannot read.
            raise ValueError("its pixel data is truncated or invalid")
        channels = parts[self._part].channels
        self._channels = {
            role: _Channel(
                channels[name].pixels, channels[name].xSampling, channels[name].ySampling
            )
            for role, name in self._names.items()
        }
        if self.has_alpha and "A" not in self._channels:
            width, height = self._data[2:]
            self._channels["A"] = _Channel(numpy.broadcast_to(numpy.float32(1), (height, width)))

    def _planes(self, top: int, bottom: int) -> list[Samples]:
        planes = {role: self._plane(role, top, bottom) for role in self._channels}
        alpha = [planes["A"]] if self.has_alpha else []
        if "RY" in planes:
            luminance = finite(planes["Y"])
            red, blue = ((finite(planes[role]) + 1) * luminance for role in ("RY", "BY"))
            weights = luminance_weights(self.primaries)
            green = (luminance - weights[0] * red - weights[2] * blue) / weights[1]
            return [red, green, blue, *alpha]
        if "Y" in planes:
            return [planes["Y"], *alpha]
        return [planes["R"], planes["G"], planes.get("B", numpy.zeros_like(planes["R"])), *alpha]

    def _plane(self, role: str, top: int, bottom: int) -> Samples:
        """Rows of the display window, which is zero wherever the data window is not."""
        channel = self._channels[role]
        across, down = channel.across, channel.down
        left, first = self._corner
        width, height = self._data[2:]
        x0, x1 = max(0, left), min(self.size[0], left + width)
        y0, y1 = max(top, first), min(bottom, first + height)
        plane = numpy.zeros((bottom - top, self.size[0]), channel.pixels.dtype)
        if x0 < x1 and y0 < y1:
            rows = numpy.arange(y0 - first, y1 - first) // down
            samples = channel.pixels[rows]
            if across > 1:
                samples = samples[:, : math.ceil(width / across)].repeat(across, axis=1)
            plane[y0 - top : y1 - top, x0:x1] = samples[:, x0 - left : x1 - left]
        return plane
