"""A JPEG's segments, and which scans of a progressive one a thumbnail can do without.

A progressive JPEG sends each block's 64 frequencies in several scans, coarse to fine, and
sends the low bits of each in later scans again. Reading scans is most of the cost of decoding.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from thumbtrio.rendering.imaging.decoders.base import TRUNCATED

START_OF_SCAN, END_OF_IMAGE = 0xDA, 0xD9
# Leaves out stuffed zeros, padding, and the markers with no length: TEM, restarts and SOI.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")


@attrs.frozen
class Segment:
    marker: int
    start: int
    body: bytes


def segments(source: bytes) -> Iterator[Segment]:
    """Every segment up to the end marker. A scan's data runs from its header to the next one."""
    position = 2
    while match := _MARKER.search(source, position):
        marker, start = match[0][1], match.start()
        if marker == END_OF_IMAGE:
            yield Segment(marker, start, b"")
            return
        position = start + 2 + max(2, int.from_bytes(source[start + 2 : start + 4]))
        if position > len(source):
            raise ValueError(TRUNCATED)
        yield Segment(marker, start, source[start + 4 : position])


def end_of_scan(source: bytes, header: Segment) -> int:
    match = _MARKER.search(source, header.start + 4 + len(header.body))
    return match.start() if match else len(source)


@attrs.frozen
class Scan:
    components: bytes
    # In zigzag order: 0 is a block's mean, 1 to 5 its gentlest slopes and curves.
    frequencies: range
    is_refinement: bool
    bits_left: int

    @classmethod
    def parse(cls, header: bytes) -> "Scan":
        if len(header) < 6 or len(header) != 4 + 2 * header[0]:
            raise ValueError("a scan header has the wrong length")
        first, last, bits = header[-3:]
        return cls(header[1:-3:2], range(first, last + 1), bits >= 16, bits & 15)


@attrs.frozen
class Need:
    """What a thumbnail needs of one component."""

    highest_frequency: int
    # Low bits of the frequencies other than the mean whose absence would not show.
    spare_bits: int


def needed(scans: Sequence[Scan], needs: Mapping[int, Need]) -> list[bool]:
    """For each scan, whether to decode it."""
    keep = [False] * len(scans)
    wanted = {
        component: set(range(need.highest_frequency + 1)) for component, need in needs.items()
    }
    # Backwards, because a refinement can be read only after every earlier scan of its frequencies.
    depended_on: dict[int, set[int]] = {component: set() for component in needs}
    for index, scan in reversed(list(enumerate(scans))):
        component = scan.components[0]
        if component not in needs:
            raise ValueError("a scan names an unknown colour component")
        adds_enough = not scan.is_refinement or scan.bits_left >= needs[component].spare_bits
        keep[index] = (
            0 in scan.frequencies
            or not depended_on[component].isdisjoint(scan.frequencies)
            or (adds_enough and not wanted[component].isdisjoint(scan.frequencies))
        )
        if keep[index] and scan.is_refinement:
            depended_on[component].update(scan.frequencies)
    return keep


def are_complete(scans: Sequence[Scan], components: Sequence[int]) -> bool:
    """Whether the scans send the last bit of every frequency of every component."""
    finished = {
        (component, frequency)
        for scan in scans
        if scan.bits_left == 0
        for component in scan.components
        for frequency in scan.frequencies
    }
    return len(finished) >= 64 * len(components)
