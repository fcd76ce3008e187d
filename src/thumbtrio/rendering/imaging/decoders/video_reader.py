"""The frames of a video's picture, each for a bounded amount of reading, however long it is."""

import io
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from thumbtrio.rendering.imaging.decoders import frames
from thumbtrio.rendering.imaging.geometry import Size
from thumbtrio.rendering.memory import MIB
from thumbtrio.rendering.protocol import Cause, RenderError

# These have no index, and a search by time would read in dozens of places.
_SOUGHT_BY_BYTE = "mpegts", "mpeg", "mpegvideo"
# How many microseconds and bytes opening may go through, if the picture's size is still unknown.
_ANALYSES = (200_000, 2 * MIB), (10_000_000, 8 * MIB)
# Opening decodes a frame, for what only the coded stream says. Only its header matters.
_PROBING = {
    "max_pixels": str(frames.most_pixels((8192, 4320))),
    "skip_frame": "nokey",
    "skip_loop_filter": "all",
    "skip_idct": "all",
}
# A call or a screen recording may start small and grow.
_LEAST_SIZE = 1920, 1088
_PROGRESSIVE = 1
_STEP_BYTES = 3 * MIB
_MAX_BYTES_PER_PIXEL = 4


class _Rationed:
    """A file that seems to end once `left` bytes are read. Without an index, FFmpeg reads on."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0
        self.size = file.seek(0, io.SEEK_END)
        self.left = math.inf
        self._error: Exception | None = None

    def raise_error(self) -> None:
        """That of a read, if one failed. Raised inside FFmpeg, it would be printed or lost."""
        if self._error:
            raise self._error

    def read(self, length: int) -> bytes:
        if self._error or self.left <= 0 or not 0 <= self._position < self.size:
            return b""
        try:
            self._file.seek(self._position)
            data = self._file.read(length)
        except Exception as error:
            self._error = error
            return b""
        self._position += len(data)
        self.left -= len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position


class VideoReader:
    """Damage costs only the frames that it touches. `failure` keeps the last that was met."""

    def __init__(self, file: BinaryIO, demuxer: str) -> None:
        self._file, self._demuxer = _Rationed(file), demuxer
        try:
            self._container = _open(self._file, demuxer)
        finally:
            self._file.raise_error()
        if not self._container.streams.video:
            if not self._container.streams:
                raise ValueError("it has no tracks")
            raise RenderError(Cause.UNSUPPORTED, "the video has no picture")
        self.stream = max(self._container.streams.video, key=_rank)
        if not self.stream.codec_context:
            raise ValueError("unsupported video codec")
        for stream in self._container.streams:
            stream.discard = Discard.default if stream is self.stream else Discard.all
        self.codec = self.stream.codec_context
        self.size: Size = self.codec.width, self.codec.height
        self._largest = max(self.size, _LEAST_SIZE, key=math.prod)
        frames.prepare(self.codec, self._largest)
        self._seen: set[tuple[int | None, int]] = set()
        self.failure = "none of its frames can be decoded"

    def seek(self, fraction: float) -> bool:
        """To a key frame near that part of the way through. False if it cannot, or only slowly."""
        # Where every frame is a key frame, one can be nearly as large as its pixels.
        per_pixel = _MAX_BYTES_PER_PIXEL if self.codec.codec.intra_only else 0.5
        self._file.left = _STEP_BYTES + per_pixel * math.prod(self.size)
        stream, container = self.stream, self._container
        # A cover or a palette comes with the first packet, and a seek would lose it.
        if _is_cover(stream) or (self.codec.format and self.codec.format.has_palette):
            return False
        with suppress(av.FFmpegError, OverflowError):
            if self._demuxer in _SOUGHT_BY_BYTE:
                container.seek(int(self._file.size * fraction), unsupported_byte_offset=True)
            elif not fraction:
                container.seek(stream.start_time or 0, stream=stream)
            elif duration := self._duration():
                container.seek((stream.start_time or 0) + int(duration * fraction), stream=stream)
            else:
                return False
            return not self.is_spent
        return False

    @property
    def is_spent(self) -> bool:
        """Whether all that may be read since the last `seek` has been."""
        return self._file.left <= 0

    def new_key_frames(self, most: int) -> Iterator[av.VideoFrame]:
        """Of the next `most`, those that have not been decoded before."""
        # Interlaced H.264 may have a packet for each field, and gives no frame without both.
        following = int(self.codec.name == "h264" and self.codec.field_order != _PROGRESSIVE)
        packets = self._packets()
        for packet in itertools.islice((each for each in packets if each.is_keyframe), most):
            if (packet.pos, packet.size) in self._seen:
                continue
            self._seen.add((packet.pos, packet.size))
            group = [packet, *itertools.islice(packets, following)]
            try:
                decoded = frames.decode_alone(self.codec, group, self._largest)
                yield from itertools.islice(filter(_is_whole, decoded), 1)
            except av.FFmpegError as error:
                self._note(error)

    def all_frames(self, most: int) -> Iterator[av.VideoFrame]:
        """Those in the next `most` packets."""
        self.codec.flush_buffers()
        for packet in itertools.chain(itertools.islice(self._packets(), most), [None]):
            try:
                yield from filter(_is_whole, frames.decode(self.codec, packet, self._largest))
            except av.FFmpegError as error:
                self._note(error)

    def close(self) -> None:
        self._container.close()
        self._file.raise_error()

    def _packets(self) -> Iterator["av.Packet[VideoStream]"]:
        try:
            for packet in self._container.demux(self.stream):
                if self.is_spent:  # The packet may have been cut short.
                    return
                if packet.size and not packet.is_corrupt:
                    yield packet
        except av.FFmpegError as error:
            self._note(error)

    def _note(self, error: av.FFmpegError) -> None:
        if isinstance(error, MemoryError):  # Another frame must not be chosen for want of memory.
            raise error
        self.failure = error.strerror or self.failure

    def _duration(self) -> float:
        """In the stream's own unit of time."""
        if self.stream.duration or not self.stream.time_base:
            return self.stream.duration or 0
        return (self._container.duration or 0) / av.time_base / float(self.stream.time_base)


def _open(file: _Rationed, demuxer: str) -> InputContainer:
    # A file may name others. No protocol is allowed, and no demuxer but this one.
    options = {"protocol_whitelist": "none", "format_whitelist": demuxer, "fpsprobesize": "0"}
    if demuxer == "mov":  # Or every fragment of a fragmented file is visited.
        options["fflags"] = "+ignidx"
    for duration, length in _ANALYSES:
        file.seek(0)
        options |= {"analyzeduration": str(duration), "probesize": str(length)}
        container = av.open(file, "r", demuxer, _PROBING, options)
        if any(_pixels(stream) and not _is_cover(stream) for stream in container.streams.video):
            break
    return container


def _is_whole(frame: av.VideoFrame) -> bool:
    return not frame.is_corrupt


def _is_cover(stream: VideoStream) -> bool:
    return Disposition.attached_pic in stream.disposition


def _pixels(stream: VideoStream) -> int:
    codec = stream.codec_context
    return codec.width * codec.height if codec else 0


def _rank(stream: VideoStream) -> tuple[bool, bool, bool, int]:
    pixels = _pixels(stream)
    return not _is_cover(stream), pixels > 0, Disposition.default in stream.disposition, pixels
