"""Which of a PNG's colour chunks counts: cICP, then iCCP, then sRGB, then gAMA with cHRM."""

import contextlib
import struct
import zlib
from typing import NamedTuple

from thumbtrio.rendering.imaging.primaries import REC_709, Chromaticities
from thumbtrio.rendering.imaging.profiles import HDR_TRANSFERS, LINEAR, matrix_profile, profile_for

CHUNKS = b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM"
_MAX_PROFILE_BYTES = 16 * 2**20
_UNIT = 100_000
_UNSPECIFIED = 2


class Colour(NamedTuple):
    profile: bytes | None = None
    # The profile is an RGB one that we made, even if the picture is grey.
    is_named: bool = False
    # PQ, HLG or LINEAR, if the samples are for `tone_mapped`.
    transfer: int | None = None
    primaries: int | Chromaticities = REC_709
    is_full_range: bool = True


def colour_of(chunks: dict[bytes, bytes]) -> Colour:
    primaries: int | Chromaticities = REC_709
    if len(code := chunks.get(b"cICP", b"")) == 4 and set(code[:2]) != {_UNSPECIFIED}:
        primaries, transfer, _, is_full_range = code
        if transfer in (*HDR_TRANSFERS, LINEAR):
            return Colour(None, True, transfer, primaries, bool(is_full_range))
        return Colour(profile_for(primaries, transfer), True, is_full_range=bool(is_full_range))
    with contextlib.suppress(KeyError, zlib.error):
        packed = chunks[b"iCCP"].partition(b"\0\0")[2]
        return Colour(zlib.decompressobj().decompress(packed, _MAX_PROFILE_BYTES))
    if b"sRGB" in chunks:
        return Colour()
    if len(points := chunks.get(b"cHRM", b"")) == 32:  # White comes first.
        primaries = tuple(n / _UNIT for n in struct.unpack(">8I", points[8:] + points[:8]))
    exponent = int.from_bytes(chunks.get(b"gAMA", b"")[:4])
    if exponent == _UNIT:
        return Colour(None, True, LINEAR, primaries)
    # Writers say 1/2.2 when they mean sRGB, and a gamma far from any screen's is a mistake.
    gamma = _UNIT / exponent if exponent else 0
    if 0.2 < gamma < 5 and abs(gamma - 2.2) > 0.05:
        return Colour(matrix_profile(primaries, gamma), True)
    return Colour() if primaries == REC_709 else Colour(matrix_profile(primaries), True)
