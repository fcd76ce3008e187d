"""JPEG, decoded at a half, a quarter or an eighth of its size, from only the scans needed."""

import itertools
import math
import random

from PIL import Image

from thumbtrio.rendering.imaging.decoders import jpeg_scans
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.decoders.jpeg_header import Header, table_segment
from thumbtrio.rendering.imaging.decoders.jpeg_scans import (
    END_OF_IMAGE,
    START_OF_SCAN,
    Need,
    Scan,
    Segment,
)
from thumbtrio.rendering.imaging.exif import exif_orientation
from thumbtrio.rendering.imaging.picture import Picture
from thumbtrio.rendering.protocol import Cause, RenderError

# A reduced decode averages squares, which aliases unless Lanczos has some shrinking left to do.
_MARGIN = 1.5
# An error this large in a low frequency moves a pixel by 3 levels of 255, which does not show.
_INVISIBLE_STEP = 24
# Encoders write about ten scans, and each costs a pass over the whole picture.
_MAX_SCANS = 100
_END = b"\xff\xd9"
# libjpeg reads ahead, so a scan that no marker follows needs something in its place.
_READ_AHEAD = bytes(16)
# The smallest scale at which libjpeg still uses high frequencies.
_PROBE_REDUCTION = 4


def open_decoder(source: bytes) -> Decoder:
    if source.endswith(bytes(1024)):  # A copy that stopped early can leave zeros for the rest.
        source = source.rstrip(b"\0")
    return _Jpeg(source)


class _Jpeg(Decoder):
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._segments = jpeg_scans.segments(source)
        self._header = header = Header.read(self._segments)
        self._frame = frame = header.frame
        self.size, self.mode = frame.size, frame.mode
        self.orientation, self.profile = exif_orientation(header.exif), header.profile
        components = frame.components
        scanned = Scan.parse(header.first_scan.body).components
        self._has_one_scan = not frame.is_progressive and len(scanned) == len(components)
        # For each component, how many pixels one sample covers across and down.
        across, down = max(c.across for c in components), max(c.down for c in components)
        self._coverage = {c.name: (across / c.across, down / c.down) for c in components}

    def reduction(self, shrink: float) -> int:
        choices = () if self._frame.is_lossless else (8, 4, 2)
        # libjpeg decodes subsampled colour at a larger scale only if both sides are subsampled.
        is_uneven = any(across != down for across, down in self._coverage.values())
        margin = 2 if is_uneven else _MARGIN
        return next((n for n in choices if n * margin <= shrink and n <= min(self.size)), 1)

    def memory(self, shrink: float) -> int:
        # With several scans, libjpeg holds two bytes for every sample until it has read the last.
        samples = sum(math.prod(self.size) / math.prod(sides) for sides in self._coverage.values())
        coefficients = 0 if self._has_one_scan else math.ceil(2 * samples)
        may_probe = not (self._has_one_scan or self._source.endswith(_END))
        probe = math.prod(self.size) * may_probe  # The pixels of `_last_scan_ends`.
        return max(super().memory(shrink), probe) + coefficients + len(self._source)

    def decode(self, shrink: float) -> Picture:
        scans: list[bytes | memoryview]
        if self._has_one_scan:
            scans = [memoryview(self._source)[self._header.first_scan.start :], _READ_AHEAD]
        else:
            scans = self._needed_scans(shrink)
        reduction = self.reduction(shrink)
        image = self._decompress(scans, reduction)
        return self._picture(image, (self.size[0] / reduction, self.size[1] / reduction))

    def _decompress(self, scans: list[bytes | memoryview], reduction: int) -> Image.Image:
        """Not through `Image.open`, which would apply Pillow's process-wide limit on pixels."""
        width, height = (math.ceil(side / reduction) for side in self.size)
        image = Image.new(self.mode, (width, height), None)
        layout = "CMYK;I" if self.mode == "CMYK" else self.mode  # Adobe stores ink inverted.
        try:
            image.frombytes(b"".join((self._header.data, *scans)), "jpeg", layout, "", reduction)
        except ValueError as error:
            if "not enough" in str(error):
                raise ValueError(TRUNCATED) from error
            raise
        return image

    def _needed_scans(self, shrink: float) -> list[bytes | memoryview]:
        segments, scans = [], []
        for segment in itertools.chain([self._header.first_scan], self._segments):
            segments.append(segment)
            if segment.marker == START_OF_SCAN:
                scans.append(Scan.parse(segment.body))
            if len(scans) > _MAX_SCANS:
                raise RenderError(Cause.OVER_LIMIT, f"the JPEG has over {_MAX_SCANS} scans")
        if segment.marker != END_OF_IMAGE:
            if not (
                jpeg_scans.are_complete(scans, list(self._coverage)) and self._last_scan_ends()
            ):
                raise ValueError(TRUNCATED)
            segments.append(Segment(END_OF_IMAGE, len(self._source), b""))

        keep = [True] * len(scans)
        if self._frame.is_progressive:
            keep = jpeg_scans.needed(scans, self._needs(shrink))
        parts: list[bytes | memoryview] = []
        if not all(keep):
            parts.append(self._table_that_stops_smoothing())
        is_kept = iter(keep)
        for segment, following in itertools.pairwise(segments):
            if segment.marker != START_OF_SCAN or next(is_kept):
                parts.append(memoryview(self._source)[segment.start : following.start])
        return [*parts, _END]

    def _needs(self, shrink: float) -> dict[int, Need]:
        if shrink < 4 * _MARGIN:
            return dict.fromkeys(self._coverage, Need(63, spare_bits=0))
        needs = {}
        for name, _, _, table in self._frame.components:
            samples_per_pixel = shrink / max(self._coverage[name])
            highest = 0 if samples_per_pixel >= 8 * _MARGIN else 5
            steps = self._header.tables.get(table, [255] * 64)
            step = max(1, steps[1], steps[2])
            needs[name] = Need(highest, max(0, (_INVISIBLE_STEP // step).bit_length() - 1))
        return needs

    def _table_that_stops_smoothing(self) -> bytes:
        """libjpeg blurs a picture that lacks scans, unless one of the first ten steps is zero."""
        table = self._frame.components[0].table
        if table not in self._header.tables:
            raise ValueError("a quantisation table is missing")
        steps = list(self._header.tables[table])
        steps[9] = 0
        return table_segment(table, steps)

    def _last_scan_ends(self) -> bool:
        """Tell a file that lacks only its end marker from one that was cut in its last scan.

        libjpeg skips whatever follows a complete scan. So if appended noise changes the picture,
        the scan was incomplete. Restart markers get the noise past a cut between two intervals.
        """
        noise = random.Random(0).randbytes(4096).replace(b"\xff", b"")
        restarts = [bytes((0xFF, 0xD0 + number)) + noise for number in range(8)]
        scans = memoryview(self._source)[self._header.first_scan.start :]
        reduction = 1 if self._frame.is_lossless else _PROBE_REDUCTION
        plain, noisy = (
            hash(self._decompress([scans, tail, _END], reduction).tobytes())
            for tail in (b"", b"".join((b"\0", noise, *restarts)))
        )
        return plain == noisy
