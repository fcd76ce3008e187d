"""An ICC profile for a picture that names its primaries by number (ITU-T H.273) instead."""

import re
import struct

# Red, green and blue as XYZ, adapted to D50.
_PRIMARIES = {
    9: ((0.67347, 0.27904, -0.00193), (0.16567, 0.67534, 0.02998), (0.12505, 0.04562, 0.79684)),
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),
}
REC_2020, DISPLAY_P3 = _PRIMARIES
_D50 = 0.96420, 1.0, 0.82491
_SRGB_CURVE = 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045
_COLOUR_BOX = re.compile(rb"colrnclx\0(.)", re.DOTALL)
# The boxes that describe a picture come before its data.
_HEADER_BYTES = 2**16


def profile_for(primaries: int) -> bytes | None:
    """With the sRGB curve. None if the primaries are sRGB's or unknown."""
    if primaries not in _PRIMARIES:
        return None
    curve = b"para\0\0\0\0\0\x03\0\0" + _fixed(*_SRGB_CURVE)
    points = zip((b"wtpt", b"rXYZ", b"gXYZ", b"bXYZ"), (_D50, *_PRIMARIES[primaries]), strict=True)
    tags = {name: b"XYZ \0\0\0\0" + _fixed(*point) for name, point in points}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    table, end = len(tags).to_bytes(4), 132 + 12 * len(tags)
    for name, value in tags.items():
        table += struct.pack(">4sII", name, end, len(value))
        end += len(value)
    header = struct.pack(
        ">I4xB3x12s12x4s28x12s48x", end, 4, b"mntrRGB XYZ ", b"acsp", _fixed(*_D50)
    )
    return b"".join((header, table, *tags.values()))


def named_in_heif(source: bytes) -> bytes | None:
    """The profile for the primaries that an AVIF or HEIC file names."""
    match = _COLOUR_BOX.search(source, 0, _HEADER_BYTES)
    return match and profile_for(ord(match[1]))


def _fixed(*values: float) -> bytes:
    return struct.pack(f">{len(values)}i", *(round(value * 2**16) for value in values))
