"""What HEIC and video share: FFmpeg's decoders, and their frames as images."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import av
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from PIL import Image

from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.imaging.primaries import DISPLAY_P3, REC_709, REC_2020
from thumbtrio.rendering.imaging.profiles import HDR_TRANSFERS, SRGB, profile_for

# Numbers from ITU-T H.273.
UNSPECIFIED, BT_709_MATRIX, BT_601_MATRIX = 2, 1, 6
# The matrices that FFmpeg converts, and near equals of those that derive from the primaries.
_MATRICES = {1: 1, 4: 4, 5: 5, 6: 6, 7: 7, 9: 9, 10: 9, 12: 1, 13: 1}
# RGB, which is an error on a frame of luma and chroma, and a reserved number.
_NO_MATRIX = 0, UNSPECIFIED, 3
_TO_FULL_RANGE = [min(255, max(0, round((level - 16) * 255 / 219))) for level in range(256)]
_WIDE_PRIMARIES = REC_2020, 11, DISPLAY_P3
# A reduced frame leaves at least this factor to Lanczos.
LEFT_TO_LANCZOS = 1.5
# FFmpeg's RGB, and Pillow's.
CONVERTED_BYTES_PER_PIXEL = 10
# Codecs work in whole blocks, so a frame may be this much wider and higher than its picture.
_PADDING = 128
_EXACT = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@contextmanager
def as_damage() -> Iterator[None]:
    """FFmpeg reports bad data with the error numbers of system calls, which would blame us."""
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise ValueError(error.strerror) from error


def prepare(codec: VideoCodecContext, size: Size, **options: str) -> None:
    """Holds it to one thread, and to frames of the size for which memory was estimated."""
    codec.thread_count = 1
    codec.options = {"max_pixels": str(most_pixels(size)), **options}


def most_pixels(size: Size) -> int:
    return min((size[0] + _PADDING) * (size[1] + _PADDING), 2**31 - 1)


def decode(
    codec: VideoCodecContext, packet: "av.Packet[Any] | None", size: Size
) -> list[av.VideoFrame]:
    """`size` is the one for which the codec was prepared."""
    try:
        return codec.decode(packet)
    except MemoryError:  # Which is also how some decoders report `max_pixels`.
        if codec.coded_width * codec.coded_height <= most_pixels(size):
            raise
    raise ValueError("a frame is larger than the header claims")


def decode_alone(
    codec: VideoCodecContext, packets: "Iterable[av.Packet[Any]]", size: Size
) -> list[av.VideoFrame]:
    """Packets that need no others. The codec is drained, or it would wait for later ones."""
    codec.flush_buffers()
    return [frame for packet in (*packets, None) for frame in decode(codec, packet, size)]


@attrs.frozen
class Colours:
    primaries: int
    transfer: int
    matrix: int
    is_full_range: bool

    @classmethod
    def of(cls, frame: av.VideoFrame, usual_matrix: int = BT_601_MATRIX) -> "Colours":
        """Encoders name the primaries and curves of old television at random, and mean sRGB."""
        return cls(
            frame.color_primaries if frame.color_primaries in _WIDE_PRIMARIES else REC_709,
            frame.color_trc if frame.color_trc in HDR_TRANSFERS else SRGB,
            usual_matrix if frame.colorspace in _NO_MATRIX else frame.colorspace,
            frame.color_range == ColorRange.JPEG if frame.color_range else not _has_chroma(frame),
        )

    @property
    def is_hdr(self) -> bool:
        return self.transfer in HDR_TRANSFERS

    def profile(self, embedded: bytes | None = None) -> bytes | None:
        """Of the images that `Converter` makes."""
        return None if self.is_hdr else embedded or profile_for(self.primaries, self.transfer)


class Converter:
    """Keeps its tables from one frame to the next."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def image(self, frame: av.VideoFrame, colours: Colours, size: Size) -> Image.Image:
        """RGB, averaged down to `size`. HDR is tone-mapped after that, when few pixels are left."""
        # FFmpeg takes grey and RGB to be in full range, whatever they say.
        is_narrow = not (colours.is_full_range or _has_chroma(frame))
        if _has_chroma(frame):
            if colours.matrix not in _MATRICES:
                raise ValueError(f"unsupported colour matrix {colours.matrix} (ITU-T H.273)")
            frame.colorspace = _MATRICES[colours.matrix]
            frame.color_range = ColorRange.JPEG if colours.is_full_range else ColorRange.MPEG
        # Those are ours to apply, and FFmpeg refuses a frame with one that it does not know.
        frame.color_primaries = frame.color_trc = UNSPECIFIED
        frame = self._reformatter.reformat(
            frame,
            *size,
            "rgb48le" if colours.is_hdr else "gbrp",  # Only planar RGB is written with SIMD.
            interpolation=Interpolation.AREA | _EXACT,
            threads=1,
        )
        if colours.is_hdr:
            # Imported here, as NumPy takes as long to import as a photograph to decode.
            from thumbtrio.rendering.imaging.tone_mapping import tone_mapped

            samples = frame.to_ndarray()
            if is_narrow:
                samples = (samples.astype("f4") / 257 - 16) / 219
            return tone_mapped(samples, colours.transfer, colours.primaries)
        green, blue, red = (
            Image.frombuffer("L", size, plane, "raw", "L", plane.line_size, 1)  # type: ignore[arg-type]
            for plane in frame.planes
        )
        image = Image.merge("RGB", (red, green, blue))
        return image.point(_TO_FULL_RANGE * 3) if is_narrow else image


def _has_chroma(frame: av.VideoFrame) -> bool:
    return not frame.format.is_rgb and len(frame.format.components) >= 3
