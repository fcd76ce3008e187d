"""JPEG, decoded at a half, a quarter or an eighth of its size, from only the scans needed."""

import contextlib
import itertools
import math
import random
from collections.abc import Iterator

from PIL import Image, ImageChops

from thumbtrio.rendering.imaging.decoders import jpeg_scans
from thumbtrio.rendering.imaging.decoders.aspect import with_density
from thumbtrio.rendering.imaging.decoders.base import TRUNCATED, Decoder
from thumbtrio.rendering.imaging.decoders.jpeg_header import Header, table_segment
from thumbtrio.rendering.imaging.decoders.jpeg_scans import (
    END_OF_IMAGE,
    START_OF_SCAN,
    Need,
    Scan,
    Segment,
)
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
# Some phones leave off a file's last bytes. This much of the picture may be missing.
_MOST_LOST = 0.02
# The height of a row of blocks, and of what upsampling its colour reaches above it.
_BLOCK_ROW = 16 + _PROBE_REDUCTION


def open_decoder(source: bytes) -> Decoder:
    if source.endswith(bytes(1024)):  # A copy that stopped early can leave zeros for the rest.
        source = source.rstrip(b"\0")
    segments = jpeg_scans.segments(source)
    header = Header.read(segments)
    if header.frame.bits == 8:
        return with_density(_Jpeg(source, header, segments), *header.density)
    from thumbtrio.rendering.imaging.decoders.jpeg_deep import DeepJpeg

    rest = [header.first_scan, *segments]
    _check_scan_count(sum(segment.marker == START_OF_SCAN for segment in rest))
    return with_density(DeepJpeg(source, header, rest), *header.density)


def _check_scan_count(count: int) -> None:
    if count > _MAX_SCANS:
        raise RenderError(Cause.OVER_LIMIT, f"the JPEG has over {_MAX_SCANS} scans")


class _Jpeg(Decoder):
    def __init__(self, source: bytes, header: Header, segments: Iterator[Segment]) -> None:
        self._source, self._header, self._segments = source, header, segments
        self._frame = frame = header.frame
        self.size, self.mode = frame.size, frame.mode
        self.orientation, self.profile = header.orientation, header.profile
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
        probe = math.prod(self.size) * may_probe  # The pixels of `_lost_corner`.
        return max(super().memory(shrink), probe) + coefficients + len(self._source)

    def decode(self, shrink: float) -> Picture:
        reduction = self.reduction(shrink)
        if self._has_one_scan:
            image = self._decompress_only_scan(reduction)
        else:
            image = self._decompress(self._needed_scans(shrink), reduction)
        return self._picture(image, (self.size[0] / reduction, self.size[1] / reduction))

    def _decompress_only_scan(self, reduction: int) -> Image.Image:
        view, header = memoryview(self._source), self._header.first_scan
        with contextlib.suppress(ValueError):
            return self._decompress([view[header.start :], _READ_AHEAD], reduction)
        # It may lack only its last few bytes, or have other data in place of its end marker.
        end = jpeg_scans.end_of_scan(self._source, header)
        corner = self._lost_corner(end)
        image = self._decompress([view[header.start : end], _END], reduction)
        if corner:
            _cover(image, corner)
        return image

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
                _check_scan_count(len(scans))
                if not scans[-1].bits_left and jpeg_scans.are_complete(scans, list(self._coverage)):
                    # What follows need not be JPEG at all.
                    end = jpeg_scans.end_of_scan(self._source, segment)
                    if not self._source.startswith(_END, end):
                        self._lost_corner(end)
                    segments.append(Segment(END_OF_IMAGE, end, b""))
                    break
        if segments[-1].marker != END_OF_IMAGE:
            raise ValueError(TRUNCATED)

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

    def _lost_corner(self, end: int) -> tuple[float, float] | None:
        """Where the picture stops, in fractions of its sides, if the scans up to `end` are short.

        libjpeg skips whatever follows a complete scan. So where appended noise changes the picture,
        the scan was incomplete. Restart markers get the noise past a cut between two intervals.
        """
        noise = random.Random(0).randbytes(4096).replace(b"\xff", b"")
        restarts = [bytes((0xFF, 0xD0 + number)) + noise for number in range(8)]
        scans = memoryview(self._source)[self._header.first_scan.start : end]
        reduction = 1 if self._frame.is_lossless else _PROBE_REDUCTION
        plain, noisy = (
            self._decompress([scans, tail, _END], reduction)
            for tail in (b"", b"".join((b"\0", noise, *restarts)))
        )
        if not (changed := ImageChops.difference(plain, noisy).getbbox()):
            return None
        is_last_row = (plain.height - changed[1]) * reduction <= _BLOCK_ROW
        left, top = is_last_row * changed[0] / plain.width, changed[1] / plain.height
        if (1 - left) * (1 - top) > _MOST_LOST:
            raise ValueError(TRUNCATED)
        return left, top


def _cover(image: Image.Image, corner: tuple[float, float]) -> None:
    """Repeat the row above over what is lost, which libjpeg leaves grey."""
    left, top = max(0, int(corner[0] * image.width) - 2), int(corner[1] * image.height) - 2
    if top > 0:
        row = image.crop((left, top - 1, image.width, top))
        image.paste(row.resize((row.width, image.height - top)), (left, top))
