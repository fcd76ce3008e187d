"""JPEG, decoded at a half, a quarter or an eighth of its size, from only the scans needed."""

import io
import itertools
import math
import struct

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile, zigzag_index

from thumbtrio.rendering.imaging.decoders import jpeg_scans
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.decoders.jpeg_scans import (
    END_OF_IMAGE,
    START_OF_SCAN,
    Need,
    Scan,
    Segment,
)
from thumbtrio.rendering.imaging.exif import exif_orientation
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.protocol import Cause, RenderError

# A reduced decode averages squares, which aliases unless Lanczos has some shrinking left to do.
_MARGIN = 1.5
# The coarsest step of a low frequency that does not show: it moves a pixel by an eighth of it.
_INVISIBLE_STEP = 24
# Encoders write about ten, and each costs a pass over the whole picture.
_MAX_SCANS = 100
_JFIF, _EXIF, _ICC, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
_FRAMES = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA}
_END = b"\xff\xd9"
# libjpeg reads ahead, so a scan that no marker follows needs something in its place.
_READ_AHEAD = bytes(16)


def open_decoder(source: bytes) -> Decoder:
    if source.endswith(bytes(1024)):  # A copy that stopped early can leave zeros for the rest.
        source = source.rstrip(b"\0")
    return _Jpeg(source)


class _File(JpegImageFile):
    """Opens at one pixel, then takes its size: our limits apply, not Pillow's process-wide one."""

    def __init__(self, segments: list[bytes]) -> None:
        frame = next((part for part in segments if part[1] in _FRAMES), None)
        if not frame:
            raise RenderError(Cause.UNSUPPORTED, "the JPEG has no frame of a supported kind")
        one_pixel = frame[:5] + struct.pack(">HH", 1, 1) + frame[9:]
        super().__init__(io.BytesIO(b"".join(segments).replace(frame, one_pixel, 1)))
        height, width = struct.unpack_from(">HH", frame, 5)
        self._size = width, height


