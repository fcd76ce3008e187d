"""JPEG XL: the first frame."""

import ctypes
import math
from ctypes import byref, c_size_t, c_void_p

import numpy

from thumbtrio.rendering.imaging.decoders import libjxl
from thumbtrio.rendering.imaging.decoders.arrays import to_image
from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.exif import valid_orientation
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.imaging.primaries import REC_709, Chromaticities
from thumbtrio.rendering.imaging.profiles import HDR_TRANSFERS, LINEAR, SRGB
from thumbtrio.rendering.imaging.tone_mapping import tone_mapped

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_MAX_PROFILE_BYTES = 16 * 2**20
_D65 = _RELATIVE_INTENT = 1


def open_decoder(source: bytes) -> Decoder:
    return _JpegXl(source)


class _JpegXl(Decoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        with libjxl.decoding(source) as session:
            self._read_header(session)

    def _read_header(self, session: libjxl.Session) -> None:
        self._info = info = libjxl.BasicInfo()
        session.advance_to(libjxl.BASIC_INFO)
        session.call("GetBasicInfo", byref(info))
        self.size, self.has_alpha = (info.width, info.height), bool(info.alpha_bits)
        self.mode = _MODES[info.colour_channels + self.has_alpha]
        self.orientation = valid_orientation(info.orientation)

        session.advance_to(libjxl.COLOUR_ENCODING)
        self._transfer: int | None = None
        self._primaries: int | Chromaticities = REC_709
        self._sample = "u1"
        colour, is_grey = libjxl.ColourEncoding(), info.colour_channels == 1
        is_named = not session.status("GetColorAsEncodedProfile", libjxl.OF_PIXELS, byref(colour))
        if is_named and colour.transfer in (*HDR_TRANSFERS, LINEAR):
            self._transfer = colour.transfer
            self._sample = "f4" if colour.transfer == LINEAR else "u2"
            if not is_grey:
                self._primaries = (*colour.primaries_xy, *colour.white_xy)
        elif not info.original_profile:  # A lossy picture can be decoded to any colour space.
            srgb = libjxl.ColourEncoding(
                is_grey, _D65, primaries=REC_709, transfer=SRGB, intent=_RELATIVE_INTENT
            )
            session.call("SetPreferredColorProfile", byref(srgb))
        else:
            self.profile = _profile(session)
            if self.profile[16:20] == b"CMYK":
                raise ValueError("unsupported JPEG XL colour space: CMYK")

    def memory(self, shrink: float) -> int:
        # libjxl may hold every channel of a frame as 32-bit samples.
        held: int = 4 * (3 + self._info.extra_channels)
        output = len(self.mode) * numpy.dtype(self._sample).itemsize
        return super().memory(shrink) + (held + output) * math.prod(self.size)

    def decode(self, shrink: float) -> Picture:
        samples = numpy.empty((*self.size[::-1], len(self.mode)), self._sample)
        layout = libjxl.PixelFormat(len(self.mode), libjxl.DATA_TYPES[self._sample])
        with libjxl.decoding(self._source) as session:
            self._read_header(session)
            session.advance_to(libjxl.NEED_BUFFER)
            buffer = c_void_p(samples.ctypes.data), c_size_t(samples.nbytes)
            session.call("SetImageOutBuffer", byref(layout), *buffer)
            session.advance_to(libjxl.FULL_IMAGE)
        if self._transfer:
            return self._picture(tone_mapped(samples, self._transfer, self._primaries))
        return self._picture(to_image(samples, self.mode))


def _profile(session: libjxl.Session) -> bytes:
    length = c_size_t()
    failed = session.status("GetICCProfileSize", libjxl.OF_PIXELS, byref(length))
    if failed or length.value > _MAX_PROFILE_BYTES:
        return b""
    profile = ctypes.create_string_buffer(length.value)
    session.call("GetColorAsICCProfile", libjxl.OF_PIXELS, profile, length)
    return profile.raw
