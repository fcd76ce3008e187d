"""The composite picture that Photoshop saves after the layers."""

import contextlib
import io
import math
import struct
from typing import BinaryIO

import numpy
from imagecodecs import packbits_decode
from PIL import Image, ImageChops, ImageCms

from thumbtrio.rendering.imaging.colour import to_srgb
from thumbtrio.rendering.imaging.decoders import jpeg, psd_header
from thumbtrio.rendering.imaging.decoders.arrays import Samples
from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder, read_exactly
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.primaries import REC_709, Chromaticities
from thumbtrio.rendering.imaging.profiles import LINEAR
from thumbtrio.rendering.imaging.tone_mapping import tone_mapped
from thumbtrio.rendering.protocol import Cause, RenderError

_RAW, _RUN_LENGTH = 0, 1
_PREVIEW_HEADER_BYTES = 28
_D50 = 0.3457, 0.3585


def open_decoder(file: BinaryIO) -> Decoder:
    header = psd_header.read_header(file)
    has_composite = header.resources.get(psd_header.VERSION, b"")[4:5] != b"\0"
    decoder = _Psd(file, header) if has_composite else _Preview(header)
    aspect = header.resources.get(psd_header.PIXEL_ASPECT, b"").ljust(12, b"\0")
    return with_density(decoder, 1, struct.unpack_from(">d", aspect, 4)[0])


class _Preview(Decoder):
    """Without "Maximize Compatibility" the composite is a notice, and only this shows the work."""

    def __init__(self, header: psd_header.Header) -> None:
        if not (data := header.resources.get(psd_header.PREVIEW, b"")[_PREVIEW_HEADER_BYTES:]):
            message = 'the PSD has no composite picture: save it with "Maximize Compatibility"'
            raise RenderError(Cause.UNSUPPORTED, message)
        self.size, self._jpeg = header.size, jpeg.open_decoder(data)

    def memory(self, shrink: float) -> int:
        return self._jpeg.memory(1)

    def decode(self, shrink: float) -> Picture:
        return self._jpeg.decode(1)


class _Psd(Decoder):
    def __init__(self, file: BinaryIO, header: psd_header.Header) -> None:
        self._file, self._header = file, header
        self.size, self.mode = header.size, header.mode
        self._colours = Image.getmodebands(self.mode)
        if header.channels < self._colours:
            raise ValueError("it has too few channels for its colour mode")
        self.has_alpha = header.has_transparency and header.channels > self._colours
        self.has_alpha &= self.mode not in ("1", "P")
        self._row_bytes = math.ceil(self.size[0] * header.depth / 8)
        if self.mode != "LAB" and header.depth != 32:
            self.profile = header.resources.get(psd_header.PROFILE)

    def memory(self, shrink: float) -> int:
        # Every plane, twice; and one of them as it is stored and unpacked, or as floats.
        planes = (self._colours + self.has_alpha) * (4 if self._header.depth == 32 else 1)
        working = 3 * self._row_bytes * self.size[1] + 8 * self.has_alpha * math.prod(self.size)
        return super().memory(shrink) + 2 * planes * math.prod(self.size) + working

    def decode(self, shrink: float) -> Picture:
        planes = self._read_planes()
        if self._header.depth == 32:
            if self.has_alpha:
                planes[:-1] = [plane / planes[-1].clip(1 / 512, 1) for plane in planes[:-1]]
            primaries = _primaries(self._header.resources.get(psd_header.PROFILE, b""))
            return self._picture(tone_mapped(numpy.dstack(planes), LINEAR, primaries))
        if not self.has_alpha:
            return self._picture(self._merged(planes))
        alpha = planes.pop()
        for index in range(1 if self.mode == "LAB" else len(planes)):
            planes[index] = _without_white()[alpha, planes[index]]
        image = self._merged(planes)
        if self.mode == "CMYK":  # No mode holds both ink and alpha.
            image, self.profile = to_srgb(image, self.profile), None
        image = image.convert("RGB")
        image.putalpha(Image.fromarray(alpha))
        return self._picture(image)

    def _merged(self, planes: list[Samples]) -> Image.Image:
        if self.mode == "1":
            return Image.frombytes("1", self.size, planes[0].tobytes(), "raw", "1;I")
        bands = [Image.fromarray(plane) for plane in planes]
        if self.mode == "P":
            bands[0].putpalette(self._header.palette, "RGB;L")
            if index := self._header.resources.get(psd_header.TRANSPARENT_INDEX):
                bands[0].info["transparency"] = index[-1]
            return bands[0]
        image = Image.merge(self.mode, bands)
        return ImageChops.invert(image) if self.mode == "CMYK" else image

    def _read_planes(self) -> list[Samples]:
        file, header, height = self._file, self._header, self.size[1]
        length, count = self._row_bytes * height, self._colours + self.has_alpha
        file.seek(header.composite)
        compression = int.from_bytes(read_exactly(file, 2))
        if compression == _RAW:
            return [self._samples(read_exactly(file, length)) for _ in range(count)]
        if compression != _RUN_LENGTH:
            raise ValueError(f"unsupported PSD compression {compression}")
        entry = numpy.dtype(">u4" if header.is_large else ">u2")
        table = numpy.frombuffer(read_exactly(file, count * height * entry.itemsize), entry)
        file.seek((header.channels - count) * height * entry.itemsize, io.SEEK_CUR)
        planes = []
        for packed in table.reshape(count, height).sum(axis=1).tolist():
            if packed > 2 * length + 2 * height:
                raise ValueError("its table of rows is invalid")
            data = packbits_decode(read_exactly(file, packed), out=length)
            if len(data) < length:
                raise ValueError(TRUNCATED)
            planes.append(self._samples(data))
        return planes

    def _samples(self, data: bytes | bytearray) -> Samples:
        depth = self._header.depth
        rows = numpy.frombuffer(data, ">f4" if depth == 32 else "u1").reshape(self.size[1], -1)
        return rows[:, ::2].copy() if depth == 16 else rows


def _without_white() -> Samples:
    """By alpha and level, the colour that gives that level on white, as a composite is stored."""
    alpha, level = numpy.ogrid[:256, :256]
    colour = 255 - (255 - level) * 255 / numpy.maximum(alpha, 1)
    return numpy.asarray(colour.round().clip(0, 255), numpy.uint8)


def _primaries(profile: bytes) -> int | Chromaticities:
    with contextlib.suppress(OSError):
        icc = ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile
        colorants = icc.red_colorant, icc.green_colorant, icc.blue_colorant
        if len(points := [n for each in colorants if each for n in each[1][:2]]) == 6:
            return (*points, *_D50)
    return REC_709
