"""A DDS header, in its old and its DX10 form. Numbers are those of DXGI_FORMAT and D3DFORMAT."""

import math
import struct
from typing import BinaryIO, NamedTuple

from thumbtrio.rendering.imaging.decoders.base import read_exactly
from thumbtrio.rendering.imaging.geometry import Size


class Layout(NamedTuple):
    """One of: blocks of BC1 to BC7, `bands` samples of a NumPy type, or fields under masks."""

    bits: int
    block: int = 0
    is_signed: bool = False
    sample: str = ""
    # Grey or RGB, then alpha if it has any.
    masks: tuple[int, ...] = ()

    def length(self, size: Size) -> int:
        width, height = (4 * math.ceil(side / 4) for side in size) if self.block else size
        return width * height * self.bits // 8


def _blocks(number: int, *, is_signed: bool = False) -> Layout:
    return Layout(4 if number in (1, 4) else 8, number, is_signed)


_DXGI = {
    number: layout
    for numbers, layout in (
        ((2,), Layout(128, sample="<f4")),
        ((6,), Layout(96, sample="<f4")),
        ((10,), Layout(64, sample="<f2")),
        ((11,), Layout(64, masks=(0xFFFF, 0xFFFF << 16, 0xFFFF << 32, 0xFFFF << 48))),
        ((16,), Layout(64, sample="<f4")),
        ((23, 24), Layout(32, masks=(0x3FF, 0x3FF << 10, 0x3FF << 20, 3 << 30))),
        ((27, 28, 29), Layout(32, masks=(0xFF, 0xFF00, 0xFF0000, 0xFF000000))),
        ((34,), Layout(32, sample="<f2")),
        ((35,), Layout(32, masks=(0xFFFF, 0xFFFF0000, 0))),
        ((41,), Layout(32, sample="<f4")),
        ((48, 49), Layout(16, masks=(0xFF, 0xFF00, 0))),
        ((54,), Layout(16, sample="<f2")),
        ((56,), Layout(16, masks=(0xFFFF,))),
        ((60, 61, 65), Layout(8, masks=(0xFF,))),
        ((70, 71, 72), _blocks(1)),
        ((73, 74, 75), _blocks(2)),
        ((76, 77, 78), _blocks(3)),
        ((79, 80), _blocks(4)),
        ((81,), _blocks(4, is_signed=True)),
        ((82, 83), _blocks(5)),
        ((84,), _blocks(5, is_signed=True)),
        ((85,), Layout(16, masks=(0xF800, 0x7E0, 0x1F))),
        ((86,), Layout(16, masks=(0x7C00, 0x3E0, 0x1F, 0x8000))),
        ((87, 90, 91), Layout(32, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000))),
        ((88, 92, 93), Layout(32, masks=(0xFF0000, 0xFF00, 0xFF))),
        ((94, 95), _blocks(6)),
        ((96,), _blocks(6, is_signed=True)),
        ((97, 98, 99), _blocks(7)),
        ((115,), Layout(16, masks=(0xF00, 0xF0, 0xF, 0xF000))),
    )
    for number in numbers
}
_CODES = {b"DXT1": 71, b"DXT2": 74, b"DXT3": 74, b"DXT4": 77, b"DXT5": 77}
_CODES |= {b"ATI1": 80, b"BC4U": 80, b"BC4S": 81, b"ATI2": 83, b"BC5U": 83, b"BC5S": 84}
_CODES |= {
    old.to_bytes(4, "little"): new
    for old, new in {36: 11, 111: 54, 112: 34, 113: 10, 114: 41, 115: 16, 116: 2}.items()
}
_HAS_ALPHA, _ONLY_ALPHA, _HAS_CODE, _RGB, _LUMINANCE = 1, 2, 4, 0x40, 0x20000
_VOLUME = 0x200000
_PREMULTIPLIED, _OPAQUE, _CUSTOM = 2, 3, 4


class Header(NamedTuple):
    size: Size
    layout: Layout
    levels: int
    is_premultiplied: bool
    # The fourth channel, if there is one, is not transparency.
    is_opaque: bool


def read_header(file: BinaryIO) -> Header:
    """Leaves `file` at the largest level of the first face, layer or slice."""
    fields = struct.unpack("<12x2I8xI48xI4s5I4xI12x", read_exactly(file, 128))
    height, width, levels, flags, code, bits, red, green, blue, alpha, capabilities = fields
    alpha_mode = 0
    if flags & _HAS_CODE:
        number = _CODES.get(code)
        if code == b"DX10":
            number, alpha_mode = struct.unpack("<I12xI", read_exactly(file, 20))
        if number not in _DXGI:
            raise ValueError(f"unsupported DDS pixel format {number or code!r}")
        layout = _DXGI[number]
    elif flags & (_RGB | _LUMINANCE | _ONLY_ALPHA) and bits in (8, 16, 24, 32):
        masks = (red, green, blue) if flags & _RGB else (red if flags & _LUMINANCE else alpha,)
        has_alpha = flags & _HAS_ALPHA and alpha and flags & (_RGB | _LUMINANCE)
        layout = Layout(bits, masks=(*masks, alpha) if has_alpha else masks)
    else:
        raise ValueError(f"unsupported DDS pixel format with flags {flags:#x}")
    return Header(
        (width, height),
        layout,
        1 if capabilities & _VOLUME else max(1, levels),
        code in (b"DXT2", b"DXT4") or alpha_mode & 7 == _PREMULTIPLIED,
        alpha_mode & 7 in (_OPAQUE, _CUSTOM),
    )
