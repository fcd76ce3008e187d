"""An ICC profile for a picture that names its colours by number (ITU-T H.273) instead."""

import struct

from thumbtrio.rendering.imaging.primaries import D50, REC_709, Chromaticities, to_xyz

# Transfer functions, by number. A picture in PQ or HLG needs `tone_mapping`, not a profile.
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
HDR_TRANSFERS = PQ, HLG
_SRGB_CURVE = 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045
# The curves of television cameras are not here: screens show such pictures as they do sRGB.
_GAMMAS = {4: 2.2, 5: 2.8, LINEAR: 1.0, 17: 2.6}


def profile_for(primaries: int, transfer: int = SRGB) -> bytes | None:
    """None if that is sRGB. What is unknown counts as sRGB's."""
    if transfer not in _GAMMAS and to_xyz(primaries) == to_xyz(REC_709):
        return None
    return matrix_profile(primaries, _GAMMAS.get(transfer))


def matrix_profile(primaries: int | Chromaticities, gamma: float | None = None) -> bytes:
    """With the sRGB curve, unless `gamma` is given."""
    curve = b"para\0\0\0\0\0\x03\0\0" + _fixed(*((gamma, 1, 0, 0, 0) if gamma else _SRGB_CURVE))
    colours = zip(*to_xyz(primaries), strict=True)
    points = zip((b"wtpt", b"rXYZ", b"gXYZ", b"bXYZ"), (D50, *colours), strict=True)
    tags = {name: b"XYZ \0\0\0\0" + _fixed(*point) for name, point in points}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    table, end = len(tags).to_bytes(4), 132 + 12 * len(tags)
    for name, value in tags.items():
        table += struct.pack(">4sII", name, end, len(value))
        end += len(value)
    header = struct.pack(">I4xB3x12s12x4s28x12s48x", end, 4, b"mntrRGB XYZ ", b"acsp", _fixed(*D50))
    return b"".join((header, table, *tags.values()))


def _fixed(*values: float) -> bytes:
    return struct.pack(f">{len(values)}i", *(round(value * 2**16) for value in values))