class _Jpeg(Decoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._segments = jpeg_scans.segments(source)
        # Pillow sees no metadata, so that broken metadata cannot fail the picture.
        header, profile, exif = [b"\xff\xd8"], [], None
        for segment in self._segments:
            marker, body = segment.marker, segment.body
            if marker == START_OF_SCAN:
                break
            if marker in _FRAMES and body[0] != 8:
                raise RenderError(Cause.UNSUPPORTED, f"{body[0]}-bit JPEG is not supported")
            if marker == _EXIF and body.startswith(b"Exif\0"):
                exif = exif or body[6:]
            elif marker == _ICC and body.startswith(b"ICC_PROFILE\0"):
                profile.append(body[12:])
            elif marker < _JFIF or (marker in (_JFIF, _ADOBE) and len(body) >= 12):
                header.append(_pack(marker, body))
        else:
            raise ValueError(TRUNCATED)
        self._header, self._first_scan = b"".join(header), segment
        self._image = image = _File([*header, _pack(marker, body)])
        self.size, self.mode, self.orientation = image.size, image.mode, exif_orientation(exif)
        self.profile = b"".join(part[2:] for part in sorted(profile))
        self._is_progressive = "progressive" in image.info
        self._has_one_scan = not self._is_progressive and body[0] == image.layers
        self._is_lossless = any(part.startswith(b"\xff\xc3") for part in header)
        # For each component, how many pixels one sample covers across and down.
        across, down = (max(layer[side] for layer in image.layer) for side in (1, 2))
        self._coverage = {name: (across / h, down / v) for name, h, v, _ in image.layer}

    def reduction(self, shrink: float) -> int:
        choices = () if self._is_lossless else (8, 4, 2)
        # libjpeg can decode colour at twice the scale of brightness, but not on one side only.
        is_lopsided = any(across != down for across, down in self._coverage.values())
        margin = 2 if is_lopsided else _MARGIN
        return next((n for n in choices if n * margin <= shrink and n <= min(self.size)), 1)

    def memory(self, shrink: float) -> int:
        # With several scans, libjpeg holds two bytes for every sample until it has read the last.
        samples = sum(math.prod(self.size) / math.prod(sides) for sides in self._coverage.values())
        coefficients = 0 if self._has_one_scan else math.ceil(2 * samples)
        return super().memory(shrink) + coefficients + len(self._source)

    def decode(self, shrink: float) -> Picture:
        scans: list[bytes | memoryview]
        if self._has_one_scan:
            scans = [memoryview(self._source)[self._first_scan.start :], _READ_AHEAD]
        else:
            scans = self._needed_scans(shrink)
        data = b"".join((self._header, *scans))
        image, reduction = self._image, self.reduction(shrink)
        image.fp, image.decodermaxblock = io.BytesIO(data), len(data)
        image.draft(None, (self.size[0] // reduction, self.size[1] // reduction))
        reduction = image.decoderconfig[0]
        return self._picture(image, (self.size[0] / reduction, self.size[1] / reduction))

    def _needed_scans(self, shrink: float) -> list[bytes | memoryview]:
        segments, scans = [], []
        for segment in itertools.chain([self._first_scan], self._segments):
            segments.append(segment)
            if segment.marker == START_OF_SCAN:
                scans.append(Scan.parse(segment.body))
            if len(scans) > _MAX_SCANS:
                raise RenderError(Cause.OVER_LIMIT, f"the JPEG has over {_MAX_SCANS} scans")
        if segment.marker != END_OF_IMAGE:
            if not (
                jpeg_scans.are_complete(scans, list(self._coverage)) and self._last_scan_ends()
            ):
                raise ValueError(TRUNCATED)
            segments.append(Segment(END_OF_IMAGE, len(self._source), b""))

        keep = [True] * len(scans)
        if self._is_progressive:
            keep = jpeg_scans.needed(scans, self._needs(shrink))
        parts: list[bytes | memoryview] = []
        if not all(keep):
            parts.append(self._table_that_stops_smoothing())
        verdicts = iter(keep)
        for segment, following in itertools.pairwise(segments):
            if segment.marker != START_OF_SCAN or next(verdicts):
                parts.append(memoryview(self._source)[segment.start : following.start])
        return [*parts, _END]

    def _needs(self, shrink: float) -> dict[int, Need]:
        if shrink < 4 * _MARGIN:
            return dict.fromkeys(self._coverage, Need(63, spare_bits=0))
        needs = {}
        for name, _, _, table in self._image.layer:
            samples_per_pixel = shrink / max(self._coverage[name])
            highest = 0 if samples_per_pixel >= 8 * _MARGIN else 5
            steps = self._image.quantization.get(table, [255] * 64)
            step = max(1, steps[1], steps[8])
            needs[name] = Need(highest, max(0, (_INVISIBLE_STEP // step).bit_length() - 1))
        return needs

    def _table_that_stops_smoothing(self) -> bytes:
        """libjpeg blurs a picture that lacks scans, unless one of the first ten steps is zero."""
        table = self._image.layer[0][3]
        steps = [0] * 64
        for step, position in zip(self._image.quantization[table], zigzag_index, strict=True):
            steps[position] = step
        steps[9] = 0
        return _pack(0xDB, struct.pack(">B64H", 16 + table, *steps))

    def _last_scan_ends(self) -> bool:
        """Tell a file that lacks only its end marker from one that was cut in its last scan.

        Given an end marker, libjpeg would make up the rest. So we give it filler instead: past
        the end of a scan it skips filler at once, while within one it holds on for more.
        """
        decoder = Image._getdecoder(self.mode, "jpeg", (self.mode, ""), (8, 0))
        size = math.ceil(self.size[0] / 8), math.ceil(self.size[1] / 8)
        decoder.setimage(Image.new(self.mode, size).im, (0, 0, *size))
        data = self._header + self._source[self._first_scan.start :] + _READ_AHEAD
        restarts = [bytes((0xFF, 0xD0 + number, 0)) for number in range(8)]
        try:
            return all(
                decoder.decode(part)[0] == len(part) for part in (data, *[b"\0"] * 8, *restarts)
            )
        finally:
            decoder.cleanup()


def _pack(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
