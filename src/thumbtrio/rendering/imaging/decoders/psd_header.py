"""What a Photoshop file, PSD or PSB, says before its composite picture. Layers are skipped."""

import io
import struct
from typing import BinaryIO, NamedTuple

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, read_exactly
from thumbtrio.rendering.imaging.geometry import Size

PREVIEW, PROFILE, TRANSPARENT_INDEX, VERSION, PIXEL_ASPECT = 1036, 1039, 1047, 1057, 1064
# Bitmap, grey, indexed, RGB, CMYK, multichannel, duotone and Lab.
_MODES = {0: "1", 1: "L", 2: "P", 3: "RGB", 4: "CMYK", 7: "L", 8: "L", 9: "LAB"}
_MAX_RESOURCE_BYTES = 16 * 2**20
_DEEP_LAYERS = b"Layr", b"Lr16", b"Lr32"
_MERGED_TRANSPARENCY = b"Mtrn", b"Mt16", b"Mt32"
# The blocks whose length has eight bytes in a PSB.
_LONG_BLOCKS = {*_DEEP_LAYERS, *_MERGED_TRANSPARENCY, b"LMsk", b"Alph", b"FMsk", b"lnk2"}
_LONG_BLOCKS |= {b"FEid", b"FXid", b"PxSD"}


class Header(NamedTuple):
    size: Size
    mode: str
    depth: int
    channels: int
    is_large: bool
    palette: bytes
    resources: dict[int, bytes]
    # The first channel after the colours is transparency, not a saved selection.
    has_transparency: bool
    composite: int


def read_header(file: BinaryIO) -> Header:
    fields = struct.unpack(">4xH6xHIIHH", read_exactly(file, 26))
    version, channels, height, width, depth, mode = fields
    if mode not in _MODES or depth not in (
        (1,) if mode == 0 else (8,) if mode == 2 else (8, 16, 32)
    ):
        raise ValueError(f"there is no Photoshop colour mode {mode} of depth {depth}")
    is_large = version == 2
    end = _end_of_section(file, 4)
    palette = read_exactly(file, 768) if mode == 2 else b""
    file.seek(end)
    resources = _read_resources(file)
    end = _end_of_section(file, 8 if is_large else 4)
    has_transparency = file.tell() < end and _has_transparency(file, end, is_large)
    size = width, height
    return Header(
        size, _MODES[mode], depth, channels, is_large, palette, resources, has_transparency, end
    )


def _end_of_section(file: BinaryIO, width: int) -> int:
    """Reads a length of `width` bytes."""
    length = int.from_bytes(read_exactly(file, width))
    start = file.tell()
    if start + length > file.seek(0, io.SEEK_END):
        raise ValueError(TRUNCATED)
    return file.seek(start) + length


def _read_resources(file: BinaryIO) -> dict[int, bytes]:
    resources, end = {}, _end_of_section(file, 4)
    while file.tell() + 12 <= end:
        number, name_length = struct.unpack(">4xHB", read_exactly(file, 7))
        file.seek(name_length | 1, io.SEEK_CUR)
        length = int.from_bytes(read_exactly(file, 4))
        following = file.tell() + length + length % 2
        is_used = number in (PREVIEW, PROFILE, TRANSPARENT_INDEX, VERSION, PIXEL_ASPECT)
        if is_used and length <= _MAX_RESOURCE_BYTES:
            resources[number] = file.read(length)
        file.seek(following)
    file.seek(end)
    return resources


def _has_transparency(file: BinaryIO, end: int, is_large: bool) -> bool:
    """A negative count of layers says so. Deep files keep their layers in a later block."""
    layers_end = _end_of_section(file, 8 if is_large else 4)
    if file.tell() < layers_end:
        return read_exactly(file, 2)[0] >= 0x80
    if file.tell() + 4 <= end:
        file.seek(_end_of_section(file, 4))  # The global mask.
    while file.tell() + 12 <= end:
        signature, name = struct.unpack("4s4s", read_exactly(file, 8))
        if signature not in (b"8BIM", b"8B64"):
            break
        length = int.from_bytes(read_exactly(file, 8 if is_large and name in _LONG_BLOCKS else 4))
        following = min(end, file.tell() + length + -length % 4)
        if name in _MERGED_TRANSPARENCY or (name in _DEEP_LAYERS and file.read(1) >= b"\x80"):
            return True
        file.seek(following)
    return False
