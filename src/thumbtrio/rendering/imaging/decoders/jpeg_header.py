"""What a JPEG declares before its first scan."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED
from thumbtrio.rendering.imaging.decoders.jpeg_scans import START_OF_SCAN, Segment
from thumbtrio.rendering.imaging.exif import exif_orientation, exif_profile
from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.protocol import Cause, RenderError

_JFIF, _EXIF, _ICC, _ADOBE, _QUANTISATION = 0xE0, 0xE1, 0xE2, 0xEE, 0xDB
_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS = {0xC0, 0xC1, 0xC9}, {0xC2, 0xCA}, {0xC3}
_FRAMES = _SEQUENTIAL | _PROGRESSIVE | _LOSSLESS
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


class Component(NamedTuple):
    name: int
    # Sampling factors.
    across: int
    down: int
    table: int


@attrs.frozen
class Frame:
    size: Size
    bits: int
    mode: str
    components: list[Component]
    is_progressive: bool
    is_lossless: bool

    @classmethod
    def parse(cls, segment: Segment) -> "Frame":
        body = segment.body
        if len(body) < 6 or len(body) != 6 + 3 * body[5]:
            raise ValueError("its frame header has the wrong length")
        bits, height, width, count = struct.unpack_from(">BHHB", body)
        if bits not in (range(2, 17) if segment.marker in _LOSSLESS else (8, 12)):
            raise ValueError(f"it claims samples of {bits} bits")
        if count not in _MODES:
            raise ValueError(f"it has {count} colour components")
        components = [
            Component(name, factors >> 4, factors & 15, table)
            for name, factors, table in struct.iter_unpack("BBB", body[6:])
        ]
        if not all(each.across and each.down for each in components):
            raise ValueError("a sampling factor is zero")
        kind = segment.marker
        return cls(
            (width, height),
            bits,
            _MODES[count],
            components,
            kind in _PROGRESSIVE,
            kind in _LOSSLESS,
        )


@attrs.frozen
class Header:
    # The segments that libjpeg needs. Metadata is left out, so that it cannot fail the picture.
    data: bytes
    frame: Frame
    # The 64 quantisation steps of each table, in zigzag order.
    tables: dict[int, tuple[int, ...]]
    orientation: int
    profile: bytes | None
    # Pixels for each unit of length, across and down.
    density: tuple[int, ...]
    first_scan: Segment

    @classmethod
    def read(cls, segments: Iterator[Segment]) -> "Header":
        """Consumes `segments` up to and including the first scan's."""
        kept, profile, exif, frame = [b"\xff\xd8"], [], b"", None
        tables: dict[int, tuple[int, ...]] = {}
        density = 1, 1
        for segment in segments:
            marker, body = segment.marker, segment.body
            if marker == START_OF_SCAN:
                break
            if marker in _FRAMES:
                frame = frame or Frame.parse(segment)
            elif marker == _QUANTISATION:
                tables.update(_read_tables(body))
            elif marker == _EXIF and body.startswith(b"Exif\0"):
                exif = exif or body[6:]
            elif marker == _JFIF and body.startswith(b"JFIF\0") and len(body) >= 12:
                density = struct.unpack_from(">HH", body, 8)
            elif marker == _ICC and body.startswith(b"ICC_PROFILE\0"):
                profile.append(body[12:])
            if marker < _JFIF or (marker in (_JFIF, _ADOBE) and len(body) >= 12):
                kept.append(_pack(marker, body))
        else:
            raise ValueError(TRUNCATED)
        if not frame:
            raise RenderError(Cause.UNSUPPORTED, "the JPEG has no frame of a supported kind")
        whole_profile = b"".join(part[2:] for part in sorted(profile)) or exif_profile(exif)
        orientation = exif_orientation(exif)
        return cls(b"".join(kept), frame, tables, orientation, whole_profile, density, segment)


def table_segment(number: int, steps: list[int]) -> bytes:
    return _pack(_QUANTISATION, struct.pack(">B64H", 16 + number, *steps))


def _read_tables(body: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    position = 0
    while position < len(body):
        is_wide, number = divmod(body[position], 16)
        layout = struct.Struct(">x64H" if is_wide else ">x64B")
        if position + layout.size > len(body):
            raise ValueError("a quantisation table is incomplete")
        yield number, layout.unpack_from(body, position)
        position += layout.size


def _pack(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
