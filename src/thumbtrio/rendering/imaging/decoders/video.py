"""One frame of a video, as a player would show it."""

import math
import struct
from contextlib import closing
from typing import BinaryIO

import av
import av.filter

from thumbtrio.rendering.formats import HEAD_BYTES, identify
from thumbtrio.rendering.imaging.decoders import frames
from thumbtrio.rendering.imaging.decoders.base import Decoder
from thumbtrio.rendering.imaging.decoders.frames import Converter
from thumbtrio.rendering.imaging.decoders.video_choice import choose_frame
from thumbtrio.rendering.imaging.decoders.video_reader import VideoReader
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.memory import MIB

# FFmpeg is never left to guess: it would take a text file for a playlist, and open what that names.
_DEMUXERS = {
    "MP4": "mov",
    "Matroska": "matroska",
    "AVI": "avi",
    "MPEG-TS": "mpegts",
    "MPEG-PS": "mpeg",
    "MPEG video": "mpegvideo",
    "WMV": "asf",
}
# The best so far, the one being judged, and the usual number that a codec refers to.
_FRAMES_HELD = 6
_TABLE_BYTES_PER_PIXEL = 4
_INDEX_BYTES = 8 * MIB
_MAX_PIXEL_ASPECT = 8


def open_decoder(file: BinaryIO) -> Decoder:
    with frames.as_damage():
        return _Video(VideoReader(file, _DEMUXERS[identify(file.read(HEAD_BYTES)).name]))


class _Video(Decoder):
    mode = "RGB"

    def __init__(self, reader: VideoReader) -> None:
        self._reader = reader
        width, height = reader.size
        aspect = float(reader.stream.sample_aspect_ratio or reader.codec.sample_aspect_ratio or 1)
        if 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT:
            width = round(width * aspect)
        self.size = width, height
        self.orientation = _orientation(reader.codec.coded_side_data.get("display_matrix", b""))
        self._bits = reader.codec.format.padded_bits_per_pixel if reader.codec.format else 48

    def memory(self, shrink: float) -> int:
        pixels = math.prod(self._reader.size)
        frame = pixels * self._bits // 8
        searching = _INDEX_BYTES + _FRAMES_HELD * frame + pixels * _TABLE_BYTES_PER_PIXEL
        converted = min(pixels, math.prod(self.size) // _reduction(shrink) ** 2)
        return max(searching, 2 * frame + converted * frames.CONVERTED_BYTES_PER_PIXEL)

    def decode(self, shrink: float) -> Picture:
        with frames.as_damage():
            with closing(self._reader):
                frame, colours = choose_frame(self._reader)
            del self._reader  # With all that its codec holds.
            if frame.interlaced_frame and frame.height > 1:
                frame = _one_field(frame)
            width, height = (math.ceil(side / _reduction(shrink)) for side in self.size)
            size = min(width, frame.width), min(height, frame.height)
            self.profile = colours.profile()
            return self._picture(Converter().image(frame, colours, size))


def _reduction(shrink: float) -> int:
    """Not reported by `reduction`, as a busy frame is not worth a second search."""
    return max(1, int(shrink / frames.LEFT_TO_LANCZOS))


def _one_field(frame: av.VideoFrame) -> av.VideoFrame:
    """The two are of different moments, so together they show combs, or shrunk, ghosts."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=av.AVRational(1)
    )
    graph.link_nodes(source, graph.add("field"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _orientation(matrix: bytes) -> int:
    """The EXIF orientation nearest to a display matrix, which takes x, y to ax + cy, bx + dy."""
    if len(matrix) < 20:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", matrix)
    if abs(b) > abs(a):
        return ((5, 6), (8, 7))[b < 0][c < 0]
    return ((1, 4), (2, 3))[a < 0][d < 0]
